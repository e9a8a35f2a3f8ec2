"""The package, installed outside the checkout. Its dependencies are borrowed from this environment, to save 9 GB."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
import requests
from hatchling.builders.wheel import WheelBuilder

from petac.imaging.files import read_volume
from tests.server.running import free_port, running

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel and a git URL of the files as they are now, committed or not."""
    repository = tmp_path_factory.mktemp("repository")
    for name in ("plugin", "apps", "sample-data", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=petac", "-c", "user.email=petac@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "A test"]):
        subprocess.run([*git, *arguments], cwd=repository, check=True)
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    return {"wheel": wheel, "git": f"git+{repository.as_uri()}"}


def install(installer, source, folder):
    venv.create(folder, symlinks=True)
    python, (packages,) = folder / "bin/python", folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    command = {
        "pip": ["pip", "--python", python, "install", "--ignore-installed"],
        "uv": ["uv", "pip", "install", "--python", python],
    }[installer]
    subprocess.run([sys.executable, "-m", *command, *OFFLINE, source], check=True)
    return python, packages


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installed_demo_has_its_weights_samples_and_add_ons(installer, source, sources, tmp_path):
    python, packages = install(installer, sources[source], tmp_path / "environment")
    script = "from petac.resources import resource; print(resource('plugin/slicer'))"
    slicer = Path(subprocess.check_output([python, "-c", script], cwd=tmp_path, text=True).strip())
    assert slicer.is_relative_to(packages.resolve())
    assert (slicer / "PetacResultsLib/logic.py").is_file()

    port = free_port()
    command = [python.with_name("petac"), "demo", "--port", str(port), "--site", tmp_path / "site"]
    with running(command, tmp_path / "run", port) as server:
        assert set(server.client().datastore()["objects"]) == {"head", "dental", "hip", "spine"}
        extension = requests.get(f"{server.url}/ohif/petac/panel/panel.js")
        assert extension.text == (ROOT / "plugin/ohif/panel/panel.js").read_text()
        path, facts = server.client().infer("sino2mumap", "head", {})
    assert facts["model_version"].startswith("sino2mumap-")
    _, soft_tissue, bone = np.bincount(read_volume(Path(path)).values.ravel())
    assert 0.1 < bone / soft_tissue < 0.4
