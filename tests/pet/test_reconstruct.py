from dataclasses import replace

import numpy as np
import pytest

from benchmarks.tail_fit import compare
from petac.errors import InputError
from petac.imaging.files import read_volume
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.acquisition import Acquisition
from petac.pet.calibration import calibrate
from petac.pet.layout import Layout
from petac.pet.osem import Osem, blur
from petac.pet.projector import attenuation_factors
from petac.pet.read import read_sinogram
from petac.pet.reconstruct import Settings, estimate_scatter, reconstruct
from petac.pet.scatter import single_scatter
from petac.pet.sinogram import scanner_affine
from petac.tomo.geometry import Grid
from tests.pet.phantoms import FULL, GRID, REBINNED, SCANNER, TOF, centroid_mm, cylinder, noisy, scan, scanner_bead

BODY = cylinder()
WATER, CORE = 0.096 * BODY, cylinder(radius_mm=55) == 1
QUICK = Settings(iterations=3, subsets=8)


@pytest.mark.parametrize("method", ["osem", "fbp"])
@pytest.mark.parametrize(
    "layout", [REBINNED, TOF, Layout.of(SCANNER, 3, tof_mash=3)], ids=["rebinned", "tof", "3d-tof"]
)
def test_a_cylinder_comes_back_through_attenuation_scatter_randoms_and_efficiencies(layout, method):
    ideal = scan(5 * BODY, WATER, layout, scatter=1.3)
    efficiency = np.random.default_rng(0).uniform(0.5, 1.5, (64, 59, 1, 1)).astype(np.float32)
    efficiency[::3, ::7] = 0
    randoms = np.full((1, 1, 1, layout.planes), 30 / layout.tof_bins, np.float32)
    measured = replace(
        ideal, counts=ideal.counts * efficiency + randoms, sensitivity=ideal.sensitivity * efficiency, randoms=randoms
    )
    result = reconstruct(measured, GRID, WATER, replace(QUICK, method=method))
    assert result.image[CORE].mean() == pytest.approx(5, rel=0.015)
    assert result.image[CORE].std() < 0.25
    true_fraction = 1 - scan(5 * BODY, WATER, layout).counts.sum() / ideal.counts.sum()
    assert result.scatter_fraction == pytest.approx(true_fraction, abs=0.01)
    assert result.warnings == []


@pytest.mark.parametrize(
    "layout",
    [Layout.of(SCANNER, bins=80, arc_bin_mm=6.25), Layout.of(SCANNER, 1, 0), Layout.of(replace(SCANNER, rings=1))],
    ids=["bins that span the ring", "direct planes only", "one ring"],
)
def test_unusual_layouts_reconstruct(layout):
    body = cylinder(layout)
    result = reconstruct(scan(body, 0.096 * body, layout, scatter=1), GRID, 0.096 * body, QUICK)
    assert result.image[CORE[..., 0]].mean() == pytest.approx(1, rel=0.015)


def test_one_cylinder_at_2_and_at_4_mm():
    sinogram, means = noisy(scan(BODY, WATER)), []
    for grid in (Grid.square(120, 2.0), Grid.square(60, 4.0)):
        image = reconstruct(sinogram, grid, 0.096 * cylinder(grid=grid), replace(QUICK, scatter=False)).image
        means.append(image[cylinder(grid=grid, radius_mm=55) == 1].mean())
    assert means[0] == pytest.approx(means[1], rel=0.01)
    assert means[0] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("layout", [FULL, TOF])
@pytest.mark.parametrize("grid", [Grid.square(40, 5.0), Grid((41, 37), (5, 6), (12, -7))])
def test_an_off_centre_bead_comes_back_to_a_tenth_of_a_voxel(layout, grid):
    image = Osem(scan(scanner_bead((52, -31, 4), layout), layout=layout), grid, subsets=8).run(3)
    assert centroid_mm(Volume(image, scanner_affine(layout, grid))) == pytest.approx([52, -31, 4], abs=0.5)


