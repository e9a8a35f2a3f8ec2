import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from petac.cli.main import app
from petac.ct.attenuation import hu_to_mu
from petac.ct.simulate import simulate_phantom
from petac.imaging.dicom.pixels import read_stack
from petac.imaging.dicom.series import find_series
from petac.imaging.dicom.standalone import new_study, volume_series
from petac.imaging.dicom.writing import write_instances
from petac.imaging.files import read_volume, write_volume
from petac.imaging.interfile_image import read_interfile_image
from petac.imaging.orientation import to_lps
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.mumap.sample import simulate_phantom_scan
from petac.pet.projector import attenuation_factors
from petac.pet.read import read_sinogram
from petac.pet.write import write_sinogram
from tests.imaging import made
from tests.pet.phantoms import FULL, GRID, REBINNED, centroid_mm, cylinder, scan, scanner_bead

WATER = 0.096 * cylinder()
SCAN = scan(4 * cylinder(), WATER, FULL, scatter=1.2, position="FFS", frames=((0, 6586.2),), isotope="F-18")
MAP = Volume(WATER, SCAN.affine(GRID))


@pytest.fixture
def recon(tmp_path):
    write_sinogram(SCAN, tmp_path / "scan.zip")
    write_volume(MAP, tmp_path / "mu.nii.gz")

    def run(*words, code=0):
        words = ["recon", tmp_path / "scan.zip", "--out", tmp_path / "out", "--subsets", 8, *words]
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output if code else tmp_path / "out" / "scan"

    return run


def core_mean(volume):
    return resample(volume, WATER.shape, MAP.affine).values[cylinder(radius_mm=55) == 1].mean()


def test_bq_per_ml_in_every_format(recon, tmp_path):
    folder = recon(
        "--mu", tmp_path / "mu.nii.gz", "--calibration", 1e6, "--dicom", "--interfile", "--acf", "--size", 24
    )
    expected = 4 * 1e6 / 0.9686 / (6586.2 / 2 / np.log(2))
    pet, (series,) = read_volume(folder / "pet.nii.gz"), find_series(folder / "dicom")
    assert pet.values.shape == (24, 24, 15)
    middle = (slice(9, 15),) * 2
    assert pet.values[middle].mean() == pytest.approx(expected, rel=0.02)
    for other in (read_interfile_image(folder / "pet.hv"), read_stack(series).volume):
        np.testing.assert_allclose(resample(other, (24, 24, 15), pet.affine).values, pet.values, atol=0.002 * expected)
    assert (series.header.Units, list(series.header.CorrectedImage)) == ("BQML", ["ATTN", "SCAT", "DECY"])
    factors = read_sinogram(folder / "acf.hs").counts
    assert abs(factors * attenuation_factors(WATER, FULL, GRID) - 1).mean() < 0.01
    figures = json.loads((folder / "report.json").read_text())["figures"]
    assert figures["Units"] == "Bq/mL"
    assert figures["Scatter scale from the tails"] == pytest.approx(1.2, rel=0.05)


@pytest.mark.parametrize("words", [("--rebin",), ("--method", "fbp"), ("--psf", 4, "--smooth", 5)])
def test_other_methods_agree_and_say_that_units_are_relative(recon, tmp_path, words):
    folder = recon("--mu", tmp_path / "mu.nii.gz", *words)
    assert core_mean(read_volume(folder / "pet.nii.gz")) == pytest.approx(4, rel=0.03)
    assert "Units are relative" in (folder / "report.html").read_text()


def test_randoms_found_in_the_tails_are_listed_among_the_corrections(recon, tmp_path):
    randoms = 0.3 * SCAN.counts.mean() * SCAN.sensitivity / SCAN.sensitivity.mean()
    write_sinogram(replace(SCAN, counts=SCAN.counts + randoms), tmp_path / "scan.zip")
    folder = recon("--mu", tmp_path / "mu.nii.gz", "--rebin", "--dicom")
    assert json.loads((folder / "report.json").read_text())["figures"]["Corrections"] == "attenuation, randoms, scatter"
    assert pydicom.dcmread(folder / "dicom/0001.dcm").CorrectedImage == ["ATTN", "SCAT", "RAN"]


