import json

import numpy as np
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from petac.cli.main import app
from petac.ct.simulate import simulate_phantom
from petac.imaging.files import read_volume, write_volume
from petac.imaging.resample import resample
from petac.pet.suv import read_suv
from tests.imaging import made


@pytest.fixture(scope="module")
def hip():
    return simulate_phantom("hip", np.random.default_rng(0), size=192, slices=2, clear_slices=1)


def save_study(folder, ct, anatomy, shift_mm=0, width=72, **pet_changes):
    """The PET shows an SUV of 1 throughout the body."""
    affine = made.grid_affine((width, 72, 4), (7.0, 7.0, 3.0))
    affine[2, 3] = 0
    body = ndimage.binary_opening(anatomy.values > -300, np.ones((5, 5, 1)))
    activity = resample(anatomy.with_values(1000.0 * body), (width, 72, 4), affine).values
    affine[0, 3] += shift_mm
    made.save_series(made.volume_slices(ct.values, ct.affine, KVP=120), folder / "ct")
    attributes = made.pet_attributes(ReconstructionMethod="OSEM 1i12s", **pet_changes)
    made.save_series(made.volume_slices(activity, affine, **attributes), folder / "pet")
    return folder


def impact(study, out, *options):
    result = CliRunner().invoke(app, ["impact", str(study), "--out", str(out), *map(str, options)])
    report = out / study.name / "report.json"
    return result, json.loads(report.read_text()) if report.exists() else None


def test_a_hip_whose_metal_was_undercorrected_gains_uptake(hip, tmp_path):
    write_volume(hip.metal, tmp_path / "metal.nii.gz")
    options = ("--method", "li", "--material", "cocr", "--metal-mask", tmp_path / "metal.nii.gz")
    result, report = impact(save_study(tmp_path / "study", hip.ct, hip.truth), tmp_path / "out", *options)
    assert result.exit_code == 0, result.output
    before, after, change = (read_volume(tmp_path / f"out/study/{n}.nii.gz") for n in ("pet-before", "pet", "change"))
    (row,) = report["tables"]["Regions"]
    assert row["SUV mean before"] == pytest.approx(1, abs=0.02)
    assert row["Mean change, %"] > 10
    assert "estimate" in report["warnings"][0]
    assert "outside the PET's field" not in str(report["warnings"])
    peak = np.unravel_index(change.values.argmax(), change.values.shape)
    assert np.linalg.norm(change.position_mm(peak)[:2] - (87, -4)) < 30
    assert change.values[peak] == pytest.approx(100 * (after.values[peak] / before.values[peak] - 1), rel=1e-3)
    np.testing.assert_allclose(read_suv(tmp_path / "out/study/dicom").values, after.values, atol=1e-3)


def test_no_metal_changes_nothing_even_with_a_narrow_ct_and_no_suv(hip, tmp_path):
    affine = hip.truth.affine.copy()
    affine[:3, 3] = hip.truth.position_mm([40, 40, 0])
    narrow = type(hip.truth)(hip.truth.values[40:-40, 40:-40], affine)
    write_volume(hip.metal, tmp_path / "mask.nrrd")
    study = save_study(tmp_path / "study", narrow, hip.truth, PatientWeight=None)
    _, report = impact(study, tmp_path / "out", "--mask", tmp_path / "mask.nrrd")
    (row,) = report["tables"]["Regions"]
    assert (row["Region"], row["Mean change, %"], row["BQML mean after"]) == ("Label 1", 0, pytest.approx(1000))
    assert "Patient's Weight" in str(report["warnings"])
    assert "outside the CT's field, and was taken as soft tissue" in str(report["warnings"])
    assert not read_volume(tmp_path / "out/study/change.nii.gz").values.any()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shift_mm": 40}, "not aligned"),
        ({"shift_mm": 900}, "do not overlap"),
        ({"PatientID": "P2"}, "different patients"),
        ({"CorrectedImage": ["DECY"]}, "not corrected for attenuation"),
    ],
)
def test_a_pet_that_does_not_go_with_the_ct_is_refused(hip, tmp_path, changes, cause):
    result, report = impact(save_study(tmp_path / "study", hip.truth, hip.truth, **changes), tmp_path / "out")
    assert (result.exit_code, report) == (2, None)
    assert cause in result.stderr


@pytest.mark.shared
def test_the_real_study_without_metal_is_unchanged(shared, tmp_path):
    study = shared / "data/petct/acrin-nsclc-042"
    _, report = impact(study, tmp_path)
    np.testing.assert_array_equal(read_volume(tmp_path / study.name / "pet.nii.gz").values, read_suv(study).values)
    np.testing.assert_array_equal(read_suv(tmp_path / study.name / "dicom").values, read_suv(study).values)
    assert report["figures"]["CT slices corrected"] == 0
    assert "outside the PET's field" not in str(report["warnings"])
    assert report["figures"]["PET to CT shift, mm"] <= 7


def test_a_change_that_no_region_measures_is_not_reported_as_zero(hip, tmp_path):
    soft = np.zeros_like(hip.metal.values)
    soft[92:98, 92:98, 1] = True  # marked, but no implant
    write_volume(hip.metal.with_values(soft), tmp_path / "metal.nii.gz")
    study = save_study(tmp_path / "study", hip.truth, hip.truth, CorrectedImage=["ATTN"])
    _, report = impact(study, tmp_path / "out", "--method", "li", "--metal-mask", tmp_path / "metal.nii.gz")
    assert (report["figures"]["CT slices corrected"], report["tables"]["Regions"]) == (1, [])
    assert report["figures"]["Largest change of a region's mean, %"] is None


def test_a_zoomed_pet_that_cuts_off_the_body_gets_a_warning(hip, tmp_path):
    _, report = impact(save_study(tmp_path / "study", hip.truth, hip.truth, width=30), tmp_path / "out")
    [warning] = [warning for warning in report["warnings"] if "outside the PET's field" in warning]
    x_mm = hip.truth.position_mm(np.argwhere(ndimage.binary_opening(hip.truth.values > -170, np.ones((5, 5, 1)))))[:, 0]
    assert int(warning.partition("%")[0]) == pytest.approx(100 * np.mean(np.abs(x_mm) > 105), abs=3)


def test_streaks_that_the_scanner_had_already_taken_out_are_not_undone(hip, tmp_path):
    study = save_study(tmp_path / "study", hip.ct, hip.truth, AttenuationCorrectionMethod="measured,AC CT iMAR")
    result, report = impact(study, tmp_path / "out")
    assert (result.exit_code, report) == (2, None)
    assert "corrected with the scanner's iMAR" in result.output
