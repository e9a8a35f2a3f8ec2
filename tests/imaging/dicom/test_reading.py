import shutil

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    EnhancedCTImageStorage,
    ImplicitVRLittleEndian,
    RLELossless,
    SecondaryCaptureImageStorage,
)

from petac.errors import InputError
from petac.imaging.ct import read_ct
from petac.imaging.dicom import frames
from tests.imaging import made
from tests.imaging.made import BEAD_MM, bead_mm, ct_slices, item, save, save_series

HU = made.sampled(made.grid_affine())
TILTED = (1, 0, 0, 0, np.cos(0.32), -np.sin(0.32))


@pytest.mark.parametrize("orientation", [made.AXIAL, made.PRONE, made.FEET_FIRST, (0, 1, 0, -1, 0, 0)])
@pytest.mark.parametrize("step", [1, -1])
def test_the_implant_is_on_the_left_in_every_position_and_order(tmp_path, orientation, step):
    scan = read_ct(save_series(ct_slices(orientation=orientation)[::step], tmp_path))
    np.testing.assert_allclose(bead_mm(scan.volume()), BEAD_MM, atol=0.3)
    assert (scan.hu.values.dtype, scan.kvp, scan.notes) == (np.int16, 100, [])


def test_pixels_that_are_not_square(tmp_path):
    affine = made.grid_affine(spacing=(1.6, 2.0, 3.0))
    scan = read_ct(save_series(made.volume_slices(made.sampled(affine), affine), tmp_path))
    np.testing.assert_allclose(scan.hu.affine, affine, atol=1e-4)


@pytest.mark.parametrize(
    ("orientation", "heights", "words"),
    [
        (TILTED, np.arange(-6, 15, 1.5), ["tilted"]),
        (made.AXIAL, [-9, -6, 0, 3, 6, 9, 12], ["unevenly"]),
        (TILTED, [-12, -7, -2, -0.5, 1, 2.5, 4, 5.5, 7, 8.5, 10, 14], ["tilted", "unevenly"]),
    ],
)
def test_irregular_slices_are_resampled_into_their_true_place(tmp_path, orientation, heights, words):
    scan = read_ct(save_series(ct_slices(heights, orientation), tmp_path))
    output, metal = scan.volume(), scan.hu.values > 1500
    axes = output.affine[:3, :3] / output.spacing_mm
    np.testing.assert_allclose(axes.T @ axes, np.eye(3), atol=1e-5)
    np.testing.assert_allclose(bead_mm(output), BEAD_MM, atol=0.6)
    np.testing.assert_allclose(bead_mm(scan.to_output(metal, labels=True), 0), BEAD_MM, atol=1)
    assert (scan.place_mask(scan.to_output(metal, labels=True)) != metal).sum() <= 0.1 * metal.sum()
    assert scan.hu.values.shape == (48, 40, len(heights))
    assert all(word in note and "resampled" in note for word, note in zip(words, scan.notes, strict=True))


def test_rounded_positions_and_cosines_are_not_resampled(tmp_path):
    scan = read_ct(save_series(ct_slices(np.round(np.arange(8) * 0.625, 1), (1, 1e-6, 0, 0, 1, 1e-6)), tmp_path))
    assert scan.notes == []
    assert scan.volume().values is scan.hu.values


def test_each_slice_has_its_own_slope(tmp_path):
    slices = ct_slices()
    slices[1].RescaleSlope = 0.45
    hu = read_ct(save_series(slices, tmp_path)).hu.values
    np.testing.assert_array_equal(hu[:, :, 0], HU[:, :, 0])
    np.testing.assert_allclose(hu[:, :, 1], (HU[:, :, 1] + 1024) * 0.45 - 1024, atol=1e-3)


def test_twelve_signed_bits_under_an_overlay(tmp_path):
    hu = np.minimum(HU[:, :, 4], 2000)
    save(made.image(hu & 0x0FFF | 0x4000, (0, 0, 0), BitsStored=12, HighBit=11), tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_ct(tmp_path).hu.values[:, :, 0], hu)


