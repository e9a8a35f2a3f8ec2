import json
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from typer.testing import CliRunner

from petac.cli.main import app
from petac.ct.attenuation import hu_to_mu
from petac.ct.simulate import simulate_phantom
from petac.imaging.ct import read_ct
from petac.imaging.dicom.pixels import read_stack
from petac.imaging.dicom.series import find_series
from petac.imaging.files import read_volume, write_volume
from petac.imaging.orientation import reorient_like
from petac.imaging.volume import Volume
from petac.jobs.mar import correct_scan
from petac.jobs.mar_report import mar_pictures
from tests.imaging import made

FILES = {"ct.nii.gz", "metal.nii.gz", "mu.nii.gz", "report.html", "report.json"}
PLAIN = made.sampled(made.grid_affine(), bead_hu=900)


@pytest.fixture(scope="module")
def hip():
    scan = simulate_phantom("hip", np.random.default_rng(0), size=192, clear_slices=1)
    scan.ct.values[:4, :4] = -3024
    return scan


def mar(*arguments):
    return CliRunner().invoke(app, ["mar", *map(str, arguments)])


def listed(folder):
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


def test_results_come_back_on_the_files_own_grid(hip, tmp_path):
    stored = reorient_like(hip.ct, np.diag([-1.0, 1, -1, 1])[:, [2, 1, 0, 3]])
    source = made.save_nifti(tmp_path / "pat.1.nii.gz", stored.values, stored.affine)
    write_volume(hip.metal, tmp_path / "mask.nrrd")
    result = mar(source, "--out", tmp_path / "out", "--method", "li", "--metal-mask", tmp_path / "mask.nrrd")
    assert result.exit_code == 0, result.output
    folder = tmp_path / "out/pat.1"
    assert listed(folder) == FILES
    for name in ("ct", "metal", "mu"):
        np.testing.assert_allclose(nib.load(folder / f"{name}.nii.gz").affine, nib.load(source).affine, atol=1e-4)

    ct, metal = (
        reorient_like(read_volume(folder / f"{name}.nii.gz"), hip.ct.affine).values for name in ("ct", "metal")
    )
    np.testing.assert_array_equal(ct[..., [0, 2]], hip.ct.values[..., [0, 2]], strict=True)
    np.testing.assert_array_equal(metal, hip.metal.values)
    assert (ct[:4, :4] == -3024).all()
    assert ct[hip.metal.values].min() > 2000
    tissue = (hip.truth.values > -500) & ~hip.metal.values
    assert np.abs(ct - hip.truth.values)[tissue].mean() < np.abs(hip.ct.values - hip.truth.values)[tissue].mean()
    (implant,) = report_in(folder)["tables"]["Implants"]
    assert [implant[f"{axis}, mm"] for axis in ("Left", "Back", "Head")] == pytest.approx([87, -4, 3], abs=2)
    assert "120 kVp was assumed" in str(report_in(folder)["notes"])


@pytest.mark.parametrize("form", ["axial", "sagittal", "a slice missing"])
def test_a_long_ct_is_held_only_as_read_and_as_corrected(form, tmp_path):
    ct = Volume(np.asfortranarray(np.tile(PLAIN[..., :1], (4, 4, 600)), np.int16), np.eye(4))
    if form == "a slice missing":
        slices = made.volume_slices(ct.values, ct.affine)
        scan = read_ct(made.save_series(slices[:9] + slices[10:], tmp_path / "study"))
    else:
        write_volume(
            reorient_like(ct, np.eye(4)[:, [2, 1, 0, 3] if form == "sagittal" else [0, 1, 2, 3]]), tmp_path / "ct.nii"
        )
        scan = read_ct(tmp_path / "ct.nii")
    outcome = correct_scan(scan)
    tracemalloc.start()
    for name in ("ct", "metal", "mu"):
        write_volume(outcome.slices(name), tmp_path / f"{name}.nii.gz")
    mar_pictures(outcome)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < ct.values.nbytes
    mu = reorient_like(read_volume(tmp_path / "mu.nii.gz"), ct.affine)
    np.testing.assert_allclose(mu.values, hu_to_mu(ct.values), atol=1e-6)


def test_uneven_dicom_keeps_its_slices_and_reruns_inside_its_own_folder(hip, tmp_path):
    slices = made.volume_slices(hip.ct.values, hip.ct.affine, KVP=100)
    slices[2].ImagePositionPatient[2] = 12
    study = made.save_series(slices, tmp_path / "study")
    for _ in range(2):
        result = mar(study, "--out", study, "--mu-dicom", "--kvp", 140)
        assert result.exit_code == 0, result.output
    folder = study / "study"
    assert listed(folder) == {*FILES, "dicom", "dicom-mu"}
    assert "unevenly spaced" in result.stderr
    assert "100 kVp was used" in result.stderr
    assert report_in(folder)["tables"]["Implants"][0]["Head, mm"] == 3

    derived, mu = read_ct(folder / "dicom"), read_stack(find_series(folder / "dicom-mu")[0]).volume.values
    assert derived.stack.origins_mm[:, 2].tolist() == [0, 3, 12]
    np.testing.assert_array_equal(derived.hu.values[..., 2], hip.ct.values[..., 2])
    np.testing.assert_array_equal(read_volume(folder / "ct.nii.gz").values[..., [0, 1, 4]], derived.hu.values)
    np.testing.assert_allclose(mu[..., 0], hu_to_mu(hip.ct.values[..., 0], 100), atol=1e-4)


