"""Each refusal, in process: the addresses and names here are only words in a request, and nothing is sent to them."""

import json
import logging

import pytest
from monailabel.config import settings

from petac.server.accounts import Accounts, Role
from tests.server.phantoms import Api, ct, metal_mask, refusal, saved

REMOTE = "192.0.2.7"


def test_with_no_login_only_this_machine_is_served(service, tmp_path):
    for address, status in (("127.0.0.1", 200), ("::1", 200), ("::ffff:127.0.0.1", 200), (REMOTE, 403)):
        api = Api(service, tmp_path, address)
        assert [api.get(path).status_code for path in ("/info/", "/auth/", "/ohif/")] == [status] * 3
    assert "petac user" in api.get("/info/").json()["detail"]


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Real-IP"])
def test_a_proxy_on_this_machine_does_not_make_its_clients_local(api, header):
    assert api.get("/info/", headers={header: REMOTE}).status_code == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("localhost:8000", "127.0.0.1", "[::1]:8000", "0.0.0.0:8000")],
        *[(host, 403) for host in ("other.example", "localhost.other.example", "pet.example", "[", "")],
    ],
)
def test_foreign_hosts_are_refused(api, host, status):
    assert api.get("/info/", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_foreign_origins_are_refused(api, headers, status):
    response = api.get("/info/", headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_a_form_on_another_site_cannot_start_training(api):
    assert api.post("/train/", headers={"Origin": "http://other.example"}).status_code == 403
    assert api.get("/train/").status_code == 404


def test_only_an_origin_that_the_site_lists_is_allowed(service, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "MONAI_LABEL_CORS_ORIGINS", ["http://viewer.example/"])
    api = Api(service, tmp_path)
    listed = api.get("/info/", headers={"Origin": "http://viewer.example"})
    assert (listed.status_code, listed.headers["access-control-allow-origin"]) == (200, "http://viewer.example")
    assert api.get("/info/", headers={"Origin": "http://other.example"}).status_code == 403


def test_with_a_login_other_machines_need_tls_a_known_name_and_a_password(service, tmp_path):
    Accounts(service.site).add("kim", "a long password", Role.VIEWER)
    assert refusal(Api(service, tmp_path, REMOTE, "http://pet.example").get("/auth/")) == (
        403,
        "other machines are served over HTTPS only",
    )
    api = Api(service, tmp_path, REMOTE, "https://pet.example")
    assert api.get("/auth/", headers={"Host": "other.example"}).status_code == 403
    assert api.get("/info/").status_code == 401
    login = api.post("/login", data={"username": "kim", "password": "a long password"})
    assert "Secure" in login.headers["set-cookie"]
    assert api.get("/info/").status_code == 200


def test_a_path_on_the_server_is_not_an_image(api, studies, tmp_path):
    private = saved(ct(), tmp_path / "private.nii.gz")
    for path in (str(private), str(studies / "one.nii.gz"), "../private.nii.gz", f"file://{private}"):
        for response in (api.infer("nmar", path), api.get("/datastore/image", params={"image": path})):
            assert refusal(response) == (400, "a case's id cannot be a path on the server, or hold '..'")
    for key in ("image", "label", "result_file_path"):
        status, cause = refusal(api.post("/infer/nmar?image=one", data={"params": json.dumps({key: str(private)})}))
        assert status == 422
        assert "path on the server" in cause
    assert api.post("/train/dli_mar", json={"bundle_path": str(tmp_path)}).status_code == 422


def test_an_uploaded_header_cannot_name_a_file_on_the_server(api, tmp_path):
    (tmp_path / "private.raw").write_bytes(ct().values.tobytes("F"))
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 64 56 5\nspacings: 3 3 4\nendian: little\nencoding: raw\n"
    header += f"data file: {tmp_path / 'private.raw'}\n\n"
    for name in ("ct.nrrd", "ct.nhdr"):
        assert api.put("/datastore/?image=new", files={"file": (name, header)}).status_code == 400
        assert api.put("/session/", files={"files": (name, header)}).status_code == 400


@pytest.mark.parametrize("name", ["..", "../out", "a/../../out", "..\\out", "/out", "a\nb"])
def test_dots_in_an_id_or_a_tag_are_refused(api, tmp_path, name):
    assert api.upload(name, ct()).status_code == 400
    assert api.submit(name, metal_mask()).status_code == 400
    assert api.submit("one", metal_mask(), tag=name).status_code == 400
    assert api.get("/petac/report", params={"image": "one", "result_id": name}).status_code == 404
    assert not list(tmp_path.rglob("out*"))


def test_weights_cannot_be_uploaded_and_the_other_unsafe_stock_routes_are_gone(api, service):
    assert api.put("/model/dli_mar", files={"file": ("model.pt", b"weights")}).status_code == 403
    assert not (service.site.root / "models").exists()
    assert {api.get(path).status_code for path in ("/logs/", "/proxy/dicom/studies", "/docs")} == {404}
    assert api.post("/reload").status_code == 404


def test_oversized_bodies_are_refused_whether_or_not_they_state_their_size(api):
    large = api.put("/datastore/?image=new", files={"file": ("ct.nii", bytes(2**21))})
    assert refusal(large) == (413, "the request is over the limit of 2 MB")
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="ct.nii"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert api.put("/datastore/?image=new", content=iter([part, bytes(2**21)]), headers=headers).status_code == 413
    assert api.post("/auth/token", files={"file": ("name", bytes(2**20))}).status_code == 413
    assert api.post("/activelearning/random", json={"padding": "x" * 2**20}).status_code == 413


@pytest.mark.parametrize("params", ["{", "[]", '{"label_info": 3}', '{"result": "everything"}'])
def test_malformed_params_are_the_clients_fault(api, params):
    assert api.post("/infer/nmar?image=one", data={"params": params}).status_code == 422


def test_pages_may_load_nothing_from_other_hosts(api):
    for path in ("/login", "/ohif/"):
        sources = api.get(path).headers["content-security-policy"]
        assert "default-src 'self'" in sources
        assert "http" not in sources
        assert "*" not in sources


def test_an_unexpected_error_is_logged_without_its_text(api, service, monkeypatch, caplog):
    def fail(case):
        raise KeyError(case.id)

    api.upload("Smith^John", ct())
    monkeypatch.setattr(service.datastore, "image_path", fail)
    with caplog.at_level(logging.ERROR):
        assert api.get("/datastore/image?image=Smith^John").status_code == 500
    assert "KeyError" in caplog.text
    assert "in fail" in caplog.text
    assert "Smith" not in caplog.text