def test_padding_with_the_value_of_water_is_air_and_water_is_not(tmp_path):
    hu = HU[:, :, 0].copy()
    hu[:3] = hu[-3:] = hu[24, 20] = 0
    data = made.image(hu, (0, 0, 0))
    data.add_new("PixelPaddingValue", "SS", 0)
    read = read_ct(save(data, tmp_path / "a.dcm")).hu.values[:, :, 0]
    assert (read[1, 20], read[24, 20]) == (-1024, 0)


def enhanced(slices):
    data = made.image(HU[:, :, 0], (0, 0, 0), SOPClassUID=EnhancedCTImageStorage, NumberOfFrames=len(slices))
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        del data[keyword]
    data.PixelRepresentation, data.PixelData = 0, b"".join(one.PixelData for one in slices)
    data.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=[2, 2], SliceThickness=3)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=list(made.AXIAL))],
            CTXRayDetailsSequence=[item(KVP=80)],
        )
    ]
    data.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024, RescaleType="HU")],
        )
        for one in slices
    ]
    return data


def test_a_multi_frame_file(tmp_path):
    scan = read_ct(save(enhanced(ct_slices()[::-1]), tmp_path / "ct"))
    np.testing.assert_array_equal(scan.hu.values, HU)
    np.testing.assert_allclose(scan.hu.affine, made.grid_affine())
    assert scan.kvp == 80


def test_a_folder_as_a_pacs_exports_it(tmp_path):
    slices = ct_slices()
    for number, data in enumerate(slices[1:]):
        save(
            data,
            tmp_path / "A" / "B" / f"IM{number}",
            [ImplicitVRLittleEndian, DeflatedExplicitVRLittleEndian][number % 2],
        )
    slices[0].is_little_endian = slices[0].is_implicit_VR = True
    slices[0].save_as(tmp_path / "bare")  # no preamble and no file meta
    shutil.copy(tmp_path / "A/B/IM1", tmp_path / "IM1 copy")
    save_series(ct_slices([0], (1, 0, 0, 0, 0, -1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), tmp_path, "scout")
    save_series(ct_slices([0], (1, 0, 0, 0, 0, -1), SeriesInstanceUID="1.7"), tmp_path, "coronal")
    dose_page = ct_slices(
        [0], SeriesInstanceUID="1.8", SOPClassUID=SecondaryCaptureImageStorage, ImageOrientationPatient=None
    )
    save_series(dose_page, tmp_path, "dose")
    save(item(SOPClassUID=pydicom.uid.XRayRadiationDoseSRStorage, SOPInstanceUID="1.9"), tmp_path / "report.dcm")
    (tmp_path / "README.txt").write_text("viewer")
    (tmp_path / "._image.dcm").write_text("resource fork")
    np.testing.assert_array_equal(read_ct(tmp_path).hu.values, HU)


def test_several_series_are_listed_and_can_be_picked(tmp_path):
    save_series(ct_slices(SeriesDescription="soft"), tmp_path)
    save_series(ct_slices([0, 3], SeriesInstanceUID="1.5", SeriesNumber=7, SeriesDescription="bone"), tmp_path, "b")
    with pytest.raises(InputError, match=r"--series: 7 \(CT bone, 2 slices\), 2 \(CT soft, 8 slices\)"):
        read_ct(tmp_path)
    assert [read_ct(tmp_path, name).hu.values.shape[2] for name in ("7", "1.5", "soft")] == [2, 2, 8]
    with pytest.raises(InputError, match="no series '9'"):
        read_ct(tmp_path, "9")


@pytest.mark.parametrize("uid", [{}, {"SOPInstanceUID": "1.2.3.4.5"}], ids=["own UIDs", "one UID"])
def test_phases_in_one_series_can_be_picked(tmp_path, uid):
    save_series(ct_slices(AcquisitionNumber=1, **uid) + ct_slices(AcquisitionNumber=2, bead_hu=500, **uid), tmp_path)
    with pytest.raises(InputError, match=r"2\.1 .* 2\.2"):
        read_ct(tmp_path)
    assert read_ct(tmp_path, "2.2").hu.values.max() == 500


def test_time_frames_that_share_a_uid_are_not_taken_for_copies(tmp_path):
    slices = [ct_slices([0], SOPInstanceUID="1.2.3.4.5", InstanceNumber=number)[0] for number in (1, 2)]
    with pytest.raises(InputError, match="same position"):
        read_ct(save_series(slices, tmp_path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"Rows": 20}, "differ in size"),
        ({"PixelSpacing": [1, 1]}, "differ in pixel spacing"),
        ({"ImageOrientationPatient": list(made.PRONE)}, "differ in orientation"),
        ({"PatientID": "P2"}, "different patients"),
        ({"ImagePositionPatient": None}, r"Image Position \(Patient\) .* is missing"),
        ({"ImagePositionPatient": [-47, -39, 0]}, "same position"),
        ({"RescaleIntercept": None}, "Rescale Intercept .* is missing"),
        ({"RescaleSlope": 0}, "Rescale Slope"),
        ({"NumberOfFrames": 9999999}, "9999999 frames"),
        ({"BitsAllocated": 8}, "do not match"),
    ],
)
def test_one_odd_slice_is_refused_by_name(tmp_path, change, cause):
    save_series([*ct_slices(), *ct_slices([18], **change)], tmp_path)
    with pytest.raises(InputError, match=cause) as refusal:
        read_ct(tmp_path)
    assert "image008.dcm" in str(refusal.value)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Modality": "MR"}, r"no CT series was found, only 2 \(MR"),
        ({"RescaleType": "MGML"}, "not in Hounsfield units"),
        ({"RescaleIntercept": 0}, "offset by 1024"),
        ({"Rows": 60000, "Columns": 60000}, "limit is 2048"),
        ({"Rows": 20}, "do not match"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "sagittal reformat"),
    ],
)
def test_what_is_not_an_axial_ct_is_refused(tmp_path, attributes, cause):
    with pytest.raises(InputError, match=cause):
        read_ct(save_series(ct_slices(**attributes), tmp_path))


