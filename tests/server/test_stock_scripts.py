"""Requests that a script for MONAI Label's own server makes. Each works, or is refused with the reason."""

import hashlib
import json

import numpy as np
import pytest

from petac.learning.store import ModelStore
from petac.server.accounts import Accounts, Role
from petac.server.job import ACTIONS
from petac.server.job_queue import Job, JobQueue
from tests.server.phantoms import ct, is_implant, metal_mask, refusal


@pytest.fixture
def no_processes(service, monkeypatch):
    """A batch runs in this process, and other jobs are only noted."""

    def submit(queue, request, wait=False):
        is_batch = queue is service.queues["batch"]
        return Job(request, result=ACTIONS["batch"](service.datastore, **request) if is_batch else None)

    monkeypatch.setattr(JobQueue, "submit", submit)


def log_in(api, service, role):
    Accounts(service.site).add(role, "a long password", role)
    token = api.post("/auth/token", data={"username": role, "password": "a long password"}).json()["access_token"]
    api.headers["Authorization"] = f"Bearer {token}"


def test_a_logged_in_client_still_sends_the_length_of_its_last_upload(api):
    stale = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": str(2**30)}
    assert api.get("/info/", headers=stale).status_code == api.delete("/train/", headers=stale).status_code == 200


def test_empty_form_fields_count_as_none(api):
    fields = dict.fromkeys(("params", "file", "label"), (None, ""))
    assert is_implant(api.volume(api.post("/infer/nmar?image=one&output=image", files=fields)).values)


def test_a_batch_saves_the_models_own_labels_and_completes_no_case(api, no_processes):
    api.submit("two", metal_mask(5))
    for _ in range(2):
        assert api.post("/batch/infer/nmar").json()["result"]["done"] == 2
    for number, name in enumerate(("one", "two")):
        assert is_implant(api.volume(api.stored(name, tag="original")).values, number)
    [entry] = api.get("/petac/history?image=one&tag=original").json()
    assert entry["author"] == api.infer("nmar", "one", output="json").json()["model_version"]
    assert api.get("/datastore/").json()["completed"] == 1


def test_a_batch_takes_its_tag_size_and_images_from_the_body(api, no_processes):
    api.post("/batch/infer/nmar", json={"label_tag": "first", "max_batch_size": 1, "device": "cuda"})
    api.post("/batch/infer/nmar", json={"label_tag": "named", "images": ["two"]})
    objects = api.get("/datastore/?output=all").json()["objects"]
    assert {name: list(entry["labels"]) for name, entry in objects.items()} == {"one": ["first"], "two": ["named"]}
    assert api.post("/batch/infer/nmar?images=unlabeled", json={"label_tag": "first"}).json()["result"]["done"] == 1
    assert api.post("/batch/infer/nmar", json={"images": ["three"]}).status_code == 404


def test_infer_saves_its_label_when_an_annotator_asks(api, service):
    api.infer("nmar", "one")
    assert api.stored("one", tag="original").status_code == 404
    api.infer("nmar", "one", save_label=True)
    assert is_implant(api.volume(api.stored("one", tag="original")).values)
    log_in(api, service, Role.VIEWER)
    assert api.infer("nmar", "two", save_label=True).status_code == 403


@pytest.mark.parametrize(("tag", "cause"), [("final", "submit"), ("../out", "tag")])
def test_a_models_label_never_becomes_the_truth_unseen(api, no_processes, tag, cause):
    options = {"save_label": True, "label_tag": tag}
    for response in (api.infer("nmar", "one", **options), api.post("/batch/infer/nmar", json=options)):
        assert refusal(response)[0] == 422
        assert cause in refusal(response)[1]


def test_labels_numbered_against_their_order_are_refused_and_not_swapped(api):
    params = json.dumps({"label_info": [{"name": "metal", "idx": 3}, {"name": "bone", "idx": 1}]})
    response = api.put("/datastore/label?image=one", files={"label": api.form(metal_mask())}, data={"params": params})
    assert refusal(response)[0] == 422
    assert "order" in refusal(response)[1]


def test_epochs_are_hundredths_of_the_usual_time_and_shared_options_hold_for_all(api, no_processes):
    assert api.post("/train/dli_mar", json={"max_epochs": 5}).json()["request"]["minutes"] == 0.5
    started = api.post("/train/", json={"minutes": 2, "dli_mar": {"seed": 4}}).json()
    assert [entry["result"]["request"]["minutes"] for entry in started.values()] == [2, 2, 2]
    assert [entry["result"]["request"]["seed"] for entry in started.values()] == [0, 4, 0]
    assert api.post("/train/", json={"dli_mar": 3}).status_code == 422


def test_an_annotator_may_score(api, service, no_processes):
    log_in(api, service, Role.ANNOTATOR)
    assert api.post("/scoring/").json()["uncertainty"]["result"]["status"] == "RUNNING"
    assert api.post("/scoring/uncertainty").json()["status"] == "RUNNING"
    assert api.delete("/scoring/").status_code == 200
    assert api.delete("/batch/infer").status_code == api.get("/model/dli_mar").status_code == 403


def test_the_weights_that_serve_can_be_downloaded(api, service, promote):
    store = ModelStore(service.site.root)
    version, info = promote(store), api.get("/model/info/dli_mar").json()
    assert api.get("/model/dli_mar").content == store.path("dli_mar").read_bytes()
    assert (info["version"], info["checksum"]) == (version, store.card("dli_mar").sha256)


def test_a_checksum_is_checked(api):
    digest = hashlib.sha256(api.get("/datastore/image?image=one").content).hexdigest()
    asked = [("one", digest), ("one", f"SHA256:{digest}"), ("two", digest), ("one", f"CRC:{digest}")]
    answers = [api.head("/datastore/image", params={"image": name, "check_sum": text}) for name, text in asked]
    assert [answer.status_code for answer in answers] == [200, 200, 404, 400]


def test_a_sessions_image_can_be_fetched(api):
    session = api.put("/session/", files={"files": api.form(ct(6), "local.nrrd")}).json()["session_id"]
    assert np.array_equal(api.volume(api.get(f"/session/{session}?image=true")).values, ct(6).values)


def test_image_info_that_would_not_be_kept_is_refused(api):
    status, cause = refusal(api.put("/datastore/image/info?image=one", data={"info": '{"ward": "4b"}'}))
    assert status == 422
    assert "ward" in cause


@pytest.mark.parametrize(
    ("method", "path", "cause"),
    [
        ("GET", "/datastore/dataset", "one by one"),
        ("PUT", "/datastore/label/info?label=one&tag=final", "never changed"),
        ("PUT", "/datastore/updatelabelinfo?label=one&tag=final", "never changed"),
        ("POST", "/infer/wsi/nmar?image=one", "whole-slide"),
        ("GET", "/logs/", "on the server"),
        ("GET", "/proxy/dicom/studies", "/dicomweb"),
        ("POST", "/reload", "no restart"),
        ("POST", "/scoring/dice", "uncertainty"),
        ("GET", "/model/nmar", "choose from"),
    ],
)
def test_what_petac_does_not_offer_says_why(api, method, path, cause):
    status, message = refusal(api.request(method, path))
    assert status == 404
    assert cause in message
