import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import ImplicitVRLittleEndian

from petac.errors import InputError
from petac.imaging.files import read_volume
from petac.imaging.orientation import reorient_like
from petac.pet.suv import read_suv
from tests.imaging import made

START, STAMP = "RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime"


def suv_of_1000(folder, private=(), **changes):
    data = made.image(np.full((4, 4), 1000, np.int16), (0, 0, 0), **made.pet_attributes(**changes))
    for tag, representation, value in private:
        data.add_new(tag, representation, value)
    return read_suv(made.save(data, folder / "pet.dcm", ImplicitVRLittleEndian)).values[0, 0, 0]


@given(st.integers(0, 1439), st.integers(-5, 300))
def test_the_dose_decays_from_any_time_of_day(tmp_path_factory, injected_minute, waited_minutes):
    injected, scanned = (
        "{:02}{:02}".format(*divmod(m % 1440, 60)) for m in (injected_minute, injected_minute + waited_minutes)
    )
    suv = suv_of_1000(
        tmp_path_factory.mktemp("pet"), drug={START: injected}, SeriesTime=scanned, AcquisitionTime=scanned
    )
    assert suv == pytest.approx(0.5 * 2 ** (waited_minutes / 60))


@pytest.mark.parametrize(
    ("changes", "suv"),
    [
        ({}, 1),
        ({"drug": {START: "233000"}, "SeriesTime": "003000", "AcquisitionTime": "003000"}, 1),
        ({"DecayCorrection": "ADMIN"}, 0.5),
        ({"DecayCorrection": "NONE", "ActualFrameDuration": 3_600_000}, 2 * np.log(2)),
        ({"drug": {"RadionuclideTotalDose": 140}, "PatientWeight": 70000}, 1),
        ({"drug": {START: None, STAMP: "19600101100000"}}, 1),  # an anonymiser moved only this date
        ({"drug": {START: "110000", STAMP: "20241230110000", "RadionuclideHalfLife": 3 * 86400}}, 1),
        ({"SeriesTime": "000000", "FrameReferenceTime": 1000, "ActualFrameDuration": 2000}, 1),  # an anonymiser's
        ({"AcquisitionTime": "112000"}, 1),  # a later bed position
        (
            {
                "SeriesTime": "1500",
                "AcquisitionTime": "1110",
                "FrameReferenceTime": 601000,
                "ActualFrameDuration": 2000,
            },
            1,
        ),
        ({"Manufacturer": "GE MEDICAL", "SeriesTime": "1500", "AcquisitionTime": "1110", "FrameReferenceTime": 6e5}, 1),
        ({"Manufacturer": "GE MEDICAL", "SeriesTime": "1500", "private": [(0x0009100D, "DT", "19591224110000")]}, 1),
        ({"Manufacturer": "SIEMENS", "SeriesTime": "1500", "private": [(0x00711022, "DT", "20250102110000")]}, 1),
        ({"Manufacturer": "SIEMENS", "SeriesTime": "1040", "private": [(0x00711022, "DT", "20250102110000")]}, 1),
        ({"Units": "CNTS", "private": [(0x70531000, "DS", "0.002")]}, 2),
        ({"Units": "CNTS", "private": [(0x70531000, "DS", "0"), (0x70531009, "DS", "3")]}, 3),
        ({"Units": "GML", "RescaleSlope": 0.001, "SUVType": "IBW", "PatientSex": "F", "PatientSize": 1.52}, 70 / 45.5),
        (
            {"Units": "GML", "RescaleSlope": 0.001, "SUVType": "LBMJANMA", "PatientSex": "M", "PatientSize": 2},
            10460 / 9270,
        ),
    ],
)
def test_conventions(tmp_path, changes, suv):
    assert suv_of_1000(tmp_path, **changes) == pytest.approx(suv, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"PatientWeight": None}, r"Patient's Weight \(0010, 1030\) is missing"),
        ({"PatientWeight": 0}, "Patient's Weight .* is 0"),
        ({"drug": {"RadionuclideTotalDose": None}}, "Radionuclide Total Dose .* is missing"),
        ({"drug": {"RadionuclideTotalDose": 140000}}, "neither in Bq nor in MBq"),
        ({"drug": {START: None}}, "Radiopharmaceutical Start Time .* is missing"),
        ({"drug": {STAMP: "19000101000000", "RadionuclideHalfLife": 6586}}, "different times of day"),
        ({"drug": {START: "120000"}}, "or after it"),
        ({"drug": {"RadionuclideHalfLife": 282000}}, "Start DateTime is missing"),
        ({"DecayCorrection": None}, "Decay Correction is missing"),
        ({"SeriesTime": "150000"}, "Actual Frame Duration .* is missing"),
        ({"Units": "CNTS"}, r"\(7053,1000\)"),
        ({"Units": "PROPCNTS"}, "PROPCNTS"),
        ({"Units": "GML", "SUVType": "LBM", "PatientSize": 1.7}, "Patient's Sex is missing"),
        ({"CorrectedImage": ["DECY"]}, "not corrected for attenuation"),
    ],
)
def test_a_refusal_names_what_is_missing(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        suv_of_1000(tmp_path, **changes)


@pytest.mark.shared
def test_all_reference_series(shared, tmp_path):
    with zipfile.ZipFile(shared / "data/petct/suv-dro.zip") as archive:
        archive.extractall(tmp_path)
    folders = sorted((tmp_path / "DRO").iterdir())
    assert len(folders) == 17
    mask = read_volume(folders[0] / "mask/DRO_mask.nii.gz")
    for folder in folders:
        suv = read_suv(folder / "PT")
        values = suv.values[reorient_like(mask, suv.affine).values > 0]
        expected = np.array([0.2, 1, 4])
        if folder.name == "DRO_2_3":  # its makers cut 5.28, 26.40 and 105.61 hundredths to whole numbers
            expected *= np.divide([5, 26, 105], [5.2804, 26.402, 105.608])
        assert np.percentile(values, [0, 50, 100]) == pytest.approx(expected, abs=0.002), folder.name


@pytest.mark.shared
def test_a_real_study_whose_uncorrected_series_claims_to_be_corrected(shared):
    study = shared / "data/petct/acrin-nsclc-042"
    assert read_suv(study).values.shape == (128, 128, 135)
    by_hand = 23098.9 * 91000 / (588802304 * 0.5 ** ((2 * 3600 + 38 * 60 + 47) / 6588))
    assert read_suv(study / "pet-ac/001.dcm").values.max() == pytest.approx(by_hand, rel=1e-4)
    with pytest.raises(InputError, match="not corrected for attenuation"):
        read_suv(study / "pet-nac")