def test_a_ct_gives_the_map_and_its_study(recon, tmp_path):
    ct = to_lps(MAP.with_values(np.rint(1000 * cylinder() - 1000).astype(np.int16)))
    write_instances(volume_series(ct, "ct", study := new_study("patient", "key"), "CT"), tmp_path / "ct")
    folder = recon("--mu", tmp_path / "ct", "--mar", "li", "--rebin", "--dicom")
    assert core_mean(read_volume(folder / "pet.nii.gz")) == pytest.approx(4, rel=0.03)
    assert pydicom.dcmread(folder / "dicom/0001.dcm").FrameOfReferenceUID == study.FrameOfReferenceUID
    write_volume(ct, tmp_path / "ct.nii")
    assert "--mu-unit hu" in recon("--mu", tmp_path / "ct.nii", code=2)
    folder = recon("--mu", tmp_path / "ct.nii", "--mu-unit", "HU", "--mar", "none", "--rebin")
    assert core_mean(read_volume(folder / "mu.nii.gz")) == pytest.approx(0.096, rel=1e-3)


def test_a_ct_with_metal_gives_the_implants_own_attenuation(recon, tmp_path):
    hip = simulate_phantom("hip", np.random.default_rng(0), size=192)
    ct_affine = np.diag([*hip.ct.spacing_mm[:2] * 0.6, 100, 1])  # one thick slice, shrunk to fit the small scanner
    ct_affine[:2, 3] = -95.5 * np.diag(ct_affine)[:2]
    made.save_series(made.volume_slices(hip.ct.values, ct_affine, KVP=120, SliceThickness=100), tmp_path / "ct")

    def placed(values):
        return resample(Volume(values, ct_affine), WATER.shape, MAP.affine).values

    metal, tissue = placed(hip.metal.values), placed((hip.truth.values > -300) & ~hip.metal.values)
    true_mu = placed(np.where(hip.metal.values, 0.685, hu_to_mu(hip.truth.values)))
    write_sinogram(scan(4 * tissue, true_mu, position="FFS"), tmp_path / "scan.zip")
    near = ndimage.binary_dilation(metal > 0, iterations=3) & (tissue > 0.99)
    errors, metal_mu = {}, {}
    for method in ("none", "nmar"):
        folder = recon("--mu", tmp_path / "ct", "--mar", method, "--no-scatter", "--pixel", 6)
        pet, mu = (resample(read_volume(folder / f"{n}.nii.gz"), WATER.shape, MAP.affine).values for n in ("pet", "mu"))
        errors[method], metal_mu[method] = abs(pet[near].mean() / 4 - 1), mu[metal > 0.99].mean()
    assert metal_mu["none"] == pytest.approx(0.25, abs=0.01)
    assert metal_mu["nmar"] > 0.3
    assert errors["nmar"] < 0.7 * errors["none"]
    assert "1 slices of the CT were corrected for metal" in (folder / "report.html").read_text()


def test_a_dicom_map_goes_before_the_ct_beside_it(recon, tmp_path):
    mu, study = to_lps(MAP), new_study("patient", "key")
    write_instances(volume_series(mu, "mu", study, "map", number=7), tmp_path / "study/mu")
    fat = mu.with_values(np.rint(mu.values / 0.096 * 900 - 1000).astype(np.int16))
    write_instances(volume_series(fat, "ct", study, "CT", number=2), tmp_path / "study/ct")
    folder = recon("--mu", tmp_path / "study", "--rebin", "--dicom")
    assert core_mean(read_volume(folder / "pet.nii.gz")) == pytest.approx(4, rel=0.03)
    assert pydicom.dcmread(folder / "dicom/0001.dcm").StudyInstanceUID == study.StudyInstanceUID
    for number, per_cm in ((7, 0.096), (2, 0.0864)):
        folder = recon("--mu", tmp_path / "study", "--series", number, "--rebin", "--no-scatter", "--mar", "none")
        assert core_mean(read_volume(folder / "mu.nii.gz")) == pytest.approx(per_cm, rel=1e-3)


@pytest.mark.parametrize("kind", [{"Modality": "MR"}, {"Modality": "PT", "Units": "1CM"}])
def test_a_dicom_map_of_whole_numbers_needs_its_unit(recon, tmp_path, kind):
    mu = to_lps(MAP)
    made.save_series(made.volume_slices(np.rint(1e4 * mu.values).astype(np.int16), mu.affine, **kind), tmp_path / "map")
    assert "--mu-unit 1e-4/cm" in recon("--mu", tmp_path / "map", code=2)
    folder = recon("--mu", tmp_path / "map", "--mu-unit", "1e-4/cm", "--rebin", "--no-scatter")
    assert core_mean(read_volume(folder / "mu.nii.gz")) == pytest.approx(0.096, rel=1e-3)


