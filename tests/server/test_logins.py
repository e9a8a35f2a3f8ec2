import json
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from monailabel.config import settings

from petac.errors import InputError
from petac.server import accounts, logins
from petac.server.accounts import Accounts, Role
from tests.server.phantoms import Api, metal_mask, refusal

PASSWORD = "corréct horse"


@pytest.fixture
def users(service, monkeypatch):
    """One user for each role, named after it. The hash is made cheap here; the guard's test uses the real one."""
    monkeypatch.setattr(accounts, "_scrypt", lambda password, salt: f"{salt}{password.encode().hex()}")
    users = Accounts(service.site)
    for role in Role:
        users.add(role, PASSWORD, role)
    return users


def log_in(api, name, password=PASSWORD):
    response = api.post("/auth/token", data={"username": name, "password": password})
    if response.status_code == 200:
        api.headers["Authorization"] = "{token_type} {access_token}".format(**response.json())
    return response.status_code


def allowed(api):
    responses = api.get("/info/"), api.submit("one", metal_mask()), api.delete("/train/")
    return [response.status_code for response in responses]


def test_every_route_but_the_login_itself_needs_a_user(api, users):
    assert api.get("/auth/").json() == {"enabled": True}
    paths = {**api.app.openapi()["paths"], "/ohif/": ["get"], "/dicomweb/studies": ["get"], "/openapi.json": ["get"]}
    statuses = {path: {api.request(method, path).status_code for method in methods} for path, methods in paths.items()}
    assert len(statuses) > 20
    assert [path for path, status in statuses.items() if status != {401}] == ["/auth/"]


@pytest.mark.parametrize(
    ("name", "statuses"), [("viewer", [200, 403, 403]), ("annotator", [200, 200, 403]), ("admin", [200, 200, 200])]
)
def test_roles(api, users, name, statuses):
    assert log_in(api, name) == 200
    assert allowed(api) == statuses


def test_the_author_is_who_logged_in(api, users):
    log_in(api, "annotator")
    files, data = {"label": api.form(metal_mask())}, {"params": '{"client_id": "somebody else"}'}
    assert api.put("/datastore/label?image=one", files=files, data=data).json()["author"] == "annotator"


def test_the_browser_is_sent_to_log_in_and_back(api, users):
    page = api.get("/ohif/viewer?study=1", headers={"Accept": "text/html"}).headers["location"]
    assert 'type="password"' in api.get(page).text
    wrong = api.post(page, data={"username": '"><b>', "password": "wrong"})
    assert wrong.status_code == 401
    assert "<b>" not in wrong.text

    right = api.post(page, data={"username": "viewer", "password": PASSWORD})
    assert right.headers["location"] == "/ohif/viewer?study=1"
    assert {"httponly", "samesite=strict"} <= set(right.headers["set-cookie"].lower().split("; "))
    assert api.get("/auth/token/valid").json()["username"] == "viewer"
    api.post("/logout")
    assert api.get("/info/").status_code == 401


@pytest.mark.parametrize("target", ["//other.example", "/\\other.example", "http://other.example", "/\t/other.example"])
def test_logging_in_never_leads_to_another_site(api, users, target):
    response = api.post("/login", params={"next": target}, data={"username": "viewer", "password": PASSWORD})
    assert response.headers["location"] == "/"


def test_a_token_ends_with_its_password_its_user_or_its_time(api, users, monkeypatch):
    log_in(api, "viewer")
    users.add("viewer", "another password", Role.VIEWER)
    assert api.get("/info/").status_code == 401
    log_in(api, "annotator")
    users.remove("annotator")
    assert api.get("/info/").status_code == 401
    monkeypatch.setattr(logins, "SESSION_S", -5)
    assert log_in(api, "admin") == 200
    assert api.get("/info/").status_code == 401


