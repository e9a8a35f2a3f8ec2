import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petac.errors import InputError
from petac.imaging.dicom.frames import Frame
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.alignment import body_in_pet, check_alignment, inner_tissue
from petac.pet.impact import Original, estimate_change, working_grid
from petac.pet.layout import FWHM_PER_SIGMA, Layout, Segment
from petac.pet.original import original_of
from petac.pet.osem import blur
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.reconstruct import Settings, reconstruct
from petac.pet.regions import around_implants, labelled
from petac.pet.scanner import Scanner
from petac.pet.scatter import single_scatter
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.pet.smoothing import filter_fwhm_mm
from petac.tomo.geometry import Grid
from tests.imaging.made import item
from tests.pet.phantoms import noisy

GRID = Grid.square(40, 6.0)


def disc(radius_mm, x_mm=0, y_mm=0, planes=4):
    inside = np.hypot(GRID.positions_mm(0)[:, None] - x_mm, GRID.positions_mm(1) - y_mm) < radius_mm
    return np.repeat(inside[..., None], planes, axis=2).astype(np.float32)


@pytest.mark.parametrize("tof_ps", [0, 400])
def test_the_change_agrees_with_reconstructing_the_counts_again(tof_ps):
    scanner = Scanner("test", 4, 160, 400, 6, 91, 5, tof_fwhm_ps=tof_ps)
    layout = Layout(scanner, 80, 91, (Segment(0, 0, 4),), 5, 15 if tof_ps else 1, tof_ps / 2)
    metal = disc(12, 40, -20)
    activity, true_mu = disc(90) - metal, 0.096 * disc(90) + 0.3 * metal
    wrong_mu = true_mu - 0.15 * metal + 0.05 * disc(30, 40, -20)
    counts = attenuation_factors(true_mu, layout, GRID) * Projector(layout, GRID).forward(activity)
    sinogram = Sinogram.of(counts + single_scatter(activity, true_mu, layout, GRID)[:], layout)
    settings = Settings(iterations=2, subsets=10, filter_fwhm_mm=6)
    before, after = (reconstruct(sinogram, GRID, mu, settings).image for mu in (wrong_mu, true_mu))

    pet = Volume(before, scanner_affine(layout, GRID))
    coarse, *maps = (resample(pet.with_values(values), *working_grid(pet)) for values in (before, wrong_mu, true_mu))
    added = estimate_change(coarse, *(mu.values for mu in maps), Original(tof_ps, updates=20)).added_to(pet)
    near = disc(32, 40, -20) > 0
    true_pct = 100 * (after[near].sum() / before[near].sum() - 1)
    assert true_pct < -10
    assert 100 * added[near].sum() / before[near].sum() == pytest.approx(true_pct, rel=0.2)


@pytest.mark.parametrize("filter_mm", [8, 11])
def test_a_lesion_beside_metal_gets_its_maximum_back_through_a_wide_filter(filter_mm):
    layout = Layout.of(Scanner("test", 13, 160, 400, 12, 61, 6), span=5, arc_bin_mm=6)
    body, metal, lesion = disc(90, planes=25), disc(14, 40, -20, planes=25), disc(8, 15, -20, planes=25)
    activity, true_mu = body - metal + 4 * lesion, 0.096 * body + 0.5 * metal
    wrong_mu = true_mu - 0.4 * metal
    counts = attenuation_factors(true_mu, layout, GRID) * Projector(layout, GRID).forward(activity)
    counts = ndimage.gaussian_filter1d(counts, 5 / FWHM_PER_SIGMA / 6, axis=1)
    sinogram = noisy(Sinogram.of(counts * layout.ring_pairs, layout))
    settings = Settings(iterations=2, subsets=12, filter_fwhm_mm=filter_mm, scatter=False)
    scanners_maps = (blur(mu, 5, layout, GRID) for mu in (wrong_mu, true_mu))
    before, after = (reconstruct(sinogram, GRID, mu, settings).image for mu in scanners_maps)

    pet = Volume(before, scanner_affine(layout, GRID))
    coarse, *maps = (resample(pet.with_values(values), *working_grid(pet)) for values in (before, wrong_mu, true_mu))
    added = estimate_change(coarse, *(mu.values for mu in maps), Original(updates=24, scatter=False)).added_to(pet)
    true_pct, estimated_pct = (100 * (image.max() / before.max() - 1) for image in (after, before + added))
    assert abs(true_pct) > 4
    assert estimated_pct == pytest.approx(true_pct, rel=0.2, abs=2)