def test_a_feet_first_ct_does_not_mirror_a_sinogram_that_names_no_position(tmp_path):
    made.save_series(made.ct_slices(PatientPosition="FFS"), tmp_path / "ct")
    write_sinogram(SCAN, header := tmp_path / "scan.hs")
    header.write_text(header.read_text().replace("feet_in", "unknown").replace("supine", "unknown"))
    result = CliRunner().invoke(app, list(map(str, ["recon", header, "--mu", tmp_path / "ct", "--out", tmp_path])))
    assert result.exit_code == 2
    assert "the patient lay FFS" in result.stderr


def test_a_couch_is_corrected_for_once_whichever_map_holds_it(recon, tmp_path):
    couch = np.zeros_like(WATER)
    couch[10:45, 44:47] = 0.1
    write_sinogram(scan(4 * cylinder(), WATER + couch, REBINNED, position="FFS"), tmp_path / "scan.zip")
    write_volume(MAP.with_values(couch), tmp_path / "couch.nii")
    write_volume(MAP.with_values(WATER + couch), tmp_path / "both.nii")

    def mean(name, *words):
        return core_mean(read_volume(recon("--mu", tmp_path / name, "--no-scatter", *words) / "pet.nii.gz"))

    assert mean("mu.nii.gz") < 3.7
    for name in ("mu.nii.gz", "both.nii"):
        assert mean(name, "--hardware", tmp_path / "couch.nii") == pytest.approx(4, rel=0.015)


def test_an_uncorrected_image_lies_in_the_patient(recon, tmp_path):
    write_sinogram(
        scan(scanner_bead((52, -31, 4), FULL), layout=FULL, position="FFP", bed_mm=(-100, 0)), tmp_path / "scan.zip"
    )
    pet = read_volume(recon("--uncorrected", "--size", 36) / "pet.nii.gz")
    assert centroid_mm(pet) == pytest.approx([52, 31, 104], abs=0.5)


def test_counts_that_are_already_corrected_need_no_map(recon, tmp_path):
    write_sinogram(scan(4 * cylinder(), position="FFS", corrections=frozenset({"attenuation"})), tmp_path / "scan.zip")
    assert core_mean(read_volume(recon() / "pet.nii.gz")) == pytest.approx(4, rel=0.01)
    assert "already corrected" in recon("--mu", tmp_path / "mu.nii.gz", code=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--mu", "missing.nii"), "does not exist"),
        (("--uncorrected", "--acf"), "cannot go with"),
        (("--uncorrected", "--pixel", 0.1), "too large"),
        (("--uncorrected", "--pixel", "nan"), "--pixel"),
        (("--mu", "ct", "--mu-unit", "cm"), "unknown unit"),
        (("--iterations", 0), "iterations"),
        (("--calibration", 5, "--isotope", "Tc-99m"), "unknown isotope"),
    ],
)
def test_bad_requests_get_one_line_and_leave_nothing(recon, tmp_path, words, cause):
    output = recon(*words, code=2)
    assert cause in output
    assert output.count("\n") == 1
    assert not list(tmp_path.glob("out/*"))


def test_with_no_map_a_heads_is_predicted(recon, tmp_path):
    sinogram, mu = simulate_phantom_scan(np.random.default_rng(0))
    write_sinogram(sinogram, tmp_path / "scan.zip")
    write_volume(mu, tmp_path / "mu.nii.gz")
    common = ("--pixel", 5, "--size", 56, "--iterations", 2, "--rebin")
    true = read_volume(recon("--mu", tmp_path / "mu.nii.gz", *common) / "pet.nii.gz").values
    predicted, brain = read_volume(recon(*common) / "pet.nii.gz").values, true > 0.3 * np.quantile(true, 0.999)
    assert predicted[brain].mean() == pytest.approx(true[brain].mean(), rel=0.08)


def test_header_text_stays_text_in_the_report(recon, tmp_path):
    layout = replace(REBINNED, scanner=replace(REBINNED.scanner, name="<b>scanner</b>"))
    write_sinogram(scan(cylinder(), layout=layout), tmp_path / "scan.zip")
    assert "&lt;b&gt;scanner" in (recon("--uncorrected") / "report.html").read_text()
