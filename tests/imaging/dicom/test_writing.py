import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK

from petac.imaging.ct import read_ct
from petac.imaging.dicom.derived import derived_series, write_derived
from petac.imaging.dicom.pixels import read_stack
from petac.imaging.dicom.series import find_series
from petac.imaging.dicom.standalone import new_study, volume_series
from petac.imaging.dicom.writing import write_instances
from petac.imaging.volume import Volume
from petac.pet.suv import read_suv
from tests.imaging import made
from tests.imaging.dicom.test_reading import TILTED, enhanced


def stack_in(path):
    return read_stack(find_series(path)[0])


def test_a_derived_ct_keeps_its_study_and_every_slices_place(tmp_path):
    slices = made.ct_slices(
        [-6, 0, 3, 4], TILTED, BitsStored=12, HighBit=11, PatientName="Müller", SpecificCharacterSet="ISO_IR 100"
    )
    source = made.save_series(slices, tmp_path / "in")
    bytes_before = [path.read_bytes() for path in sorted(source.iterdir())]
    scan = read_ct(source)
    corrected = scan.hu.values.copy()
    corrected[20, 20, 1] = 12000
    write_derived(corrected, scan.stack, tmp_path / "out", "ct", "dli", "dli_mar-1a2b")

    np.testing.assert_array_equal(read_ct(tmp_path / "out").hu.values, corrected)
    derived = [pydicom.dcmread(path) for path in sorted((tmp_path / "out").iterdir())]
    for old, new in zip(slices, derived, strict=True):
        for keyword in ("PatientName", "StudyInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient", "KVP"):
            assert new[keyword].value == old[keyword].value
        assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID != new.SOPInstanceUID
        assert new.SeriesInstanceUID == derived[0].SeriesInstanceUID != old.SeriesInstanceUID
        assert new.ImageType[0] == "DERIVED"
        assert "method dli, model dli_mar-1a2b" in new.DerivationDescription
    assert derived[0].PixelData == slices[0].PixelData
    assert [path.read_bytes() for path in sorted(source.iterdir())] == bytes_before
    assert scan.stack.frames[0].header.SOPInstanceUID == slices[0].SOPInstanceUID


def test_slices_numbered_from_zero_keep_their_numbers(tmp_path):
    slices = [made.ct_slices([3 * k], InstanceNumber=2 - k)[0] for k in range(3)]
    stack = stack_in(made.save_series(slices, tmp_path))
    assert [one.InstanceNumber for one in derived_series(stack.volume.values, stack, "ct", "li")] == [2, 1, 0]


def test_the_same_result_gets_the_same_uids_and_another_does_not(tmp_path):
    stack = stack_in(made.save_series(made.ct_slices(), tmp_path))
    values = stack.volume.values

    def uids(values, model):
        return {instance.SOPInstanceUID for instance in derived_series(values, stack, "ct", "dli", model)}

    assert uids(values, "a") == uids(values.copy(), "a")
    assert len(uids(values, "a") | uids(values, "b") | uids(values + 1, "a")) == 24


def test_a_result_beside_its_source_is_not_taken_for_the_ct(tmp_path):
    scan = read_ct(made.save_series(made.ct_slices(), tmp_path))
    write_derived(scan.hu.values, scan.stack, tmp_path / "result", "ct", "li")
    assert read_ct(tmp_path).dicom.uid == scan.dicom.uid
    assert "itself a result" in read_ct(tmp_path / "result").notes[0]


@pytest.mark.parametrize(("kind", "scale", "tolerance"), [("ct", 1, 0), ("mu", 7e-4, 1e-4)])
def test_from_a_multi_frame_file(tmp_path, kind, scale, tolerance):
    stack = stack_in(made.save(enhanced(made.ct_slices()), tmp_path / "in.dcm"))
    values = (stack.volume.values + (1000 if kind == "mu" else 0)) * scale
    write_derived(values, stack, tmp_path / "out", kind, "nmar")
    back = stack_in(tmp_path / "out")
    np.testing.assert_allclose(back.volume.values, values, atol=tolerance)
    assert back.volume.same_grid(stack.volume)
    assert back.frames[2].header.SourceImageSequence[0].ReferencedFrameNumber == 3
    assert back.frames[0].text("Units") == ("1CM" if kind == "mu" else "")


def test_a_derived_pet_keeps_its_suv_past_the_sources_scale(tmp_path):
    activity = np.random.default_rng(0).uniform(0, 5000, (12, 10, 3))
    source = made.save_series(made.volume_slices(activity, np.eye(4), **made.pet_attributes()), tmp_path / "in")
    stack = stack_in(source)
    write_derived(stack.volume.values * 1.5, stack, tmp_path / "out", "pet", "dli")
    np.testing.assert_allclose(read_suv(tmp_path / "out").values, activity * 1.5e-3, atol=5e-4)


@pytest.mark.parametrize(("kind", "scale"), [("ct", 1), ("pet", 0.37)])
def test_itk_reads_a_plain_volume_in_its_place(tmp_path, kind, scale):
    affine = np.diag([-1.0, -1, 1, 1]) @ made.grid_affine(spacing=(1.6, 2.0, 3.0))
    volume = Volume(made.sampled(affine) * scale, affine)
    write_instances(volume_series(volume, kind, new_study("a\\b", "key"), "test"), tmp_path)
    itk = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    np.testing.assert_allclose(SimpleITK.GetArrayFromImage(itk).T, volume.values, atol=0.02)
    np.testing.assert_allclose(itk.TransformIndexToPhysicalPoint((30, 5, 6)), volume.position_mm([30, 5, 6]), atol=1e-3)


def errors_in(path):
    verdict = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert "Image" in verdict  # it names the kind of object that it checked
    return {line for line in verdict.splitlines() if line.startswith("Error")}


@pytest.mark.shared
@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        *((f"dicom-forms/{form}/*", ["ct", "mu"]) for form in ("missing-slice", "prone-feet-first", "tilt-uneven-ge")),
        ("dicom-forms/padding-written-unsigned/*", ["ct", "mu"]),
        ("dicom-forms/tilt-with-localizer-philips/S2*", ["ct", "mu"]),
        ("dicom-forms/enhanced-multiframe/*", ["ct", "mu"]),
        *((f"dicom-forms/transfer-syntaxes/*{syntax}*", ["ct"]) for syntax in ("Implicit", "BigEndian", "JPEG2000")),
        ("petct/acrin-nsclc-042/ct/001.dcm", ["ct", "mu"]),
        ("petct/acrin-nsclc-042/pet-ac/001.dcm", ["pet"]),
    ],
)
def test_dciodvfy_finds_no_error_that_the_source_lacks(shared, tmp_path, source, kinds):
    path = min((shared / "data").glob(source))
    stack = stack_in(path)
    for kind in kinds:
        write_derived(stack.volume.values, stack, tmp_path / kind, kind, "dli", "dli_mar-1a2b")
        assert errors_in(tmp_path / kind / "0001.dcm") <= errors_in(path)


@pytest.mark.shared
@pytest.mark.parametrize("kind", ["ct", "mu", "pet"])
def test_dciodvfy_finds_no_error_in_a_new_series(tmp_path, kind):
    volume = Volume(made.sampled(made.grid_affine()), made.grid_affine())
    write_instances(volume_series(volume, kind, new_study("Müller", "key"), "test"), tmp_path)
    assert errors_in(tmp_path / "0001.dcm") == set()
