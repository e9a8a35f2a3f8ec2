import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from petac.cli.main import app
from petac.resources import resource
from petac.server.site import Site


def test_help_lists_every_command_without_importing_numpy():
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "petac", "--help"], capture_output=True, text=True)
    commands = [line.split()[0] for line in run.stdout.partition("Commands:")[2].splitlines() if line[2:3].strip()]
    assert " ".join(commands) == "mar mumap recon impact demo serve user simulate train import models evaluate"
    assert " numpy" not in run.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train other --out out", "no trainable model named 'other'"),
        ("train dli_mar", "--out"),
        ("train dli_mar --out out --steps 1 --minutes 1", "not both"),
        ("train dli_mar --site . --out out", "--site takes only"),
        ("train dli_mar --site . --examples 200", "--site takes only"),
        ("mar ct.nii --out out --site .", "not a site folder"),
        ("recon scan.hs --out out --site absent", "not a site folder"),
        ("recon scan.hs --out out --mu ct --model dli_mar", "--model"),
        ("evaluate mar --scans 1 --method li --site .", "not a site folder"),
        ("train dli_mar --site .", "not a site folder"),
        ("models list --site .", "not a site folder"),
        ("models compare dli_mar absent.safetensors", "missing or damaged"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(words, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, words.split())
    assert result.exit_code == 2
    assert [cause in line for line in result.output.splitlines()] == [True]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("words", ["simulate --out file/out", "train dli_mar --out file/out", "mar loop --out out"])
def test_a_path_that_cannot_be_used_is_one_line(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("loop").symlink_to("loop")
    result = CliRunner().invoke(app, words.split())
    assert result.exit_code == 2
    assert [bool(re.search("file/out|loop", line)) for line in result.stderr.splitlines()] == [True]


def test_a_pacs_that_is_down_is_one_line(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        Site(tmp_path, f"http://127.0.0.1:{silent.getsockname()[1]}/dicom-web")
        result = CliRunner().invoke(app, ["train", "dli_mar", "--site", str(tmp_path)])
    assert result.exit_code == 2
    assert ["PACS" in line for line in result.stderr.splitlines()] == [True]


def test_a_device_that_is_not_there_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PETAC_DEVICE", "cpu")
    ct = resource("sample-data") / "hip.nii.gz"
    result = CliRunner().invoke(app, ["--device", "cuda:99", "mar", str(ct), "--out", str(tmp_path)])
    assert result.exit_code == 2
    assert "no device 'cuda:99'" in result.output