@given(st.one_of(st.integers(0, 900), st.integers(900, 1800)), st.booleans(), st.sampled_from(["last.dcm", "IM4"]))
def test_a_slice_cut_anywhere_is_refused(tmp_path_factory, length, compressed, name):
    *others, last = ct_slices([0, 3, 6])
    folder = tmp_path_factory.mktemp("cut")
    for number, data in enumerate(others):
        save(data, folder / name.replace("last", str(number)).replace("4", str(number)))
    save(last, folder / name)
    if compressed:
        last.compress(RLELossless)
        last.save_as(folder / name)
    (folder / name).write_bytes((folder / name).read_bytes()[: min(length, (folder / name).stat().st_size - 20)])
    with pytest.raises(InputError, match=f"^{name}: [^\n]*(empty|truncated|missing)[^\n]*$"):
        read_ct(folder)


def test_a_deflated_file_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_MAX_DEFLATED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more"):
        read_ct(save(ct_slices([0])[0], tmp_path / "a.dcm", DeflatedExplicitVRLittleEndian))


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no DICOM image"):
        read_ct(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"SeriesDescription": "AC CT 3.0 I30f iMAR"}, "(iMAR)"),
        ({"SeriesDescription": "Hip 140keV"}, "monoenergetic"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]}, "monoenergetic"),
        ({"ImageComments": "O-MAR"}, "(O-MAR)"),
        ({"SeriesDescription": "Body 2.0 SEMAR"}, "(SEMAR)"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MAR"]}, "(MAR)"),
        ({"ContrastBolusAgent": "Omnipaque"}, "contrast agent (Omnipaque)"),
        ({"SeriesDescription": "PRIMARY MARROW", "ContrastBolusAgent": "NONE"}, None),
        ({"SeriesDescription": "CTAC no MAR"}, None),
    ],
)
def test_the_headers_warnings(tmp_path, attributes, words):
    notes = read_ct(save_series(ct_slices([0], **attributes), tmp_path)).notes
    assert [words in note for note in notes] == ([True] if words else [])


def test_a_segmentation_of_many_frames_beside_the_ct_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_AXIS", 10)
    groups = [made.item() for _ in range(11)]
    attributes = {"Modality": "SEG", "SeriesInstanceUID": "1.2.3.8", "PerFrameFunctionalGroupsSequence": groups}
    made.save(made.ct_slices(**attributes)[0], tmp_path / "organs.dcm")
    assert read_ct(made.save_series(made.ct_slices(), tmp_path)).hu.values.shape == (48, 40, 8)