def test_modelling_the_resolution_restores_a_beads_peak():
    sharp = scanner_bead((30, 0, 0), REBINNED)
    sinogram = scan(blur(sharp, 12.0, REBINNED, GRID))
    plain, modelled = (Osem(sinogram, GRID, subsets=8, psf_fwhm_mm=fwhm).run(6).max() for fwhm in (0, 12))
    assert plain < 0.6
    assert modelled == pytest.approx(1, rel=0.15)


def test_counts_with_randoms_subtracted_stay_unbiased():
    prompts = noisy(replace(ideal := scan(0.02 * BODY), counts=ideal.counts + 3))
    image = Osem(replace(prompts, counts=prompts.counts - 3), GRID, subsets=4).run(2)
    assert image.min() >= 0
    assert image[CORE].mean() == pytest.approx(0.02, rel=0.03)


def test_a_narrower_window_and_a_thinner_patient_give_less_scatter():
    def fraction(radius_mm, low_kev):
        layout, body = (
            replace(REBINNED, scanner=replace(SCANNER, window_kev=(low_kev, 650))),
            cylinder(radius_mm=radius_mm),
        )
        return 1 - scan(body, 0.096 * body, layout).counts.sum() / scan(body, 0.096 * body, layout, 1).counts.sum()

    assert 0.03 < fraction(50, 450) < fraction(50, 350) < fraction(100, 350) < 0.4


def test_scatter_of_another_layout_is_refused():
    with pytest.raises(ValueError, match="broadcast"):
        Osem(scan(cylinder(FULL), layout=FULL), GRID).run(1, np.zeros(REBINNED.shape, np.float32))


def test_scatter_follows_the_source_in_place_and_in_time():
    source = scanner_bead((60, -10, 0), TOF)
    timed = single_scatter(source, WATER, TOF, GRID)[:]
    np.testing.assert_allclose(
        timed.sum(axis=2), single_scatter(source, WATER, REBINNED, GRID)[:][:, :, 0], atol=0.01 * timed.max()
    )
    cos, sin = np.cos(TOF.angles_rad), np.sin(TOF.angles_rad)
    by_bin = timed.sum(axis=(2, 3))
    assert np.corrcoef(by_bin @ TOF.offsets_mm / by_bin.sum(axis=1), 60 * cos - 10 * sin)[0, 1] > 0.99
    by_time = timed.sum(axis=(1, 3))
    assert by_time @ TOF.tof_centres_mm / by_time.sum(axis=1) == pytest.approx(60 * sin + 10 * cos, abs=12)


def test_scatter_that_a_simulator_spread_evenly_over_time_is_found_so():
    trues, scatter = scan(BODY, WATER, TOF), single_scatter(BODY, WATER, REBINNED, GRID)[:] / 9
    sinogram = replace(trues, counts=trues.counts + scatter * trues.sensitivity)
    assert reconstruct(sinogram, GRID, WATER, QUICK).image[CORE].mean() == pytest.approx(1, rel=0.015)


@pytest.mark.parametrize(
    ("radius_mm", "scatter", "warning", "scale"),
    [(200, 1, "no tails to fit", 1), (80, 0, "clamped at or near 0", 0), (80, 5, "clamped to 3", 3)],
)
def test_a_fit_to_missing_empty_or_swollen_tails_is_finite_and_says_so(radius_mm, scatter, warning, scale):
    mu = 0.096 * cylinder(radius_mm=radius_mm)
    result = reconstruct(scan(BODY, mu, scatter=scatter), GRID, mu, QUICK)
    assert np.isfinite(result.image).all()
    assert result.scatter.fit.scale == pytest.approx(np.full(15, scale))
    assert warning in " ".join(result.warnings)