@pytest.mark.parametrize("fwhm_mm", [(0, 0, 0), (4, 4, 7), (8, 8, 3)])
def test_the_scanners_filter_is_read_from_the_noise(fwhm_mm):
    def smooth(values, width_mm):
        return ndimage.gaussian_filter(values, np.divide(width_mm, 3 * FWHM_PER_SIGMA))

    noise, other_noise = np.random.default_rng(0).standard_normal((2, 40, 40, 30))
    body = disc(100, planes=30)
    image = smooth((body + 3 * disc(15, 30, planes=30)) * (1 + 0.3 * other_noise), fwhm_mm)
    found_mm = filter_fwhm_mm(image, 50 * noise, inner_tissue(image, 0.096 * body), smooth)
    # A filter much narrower than a voxel does nothing, so it cannot be told from none.
    np.testing.assert_allclose(np.maximum(found_mm, 2.5), np.maximum(fwhm_mm, 2.5), atol=0.5)


def test_only_the_bed_positions_that_hold_a_change_are_touched():
    pet = Volume(disc(60, planes=20), np.diag([12.0, 12, 40, 1]))
    after = 0.096 * pet.values
    before = after.copy()
    before[18:22, 18:22, 15] = 0.2
    added = estimate_change(pet, before, after, Original(updates=12, scatter=False)).added_to(pet)
    assert not added[..., :12].any()
    assert added[20, 20, 15] < -0.1


@given(st.floats(1, 7), st.integers(20, 60))
def test_the_working_grid_is_coarse_centred_and_holds_the_field(pixel_mm, size):
    pet = Volume(np.ones((size, size, 6)), np.diag([pixel_mm, pixel_mm, 2, 1]))
    shape, affine = working_grid(pet)
    grid = Volume(np.empty(shape), affine)
    assert 2.6 < grid.spacing_mm[0] <= 7
    assert shape[0] * grid.spacing_mm[0] >= 699.9
    assert np.abs(grid.centre_mm - pet.centre_mm).max() < grid.spacing_mm[0] / 2


def alignment(shift_mm, in_ct=None):
    mu = 0.096 * disc(80)
    in_ct = np.ones(mu.shape, bool) if in_ct is None else in_ct
    pet = Volume(disc(80, shift_mm), np.diag([6.0, 6, 6, 1]))
    return check_alignment(pet.with_values(body_in_pet(pet, mu * in_ct)), mu * in_ct, in_ct)


def test_a_shift_between_pet_and_ct_is_found():
    assert alignment(0) == alignment(0, in_ct=disc(60) > 0) == (0, [])
    assert "may have moved" in alignment(14)[1][0]
    with pytest.raises(InputError, match="not aligned"):
        alignment(30)


@pytest.mark.parametrize(
    ("method", "model", "expected"),
    [
        ("PSF+TOF 2i21s", "Biograph64_mCT", Original(555, 42)),
        ("PSF+TOF 4i5s", "Biograph128_Vision 600 Edge", Original(214, 20)),
        ("QCFX", "Discovery MI", Original(375.4)),
        ("BLOB-OS-TF", "GEMINI TF TOF 16", Original(500)),
        ("VPHD", "Discovery 690", Original(0)),
        ("OSEM3D non-TOF 3i24s", "Biograph64_mCT", Original(0, 72)),
    ],
)
def test_time_of_flight_is_used_where_the_header_says_so(tmp_path, method, model, expected):
    frame = Frame(tmp_path, 0, item(ReconstructionMethod=method, ManufacturerModelName=model))
    assert original_of(frame) == expected
    assert original_of(frame, 0).tof_fwhm_ps == 0


def test_regions():
    pet = Volume(np.zeros((60, 30, 30)), np.diag([2.0, 2, 2, 1]))
    metal = Volume(np.zeros((200, 60, 60), np.uint8), np.eye(4))
    metal.values[[30, 190], 30, 30] = 1, 4
    inside, beyond = around_implants(metal, [(30, 30, 30), (190, 30, 30)], pet)
    assert len(inside[0]) * pet.voxel_ml == pytest.approx(4 / 3 * np.pi * 2**3, rel=0.03)
    assert np.mean(inside, axis=1).tolist() == [15, 15, 15]
    assert len(beyond[0]) == 0
    assert {label: np.size(region) for label, region in labelled(metal, pet).items()} == {1: 3, 4: 0}
    with pytest.raises(InputError, match="whole numbers"):
        labelled(metal.with_values(metal.values / 3), pet)
