"""Cases from a real PACS, and results back to it. test_walks.py does the same through the browser."""

import gzip
from contextlib import ExitStack

import httpx
import numpy as np
import pydicom
import pytest
from monailabel.config import settings

from petac.imaging.ct import read_ct
from petac.server.errors import SourceError
from petac.server.site import Site
from petac.server.web.pacs import PacsSource
from tests.server.phantoms import ct, metal_mask, refusal, saved, write_dicom
from tests.server.running import running_server
from tests.server.web.orthanc import LOGIN_SETTINGS, URL, running_orthanc
from tests.server.web.poses import FLIPS, dciodvfy_errors, flipped, patient, voxels_of, voxels_of_seg

pytestmark = pytest.mark.browser

DOWN = (502, "the PACS cannot be reached: check that it is running")


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with running_orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        yield orthanc


@pytest.fixture(scope="module")
def api(orthanc, tmp_path_factory):
    """A server that started while the PACS was down."""
    with ExitStack() as stack:
        with orthanc.stopped():
            server = stack.enter_context(running_server(URL, tmp_path_factory.mktemp("server"), env=LOGIN_SETTINGS))
            api = stack.enter_context(httpx.Client(base_url=server.url, timeout=None, trust_env=False))
            assert refusal(api.get("/dicomweb/studies")) == DOWN
        yield api


@pytest.fixture
def source(orthanc, tmp_path, monkeypatch):
    for name, value in LOGIN_SETTINGS.items():
        monkeypatch.setattr(settings, name, value)
    return PacsSource(URL, Site(tmp_path / "site", URL))


@pytest.fixture
def add(orthanc, tmp_path):
    def add(seed, volume, **attributes):
        case_id = write_dicom(volume, tmp_path / seed, seed, **attributes)
        orthanc.load(tmp_path / seed)
        return case_id

    return add


def path_of(api, case_id):
    patient_id = api.get("/datastore/image/info", params={"image": case_id}).json()["PatientID"]
    study = api.get("/dicomweb/studies", params={"PatientID": patient_id}).json()[-1]
    return f"/viewer/cases/{study['0020000D']['Value'][0]}"


def packed(label):
    return {"content": gzip.compress(label.values.T.tobytes()), "headers": {"content-type": "application/octet-stream"}}


def run_and_send(api, path, label):
    result = api.post(f"{path}/run?model=nmar", **packed(label)).raise_for_status().json()
    return api.post(f"{path}/results/{result['id']}/send").json()


@pytest.mark.parametrize("pose", FLIPS)
def test_a_result_joins_its_study_once_and_is_no_new_case(orthanc, api, source, add, tmp_path, pose):
    case_id = add(pose, flipped(patient(), FLIPS[pose]), PatientPosition=pose)
    path, cases = path_of(api, case_id), set(source.cases())
    assert run_and_send(api, path, metal_mask()) == {"sent": 3}
    count = orthanc.instance_count()
    assert run_and_send(api, path, metal_mask()) == {"sent": 0}
    assert (orthanc.instance_count(), set(source.cases())) == (count, cases)

    ours, first = orthanc.ours(PatientID=f"patient-{pose}"), pydicom.dcmread(tmp_path / pose / f"{pose}0.dcm")
    assert sorted(ours) == ["petac corrected CT (nmar)", "petac label", "petac mu-map (nmar)"]
    assert {series[0].StudyInstanceUID for series in ours.values()} == {first.StudyInstanceUID}
    [seg] = ours["petac label"]
    assert voxels_of_seg(seg) == voxels_of(metal_mask())
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == case_id
    place = first.ImagePositionPatient
    [without_metal] = [image for image in ours["petac corrected CT (nmar)"] if image.ImagePositionPatient == place]
    assert np.array_equal(without_metal.pixel_array, first.pixel_array)


def test_an_empty_label_is_sent_as_an_empty_segmentation(orthanc, api, add):
    empty = metal_mask().with_values(0 * metal_mask().values)
    assert run_and_send(api, path_of(api, add("empty", ct())), empty) == {"sent": 3}
    [seg] = orthanc.ours(PatientID="patient-empty")["petac label"]
    assert (voxels_of_seg(seg), seg.SegmentSequence[0].SegmentLabel) == (set(), "metal")


def test_an_upload_named_like_a_real_patient_is_not_filed_under_them(orthanc, api, source, add, tmp_path):
    add("real", ct())
    file = saved(flipped(ct(1), (0,)), tmp_path / "ct.nii")
    api.put("/datastore/?image=patient-real", files={"file": (file.name, file.read_bytes())}).raise_for_status()
    cases = set(source.cases())
    assert run_and_send(api, path_of(api, "patient-real"), metal_mask(1)) == {"sent": 4}
    assert (orthanc.ours(PatientID="patient-real"), set(source.cases())) == ({}, cases)
    ours = orthanc.ours(PatientName="patient-real")
    assert voxels_of_seg(ours["petac label"][0]) == voxels_of(metal_mask(1))
    assert [dciodvfy_errors(series[0], tmp_path) for series in ours.values()] == [[]] * 4


def test_each_slices_own_slope_survives_dicomweb(orthanc, source, tmp_path):
    case_id = write_dicom(ct(), tmp_path / "slopes", "slopes")
    second = pydicom.dcmread(tmp_path / "slopes/slopes1.dcm")
    second.RescaleSlope, second.RescaleIntercept = 0.45, -550
    second.save_as(second.filename)
    orthanc.load(tmp_path / "slopes")
    [case] = [case for case in source.cases() if case.id == case_id]
    assert read_ct(source.fetch(case)).hu.values[31, 27, :2] == pytest.approx([30, 30 * 0.45 - 550])


def test_a_localizer_is_no_case(source, add):
    scout, axial = add("scout", ct(), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), add("axial", ct())
    assert {scout, axial} & {case.id for case in source.cases()} == {axial}


def test_a_wrong_password_is_named(source, monkeypatch):
    monkeypatch.setattr(settings, "MONAI_LABEL_DATASTORE_PASSWORD", "wrong")
    with pytest.raises(SourceError, match="the PACS refused the login"):
        source.cases()


def test_while_the_pacs_is_down_an_open_case_can_be_submitted_and_the_rest_says_why_not(orthanc, api, add):
    path, unopened = (path_of(api, add(seed, ct())) for seed in ("opened", "unopened"))
    api.get(path).raise_for_status()
    with orthanc.stopped():
        result = api.post(f"{path}/run?model=nmar", **packed(metal_mask())).json()
        assert api.put(f"{path}/label", **packed(metal_mask(3))).status_code == 200
        assert refusal(api.post(f"{path}/results/{result['id']}/send")) == DOWN
        assert refusal(api.get(unopened)) == DOWN
    assert api.get(f"{path}/label").content == metal_mask(3).values.T.tobytes()
    assert api.post(f"{path}/results/{result['id']}/send").json() == {"sent": 3}


@pytest.mark.parametrize("path", ["/proxy/dicom/studies", "/proxy/dicom/qido/studies", "/dicomweb/instances"])
def test_no_request_is_passed_through(api, path):
    assert api.get(path).status_code == 404
