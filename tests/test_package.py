import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from petac.jobs.tasks import TRAINABLE, load_task
from petac.learning.store import ModelStore

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_the_weights_sample_data_app_and_add_ons(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        sizes = {file.filename: file.file_size for file in archive.infolist()}
    assert {f"petac/weights/{name}.safetensors" for name in TRAINABLE} <= sizes.keys()
    assert sum(size for name, size in sizes.items() if name.startswith("petac/weights/")) <= 25e6
    assert not [name for name in sizes if "petac-site" in name or "/logs/" in name or "__pycache__" in name]
    wanted = {"sample-data": "*.nii.gz", "apps/petac": "main.py", "plugin/ohif": "*.js", "plugin/slicer": "*.py"}
    script = "import sys, petac.resources as r; print(*map(r.resource, sys.argv[1:]), sep='\\n')"
    found = subprocess.check_output([sys.executable, "-c", script, *wanted], cwd=tmp_path, text=True).splitlines()
    for folder, (name, pattern) in zip(map(Path, found), wanted.items(), strict=True):
        assert folder.is_relative_to(tmp_path)
        names = [sorted(path.name for path in place.rglob(pattern)) for place in (folder, ROOT / name)]
        assert names[0], name
        assert set(names[0]) <= set(names[1])


@pytest.mark.parametrize("name", TRAINABLE)
def test_the_packaged_weights_load_and_say_where_they_came_from(name):
    card = ModelStore().load(load_task(name)).card
    assert card.credits
    assert card.figures
    assert all(f"petac train {name} " in command and " /" not in command for command in card.commands)


def test_projectors_simulators_and_networks_import_without_monailabel_or_simpleitk():
    script = """
import sys
sys.modules.update(monailabel=None, SimpleITK=None)
import petac.jobs.train, petac.tomo.differentiable
from petac.jobs.tasks import TRAINABLE, load_task
print(*(load_task(name).name for name in TRAINABLE))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == list(TRAINABLE)
