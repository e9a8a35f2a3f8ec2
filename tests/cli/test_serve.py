import os
import socket
import sys

import numpy as np
import pytest
import requests
from cryptography import x509
from typer.testing import CliRunner

from petac.cli import serve
from petac.cli.main import app
from petac.imaging.volume import Volume
from petac.resources import resource
from petac.server.accounts import Accounts, Role
from petac.server.site import open_site
from petac.server.tls import self_signed
from tests.server.phantoms import ct, saved
from tests.server.running import free_port, running, slicer_client

PASSWORD = "a long password"


def petac(*arguments, typed=None):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], input=typed)


@pytest.fixture
def launched(monkeypatch):
    """The command that would have become the server. Nothing listens."""
    command = []
    monkeypatch.setattr(os, "execv", lambda program, arguments: command.extend(arguments))
    monkeypatch.setattr(serve, "_check_port", lambda host, port: None)
    return command


def test_the_demo_serves_the_samples_and_writes_only_in_the_users_data_folder(tmp_path):
    def shipped():
        return {path for name in ("sample-data", "apps/petac") for path in resource(name).rglob("*")}

    before, port = shipped(), free_port()
    command = [sys.executable, "-m", "petac", "demo", "--port", str(port)]
    with running(command, tmp_path / "run", port, {"XDG_DATA_HOME": str(tmp_path / "data")}) as server:
        assert set(server.client().datastore()["objects"]) == {"head", "dental", "hip", "spine"}
        assert "<title>" in requests.get(server.url).text
    assert (tmp_path / "data" / "petac" / "demo" / "site.json").exists()
    assert shipped() == before


def test_slicer_and_the_browser_log_in_over_tls(tmp_path):
    studies, port = saved(ct(), tmp_path / "my studies" / "one.nii.gz").parent, free_port()
    assert petac("user", "kim", "--studies", studies, typed=f"{PASSWORD}\n" * 2).exit_code == 0
    cert, key = self_signed(open_site(str(studies)), ["127.0.0.1"])
    command = [sys.executable, "-m", "petac", "serve", "--studies", studies, "--port", str(port)]
    with running([*command, "--cert", cert, "--key", key], tmp_path / "run", port, scheme="https") as server:
        assert server.client().auth_enabled()
        with pytest.raises(slicer_client().MONAILabelClientException, match="401"):
            server.client().info()
        with pytest.raises(slicer_client().MONAILabelClientException, match="wrong name or password"):
            server.client().auth_token("kim", "a wrong password")
        token = server.client().auth_token("kim", PASSWORD)
        assert server.client(token=token).auth_valid_token()
        assert server.client(token=token).next_sample("random", {})["id"] == "one"
        assert server.client(token=token).infer("dli_mar", "one", {})[1]["model_version"].startswith("dli_mar-")

        script, large = server.client(token=token), Volume(np.tile(ct().values, (1, 1, 40)), ct().affine)
        script.upload_image(str(saved(large, tmp_path / "large.nii")), "large")
        assert script.info()["datastore"]["total"] == 2  # with the upload's headers, which the client keeps

        browser = requests.Session()
        page = browser.get(f"{server.url}/info/", headers={"Accept": "text/html"}, verify=cert)
        info = browser.post(page.url, {"username": "kim", "password": PASSWORD}, verify=cert)
        assert info.json()["datastore"]["total"] == 2


def test_by_default_only_loopback_is_bound(tmp_path, launched):
    assert petac("serve", "--studies", tmp_path).exit_code == 0
    assert "--host=127.0.0.1" in launched
    assert f"--app={tmp_path / 'petac-site' / 'app'}" in launched


def test_the_size_of_the_cache_reaches_the_app(tmp_path, launched):
    assert petac("serve", "--studies", tmp_path, "--cache-gb", 2.5).exit_code == 0
    assert "--conf cache_gb 2.5" in " ".join(launched)


def test_naming_a_host_is_the_one_step_to_passwords_and_tls(tmp_path, launched):
    result = petac("serve", "--studies", tmp_path, "--host", "pet.example", typed="kim\n" + f"{PASSWORD}\n" * 2)
    assert "https://pet.example:8000" in result.output
    accounts = Accounts(open_site(str(tmp_path)))
    assert Role.ADMIN in accounts.find("kim", accounts.verify("kim", PASSWORD)).roles
    [path] = (tmp_path / "petac-site").rglob("certificate.pem")
    assert f"--ssl_certfile={path}" in launched
    names = x509.load_pem_x509_certificate(path.read_bytes()).extensions[0].value
    assert "pet.example" in names.get_values_for_type(x509.DNSName)


def test_no_other_machine_is_served_if_no_user_is_given(tmp_path, launched):
    assert petac("serve", "--studies", tmp_path, "--host", "pet.example").exit_code != 0
    assert launched == []


def test_a_missing_folder_and_a_port_in_use_get_one_line(tmp_path):
    missing = petac("serve", "--studies", tmp_path / "typo", "--port", free_port())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        busy = petac("serve", "--studies", tmp_path, "--port", listener.getsockname()[1])
    assert (missing.exit_code, busy.exit_code) == (2, 2)
    assert "neither a folder nor" in missing.output
    assert "already in use" in busy.output
    assert list(tmp_path.iterdir()) == []
