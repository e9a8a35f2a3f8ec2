import numpy as np
import pytest
from pydicom import Dataset
from requests_toolbelt.multipart.decoder import MultipartDecoder

from tests.server.phantoms import ct, refusal, saved, write_dicom


@pytest.fixture
def studies(tmp_path):
    folder = tmp_path / "studies"
    write_dicom(ct(1), folder / "a", "a", PatientName="Doe^Jane", StudyDate="20250301", SeriesDescription="Hip [1]")
    write_dicom(
        ct(2), folder / "b", "b", PatientName="Müller^Jo", StudyDate="20250420", SpecificCharacterSet="ISO_IR 100"
    )
    saved(ct(3), folder / f"{'long' * 20}.nii.gz")
    return folder


def search(api, **query):
    return [Dataset.from_json(study) for study in api.get("/dicomweb/studies", params=query).json()]


def study_of(api, patient_id):
    [study] = search(api, PatientID=patient_id)
    return study.StudyInstanceUID


def frame_path(header):
    series = f"/dicomweb/studies/{header.StudyInstanceUID}/series/{header.SeriesInstanceUID}"
    return f"{series}/instances/{header.SOPInstanceUID}/frames/1"


@pytest.mark.filterwarnings("ignore:.*exceeds the maximum")
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, ["patient-b", "patient-a", "long" * 20]),
        ({"00100020": "*patient-a*"}, ["patient-a"]),
        ({"PatientID": "patient"}, []),
        ({"PatientName": "*doe, j*"}, ["patient-a"]),
        ({"PatientName": "*MÜLLER*"}, ["patient-b"]),
        ({"StudyDescription": "*[1]*"}, ["patient-a"]),
        ({"StudyDate": "20250401-20251231"}, ["patient-b"]),
        ({"StudyDate": "-20250401"}, ["patient-a"]),
        ({"ModalitiesInStudy": "PT,MR"}, []),
        ({"limit": 1, "offset": 1, "includefield": "00081030"}, ["patient-a"]),
    ],
    ids=str,
)
def test_a_search_keeps_its_filters(api, query, expected):
    assert [study.PatientID for study in search(api, **query)] == expected


def test_a_filter_that_is_not_understood_is_refused_and_not_dropped(api):
    answer = api.get("/dicomweb/studies?PatientBirthDate=19500101")
    assert refusal(answer) == (400, "studies cannot be searched by 'PatientBirthDate'")


def test_a_study_holds_its_own_patients_pixels(api):
    for patient_id, number in [("patient-a", 1), ("patient-b", 2)]:
        headers = list(
            map(Dataset.from_json, api.get(f"/dicomweb/studies/{study_of(api, patient_id)}/metadata").json())
        )
        assert {header.PatientID for header in headers} == {patient_id}
        frames = [MultipartDecoder.from_response(api.get(frame_path(header))).parts[0].content for header in headers]
        assert b"".join(frames) == ct(number).values.T.astype(np.dtype("<i2")).tobytes()


def test_one_patients_series_is_not_served_under_anothers_study(api):
    own, other = study_of(api, "patient-a"), study_of(api, "patient-b")
    made = api.post(f"/viewer/cases/{own}/run?model=nmar").json()
    for series in (f"{own}.1", made["views"][0]["series"]):
        assert api.get(f"/dicomweb/studies/{own}/series/{series}/metadata").status_code == 200
        assert api.get(f"/dicomweb/studies/{other}/series/{series}/metadata").status_code == 404


def test_what_does_not_exist_is_not_found(api):
    study = study_of(api, "patient-a")
    frames = [f"{study}/series/{study}.1/instances/{study}.1.{number}/frames/1" for number in (0, 6, "x")]
    for path in ["1.2.3/metadata", f"{study}/series/2.25.1.9/metadata", *frames]:
        assert api.get(f"/dicomweb/studies/{path}").status_code == 404