def test_bad_inputs_get_one_line_each_and_the_others_run(tmp_path):
    (tmp_path / "other").mkdir()
    good, cut, *twins = (
        made.save_nifti(tmp_path / n, PLAIN) for n in ("good.nii", "cut.nii", "a.nii", "other/A.nii.gz")
    )
    cut.write_bytes(cut.read_bytes()[:999])
    result = mar(cut, *twins, tmp_path / "no\nsuch", good, "--out", tmp_path / "out", "--kvp", 80)
    assert result.exit_code == 2
    causes = ["also named a", "also named A", "truncated", "no such file"]
    assert all(cause in line for cause, line in zip(causes, result.stderr.splitlines(), strict=True))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good"]
    np.testing.assert_allclose(read_volume(tmp_path / "out/good/mu.nii.gz").values, hu_to_mu(PLAIN, 80))


def test_a_result_never_takes_the_place_of_its_input(tmp_path):
    assert mar(made.save_nifti(tmp_path / "ct.nii", PLAIN), "--out", tmp_path).exit_code == 0
    study = made.save_series(made.ct_slices(), tmp_path / "study")
    result = mar(tmp_path / "ct/ct.nii.gz", study, "--out", tmp_path)
    assert (result.exit_code, result.stderr.count("holds an input")) == (2, 2)
    assert (listed(tmp_path / "ct"), len(listed(study))) == (FILES, 8)


@pytest.mark.parametrize(("option", "cause"), [(("--kvp", 0), "0 kVp is outside"), (("--material", "wood"), "wood")])
def test_bad_options_leave_no_result(tmp_path, option, cause):
    result = mar(made.save_nifti(tmp_path / "ct.nii", PLAIN), "--out", tmp_path / "out", *option)
    assert (result.exit_code, list((tmp_path / "out").iterdir())) == (2, [])
    assert cause in result.stderr


def test_another_command_leaves_the_result_alone(tmp_path):
    study = made.save_series(made.ct_slices(bead_hu=900), tmp_path / "study")
    assert mar(study, "--out", tmp_path / "out").exit_code == 0
    result = CliRunner().invoke(app, ["impact", str(study), "--out", str(tmp_path / "out")])
    assert "holds the result of another command" in result.stderr
    assert listed(tmp_path / "out/study") == {*FILES, "dicom"}


@pytest.mark.parametrize(
    ("command", "option"),
    [("mar", "--metal-mask"), ("impact", "--metal-mask"), ("impact", "--mask"), ("recon", "--randoms")],
)
def test_one_patients_file_is_not_used_for_the_next(tmp_path, command, option):
    result = CliRunner().invoke(app, [command, "first", "second", option, "file.nii", "--out", str(tmp_path)])
    assert (result.exit_code, result.stderr) == (2, f"petac: {option} belongs to one scan: give one input with it\n")


@pytest.mark.parametrize("around", [PLAIN, np.full_like(PLAIN, -1000)], ids=["tissue", "air"])
@pytest.mark.parametrize("place", [(20, 20, 3), (0, 0, 3)], ids=["middle", "corner"])
def test_one_hot_pixel_is_kept_and_harms_no_other(tmp_path, around, place):
    values = around.copy()
    values[place] = 32767
    result = mar(made.save_nifti(tmp_path / "ct.nii", values), "--out", tmp_path, "--method", "nmar")
    assert result.exit_code == 0, result.output
    ct = read_volume(tmp_path / "ct/ct.nii.gz").values
    assert ct[place] == 32767
    np.testing.assert_array_equal(np.delete(ct, 3, axis=2), np.delete(values, 3, axis=2))
    assert np.abs(ct - values)[..., 3].mean() < 10


def test_slices_of_air_come_back_as_they_are(tmp_path):
    values = np.random.default_rng(0).normal(-1000, 5, PLAIN.shape).astype(np.int16)
    assert "shows no tissue" in mar(made.save_nifti(tmp_path / "air.nii", values), "--out", tmp_path).stderr
    np.testing.assert_array_equal(read_volume(tmp_path / "air/ct.nii.gz").values, values)
    assert read_volume(tmp_path / "air/mu.nii.gz").values.max() < 0.003


def test_a_ct_clipped_below_metal_is_not_said_to_be_free_of_it(hip, tmp_path):
    source = made.save_nifti(tmp_path / "ct.nii", np.minimum(hip.ct.values, 1500), hip.ct.affine)
    assert "clipped at 1500 HU" in mar(source, "--out", tmp_path).stderr
    source = made.save_nifti(tmp_path / "clear.nii", hip.ct.values[..., :1], hip.ct.affine)
    assert "clipped" not in mar(source, "--out", tmp_path).stderr