@pytest.mark.parametrize("layout", [REBINNED, TOF, FULL], ids=["rebinned", "tof", "3d"])
@pytest.mark.parametrize("share", [0, 0.01, 0.05, 0.3])
def test_randoms_that_nobody_gave_are_not_taken_for_scatter(layout, share):
    sinogram = scan(BODY, WATER, layout, scatter=1)
    randoms = share * sinogram.counts.mean() * sinogram.sensitivity / sinogram.sensitivity.mean()
    result = reconstruct(noisy(replace(sinogram, counts=sinogram.counts + randoms)), GRID, WATER, QUICK)
    assert result.image[CORE].mean() == pytest.approx(1, abs=0.03)
    if share != 0.01:
        found = [int(text.split()[5].rstrip("%")) for text in result.warnings if "taken as randoms" in text]
        assert found == pytest.approx([100 * share / (1 + share)] * (share > 0), abs=1)


def test_an_outline_that_is_too_small_inflates_the_scatter():
    sinogram, shrunk = scan(BODY, WATER, scatter=1), 0.096 * cylinder(radius_mm=55)
    right, wrong = (
        estimate_scatter(sinogram, GRID, mu, attenuation_factors(mu, REBINNED, GRID)) for mu in (WATER, shrunk)
    )
    assert wrong.fraction > 1.2 * right.fraction


@pytest.mark.shared
def test_streaks_from_two_hips_distort_the_tail_fit_and_mar_mends_it(shared):
    tails, fractions, errors = compare(shared / "checks/mar", "hip-two-cocr.nii.gz", ["dli"])
    true, uncorrected, corrected = range(3)
    assert tails[uncorrected] < 0.75 * tails[true]
    assert tails[corrected] > 0.9 * tails[true]
    assert abs(fractions[corrected] - fractions[true]) < abs(fractions[uncorrected] - fractions[true]) / 2
    assert errors[corrected] < errors[uncorrected] / 2


def test_corrections_in_the_header_are_not_applied_twice():
    with pytest.raises(InputError, match="already corrected"):
        reconstruct(scan(BODY, corrections=frozenset({"attenuation"})), GRID, WATER)
    assert reconstruct(scan(BODY, WATER, corrections=frozenset({"scatter"})), GRID, WATER, QUICK).scatter is None


def test_calibration_makes_up_for_the_decay_in_each_frame():
    frames = ((0, 1221.8), (2443.6, 1221.8))
    decays_s = (1 / 2 + 1 / 8) * 1221.8 / np.log(2)
    for isotope in ("C-11", "11C", "^11^Carbon"):
        assert calibrate(Acquisition(frames=frames, isotope=isotope), 50).bq_per_ml == pytest.approx(
            50 / 0.9975 / decays_s
        )
    corrected = Acquisition(frames=frames, isotope="C-11", corrections=frozenset({"decay"}))
    assert calibrate(corrected, 50).bq_per_ml == pytest.approx(50 / 0.9975 / 2443.6)
    with pytest.raises(InputError, match="--duration"):
        calibrate(Acquisition(isotope="F-18"), 50)
    with pytest.raises(InputError, match="--isotope"):
        calibrate(Acquisition(), 50, 60)


@pytest.mark.shared
@pytest.mark.parametrize("case", ["st-311-3d", "st-283-simpet", "d690-283-tof-craniectomy"])
def test_scans_that_stir_simulated_give_their_true_activity(shared, case):
    cases, grid = shared / "checks/mumap", Grid.square(80, 3.4)
    sinogram = read_sinogram(cases / f"input/{case}.zip")
    mu, activity, brain = (
        resample(read_volume(cases / kind / f"{case}.nii.gz"), (80, 80, 47), sinogram.affine(grid)).values
        for kind in ("mu", "activity", "brain")
    )
    result = reconstruct(sinogram, grid, mu, Settings(iterations=2))
    ours, truth = (blur(image, 15.0, sinogram.layout, grid)[brain > 0.5] for image in (result.image, activity))
    assert np.std(ours / truth) / np.mean(ours / truth) < 0.04
    assert result.scatter_fraction == pytest.approx(0.263, abs=0.02)  # STIR's, for st-311-3d
