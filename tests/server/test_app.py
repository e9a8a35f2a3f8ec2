"""The stock command, driven by the client that Slicer's module uses."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests

from petac.imaging.files import read_volume
from petac.learning.store import ModelStore
from petac.resources import resource
from tests.server.phantoms import ct, is_implant, saved, write_dicom
from tests.server.running import running_server

AS_SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}

# Loaded into the server and its jobs. It notes, and blocks, every look-up of a name and every connection.
NETWORK_WATCH = """
import sys
from pathlib import Path

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        if not any(own in str(arguments[event in ("socket.connect", "socket.sendto")]) for own in ("127.0.0.1", "/")):
            with Path(__file__).with_name("network.txt").open("a") as notes:
                print(event, arguments, file=notes)
            raise OSError("blocked")

Path(__file__).with_name("network.txt").touch()
sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    for number in range(8):
        saved(ct(number), folder / "studies" / f"Smith-{number}.nii.gz")
    write_dicom(ct(), folder / "studies" / "Smith-dicom", PatientName="Smith^John", PatientID="Smith-4711")
    (folder / "watch").mkdir()
    (folder / "watch" / "sitecustomize.py").write_text(NETWORK_WATCH)
    # A library may hold back its telemetry when it sees that it runs in a test.
    watched = {"PYTHONPATH": str(folder / "watch"), "PYTEST_CURRENT_TEST": None, "CI": None}
    with running_server(folder / "studies", folder, env=watched, options=["--access_log"]) as server:
        yield server


def infer(client, model, case, **params):
    path, summary = client.infer(model, case, params or dict(AS_SLICER))
    return read_volume(Path(path)), summary


def test_info_is_what_the_viewers_need(server):
    info = server.client().info()
    assert info["labels"] == ["soft_tissue", "bone", "metal"]
    assert {name: (model["type"], model["labels"]) for name, model in info["models"].items()} == {
        "sino2mumap": ("segmentation", ["soft_tissue", "bone"]),
        **dict.fromkeys(("nmar", "dli_mar", "dlp_mar"), ("segmentation", ["metal"])),
    }
    assert set(info["trainers"]) == {"sino2mumap", "dli_mar", "dlp_mar"}
    assert "config" not in info
    assert info["datastore"]["total"] >= 9
    assert not server.client().auth_enabled()


@pytest.mark.parametrize("model", ["nmar", "dli_mar", "dlp_mar"])
def test_an_uploaded_ct_is_corrected(server, model):
    client, source = server.client(), resource("sample-data") / "hip.nii.gz"
    assert client.upload_image(str(source), "Smith-hip")["image"] == "Smith-hip"
    (label, summary), original = infer(client, model, "Smith-hip"), read_volume(source)
    metal = label.values == 1
    assert summary["label_names"] == {"metal": 1}
    assert label.same_grid(original)
    assert np.median(original.values[metal]) > 2500

    corrected, _ = infer(client, model, "Smith-hip", result="ct")
    assert np.median(corrected.values[metal]) > 2500
    assert np.abs(corrected.values.astype(float) - original.values)[~metal].mean() > 2


def test_an_uploaded_sinogram_gets_tissue_classes_and_a_mu_map(server):
    client = server.client()
    assert client.upload_image(str(resource("sample-data") / "head.zip"), "Smith-head")["kind"] == "sinogram"
    label, summary = infer(client, "sino2mumap", "Smith-head")
    mu, _ = infer(client, "sino2mumap", "Smith-head", result="mu")
    assert summary["label_names"] == {"soft_tissue": 1, "bone": 2}
    assert summary["model_version"] == ModelStore().card("sino2mumap").version
    air, soft, bone = (np.median(mu.values[label.values == value]) for value in range(3))
    assert air < 0.005
    assert soft == pytest.approx(0.097, abs=0.006)
    assert bone > 0.115


def test_eight_clients_at_once_each_get_their_own_case(server):
    with ThreadPoolExecutor(8) as pool:
        labels = list(pool.map(lambda n: infer(server.client(f"client{n}"), "nmar", f"Smith-{n}")[0], range(8)))
    assert all(is_implant(label.values, number) for number, label in enumerate(labels))


def test_next_sample_submit_and_a_short_training_run_yield_a_model(server, tmp_path):
    client, names = server.client(), [{"name": name} for name in ("soft_tissue", "bone", "metal")]
    given = [client.next_sample("random", {"kind": "ct"})["id"] for _ in range(3)]
    assert len(set(given)) == 3
    for case in given:
        label, _ = infer(client, "nmar", case)
        sent = saved(label.with_values(label.values * 3), tmp_path / "label.nii.gz")
        client.save_label(case, str(sent), params={"label_info": names})
        assert np.array_equal(read_volume(Path(client.download_label(case, "final"))).values, label.values)
    assert client.info()["datastore"]["completed"] == 3

    assert client.train_start("dli_mar", {"steps": 2})["status"] == "RUNNING"
    assert is_implant(infer(client, "nmar", "Smith-dicom")[0].values)
    deadline = time.monotonic() + 900
    while client.train_status(check_if_running=True) and time.monotonic() < deadline:
        time.sleep(1)
    job, (first, stats) = client.train_status(), next(iter(client.info()["train_stats"].items()))
    assert job["status"] == "DONE", job
    assert (first, stats["state"], stats["step"], stats["reason"]) == ("dli_mar", "finished", 2, job["details"][-1])
    store = ModelStore(server.site)
    assert store.card("dli_mar", stats["version"]).sha256 != ModelStore().card("dli_mar").sha256
    assert store.card("dli_mar").version in infer(client, "dli_mar", "Smith-0")[1]["model_version"]


def test_the_stock_command_is_guarded(server):
    def status(method, path, **options):
        return requests.request(method, server.url + path, **options).status_code

    for headers in ({"X-Forwarded-For": "192.0.2.7"}, {"Host": "other.example"}, {"Origin": "http://other.example"}):
        assert status("GET", "/info/", headers=headers) == 403
    path = server.folder / "studies" / "Smith-0.nii.gz"
    assert status("POST", "/infer/nmar", params={"image": str(path)}) == 400
    assert status("POST", "/infer/nmar?image=Smith-0", data={"params": json.dumps({"image": str(path)})}) == 422
    assert status("PUT", "/datastore/?image=../out", files={"file": (path.name, path.read_bytes())}) == 400
    assert status("PUT", "/model/dli_mar", files={"file": b"weights"}) == 403
    assert status("POST", "/train/", data=bytes(2**20 + 1)) == 413
    assert status("GET", "/logs/") == status("GET", "/proxy/dicom/studies") == status("POST", "/reload") == 404
    assert status("GET", "/info/") == 200


def test_logs_name_no_patient(server):
    client = server.client()
    infer(client, "nmar", "Smith-dicom")
    requests.put(f"{server.url}/datastore/label?image=Smith-dicom", files={"label": ("Smith.nii.gz", b"junk")})
    requests.get(f"{server.url}/session/Smith")
    logs = server.log.read_text() + (server.folder / "app" / "logs" / "app.log").read_text()
    assert "ran on case" in logs
    assert "PUT /datastore" in logs
    assert "Smith" not in logs


def test_the_server_has_contacted_nobody(server):
    infer(server.client(), "nmar", "Smith-1")
    assert (server.folder / "watch" / "network.txt").read_text() == ""
