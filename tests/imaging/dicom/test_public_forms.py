"""Real files from many scanners, against ITK's reading of each slice."""

import numpy as np
import pydicom
import pytest
import SimpleITK

from petac.errors import InputError
from petac.imaging.ct import read_ct

pytestmark = pytest.mark.shared

READ = {
    "missing-slice": 4,
    "padding-written-unsigned": 1,
    "prone-feet-first": 1,
    "tilt-uneven-ge": 7,
    "tilt-with-localizer-philips": 4,
    "transfer-syntaxes": 1,
}
REFUSED = {"coronal-reformat": "coronal reformat, not axial", "enhanced-multiframe": "not in Hounsfield units"}


def test_no_form_is_left_out(shared):
    assert {folder.name for folder in (shared / "data/dicom-forms").iterdir()} == {*READ, *REFUSED}


@pytest.mark.parametrize(("form", "slices"), READ.items())
def test_values_and_places_agree_with_itk(shared, form, slices):
    scan = read_ct(shared / "data/dicom-forms" / form)
    assert scan.hu.values.shape == (512, 512, slices)
    for k, frame in enumerate(scan.stack.frames):
        itk = SimpleITK.ReadImage(str(frame.path))
        np.testing.assert_array_equal(scan.hu.values[:, :, k], SimpleITK.GetArrayFromImage(itk)[0].T)
        place_mm = itk.TransformIndexToPhysicalPoint((400, 77, 0))
        np.testing.assert_allclose(scan.position_mm(np.array([400, 77, k])), place_mm, atol=0.01)


@pytest.mark.parametrize(("form", "cause"), REFUSED.items())
def test_refusals_name_the_cause(shared, form, cause):
    with pytest.raises(InputError, match=cause):
        read_ct(shared / "data/dicom-forms" / form)


def test_every_transfer_syntax_decodes_alike_and_is_refused_when_cut(shared, tmp_path):
    files = sorted((shared / "data/dicom-forms/transfer-syntaxes").iterdir())
    assert len(files) == 8
    for file in files:
        np.testing.assert_array_equal(read_ct(file).hu.values, read_ct(files[0]).hu.values)
        (tmp_path / "cut.dcm").write_bytes(file.read_bytes()[:-9000])
        with pytest.raises(InputError, match="truncated"):
            read_ct(tmp_path / "cut.dcm")


def test_the_ct_is_found_in_a_whole_study(shared):
    scan = read_ct(shared / "data/petct/acrin-nsclc-042")
    assert (scan.hu.values.shape, scan.kvp, scan.notes) == ((512, 512, 135), 140, [])


@pytest.mark.parametrize("change", [{"Rows": 256}, {"Rows": 1024}, {"Columns": 300}, {"BitsAllocated": 8}])
def test_a_header_that_contradicts_its_compressed_pixels_is_refused(shared, tmp_path, change):
    files = list((shared / "data/dicom-forms/transfer-syntaxes").glob("*JPEG*"))
    assert len(files) == 4
    for file in files:
        dataset = pydicom.dcmread(file)
        dataset.update(change)
        dataset.save_as(tmp_path / "odd.dcm")
        with pytest.raises(InputError, match="do not match"):
            read_ct(tmp_path / "odd.dcm")


@pytest.mark.parametrize("syntax", ["*SV1*", "*JPEGLS*"])
def test_any_damaged_byte_in_a_frames_own_header_is_survived(shared, tmp_path, syntax):
    whole = min((shared / "data/dicom-forms/transfer-syntaxes").glob(syntax)).read_bytes()
    start, refused = whole.index(b"\xff\xd8\xff", whole.index(b"\xe0\x7f\x10\x00")), 0
    for at in range(start, start + 60):
        (tmp_path / "odd.dcm").write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            read_ct(tmp_path / "odd.dcm")
        except InputError:
            refused += 1
    assert refused > 20