def test_a_token_signed_by_another_key_is_refused(api, users):
    log_in(api, "admin")
    claims = jwt.decode(api.headers["Authorization"].split()[1], options={"verify_signature": False})
    for token in (jwt.encode(claims, "k" * 64), jwt.encode(claims, None, "none"), "junk"):
        assert api.get("/info/", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_an_address_that_keeps_guessing_is_locked_out(api, users, service, tmp_path):
    assert [log_in(api, "admin", "wrong") for _ in range(10)] == [401] * 10
    assert log_in(api, "admin") == 429
    assert log_in(Api(service, tmp_path, "127.0.0.2"), "admin") == 200


def test_slicer_downloads_only_its_own_next_sample_without_a_token_and_only_once(api, users, service, tmp_path):
    log_in(api, "annotator")
    given = api.post("/activelearning/random").json()["id"]
    [other] = {"one", "two"} - {given}
    same_machine, other_machine = (Api(service, tmp_path, address) for address in ("127.0.0.1", "127.0.0.2"))
    attempts = [(other_machine, given), (same_machine, other), (same_machine, given), (same_machine, given)]
    assert [client.get(f"/datastore/image?image={name}").status_code for client, name in attempts] == [
        401,
        401,
        200,
        401,
    ]


def test_passwords_are_long_and_not_stored(service):
    with pytest.raises(InputError, match="at least 10"):
        Accounts(service.site).add("kim", "short", Role.ADMIN)
    Accounts(service.site).add("kim", "a long password", Role.ADMIN)
    assert "a long password" not in (service.site.root / "users.json").read_text()


def test_a_damaged_list_of_users_lets_nobody_in(api, users, service):
    (service.site.root / "users.json").write_text('{"admin": ')
    assert refusal(api.get("/info/")) == (400, "the site's users.json is damaged: restore it from a backup")


class Realm(BaseHTTPRequestHandler):
    """The three addresses of a Keycloak realm that MONAI Label uses. A user's name lists their roles."""

    def do_GET(self):
        pem = self.server.key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        public_key = "".join(pem.decode().splitlines()[1:-1])
        self.answer(200, {"public_key": public_key, "token_endpoint": f"{settings.MONAI_LABEL_AUTH_REALM_URI}/token"})

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if (form["password"], form["client_id"]) != ([PASSWORD], ["monailabel-app"]):
            return self.answer(401, {"error": "invalid_grant"})
        self.answer(200, {"access_token": realm_token(self.server.key, form["username"][0]), "token_type": "Bearer"})

    def answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


def realm_token(key, name, lifetime_s=300):
    roles = {"roles": [f"monailabel-{role}" for role in name.split("+")]}
    claims = {"preferred_username": name, "aud": "account", "exp": time.time() + lifetime_s, "realm_access": roles}
    return jwt.encode(claims, key, "RS256")


@pytest.fixture
def realm(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Realm) as server:
        server.key = rsa.generate_private_key(65537, 2048)
        monkeypatch.setattr(settings, "MONAI_LABEL_AUTH_ENABLE", True)
        address = f"http://127.0.0.1:{server.server_port}/realms/{tmp_path.name}"
        monkeypatch.setattr(settings, "MONAI_LABEL_AUTH_REALM_URI", address)
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("stranger", [403, 403, 403]),
        ("user", [200, 403, 403]),
        ("user+annotator", [200, 200, 403]),
        ("user+admin", [200, 403, 200]),
    ],
)
def test_keycloak_roles_hold_by_password_and_by_its_own_token(api, realm, name, statuses):
    assert log_in(api, name, "wrong") == 401
    assert log_in(api, name) == 200
    assert allowed(api) == statuses
    api.headers["Authorization"] = f"Bearer {realm_token(realm.key, name)}"
    assert allowed(api) == statuses


def test_keycloak_tokens_that_are_old_or_not_its_own_are_refused(api, realm):
    for token in (realm_token(realm.key, "user", -5), realm_token(rsa.generate_private_key(65537, 2048), "user")):
        assert api.get("/info/", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_keycloak_being_down_is_said(api, realm, monkeypatch):
    monkeypatch.setattr(Realm, "do_GET", lambda handler: None)
    response = api.post("/auth/token", data={"username": "user", "password": PASSWORD})
    assert refusal(response) == (502, "Keycloak cannot be reached, so nobody can log in")
