"""Sites hold models that they trained from earlier packaged ones, so those architectures and cards must still open."""

import hashlib
import json

import pytest

from petac.jobs.tasks import load_task
from petac.learning.card import read_card

UNET = {"backbone": "unet", "inputs": "all"}
STREAKS = UNET | {"streaks": True, "extra_blocks": [0, 1, 1]}
PAPER = {"kind": "paper", "widths": [16, 32, 48, 64, 96], "skips": "fbp", "source": "sinogram"}


@pytest.mark.parametrize(
    ("task", "architecture", "checksum"),
    [
        ("dli_mar", UNET | {"widths": [48, 64, 96, 160], "deep_blocks": 2}, "e22b51eeefad"),
        ("dli_mar", STREAKS | {"widths": [48, 64, 96, 160], "deep_blocks": 2}, "e4a2428df166"),
        ("dli_mar", STREAKS | {"widths": [48, 64, 96, 160], "deep_blocks": 2, "grain": 48}, "df9cf198af21"),
        ("dlp_mar", UNET | {"widths": [32, 48, 64, 96], "deep_blocks": 1}, "7a65d621bf2c"),
        ("sino2mumap", {"kind": "image", "widths": [32, 64, 96], "blocks": [1, 2, 3]}, "4e60c523ce8b"),
        ("sino2mumap", PAPER, "819a3386aeae"),
    ],
)
def test_the_names_and_shapes_of_weights_are_those_in_released_files(task, architecture, checksum):
    weights = load_task(task).build(architecture).state_dict()
    shapes = sorted((name, tuple(weight.shape)) for name, weight in weights.items())
    assert hashlib.sha256(repr(shapes).encode()).hexdigest().startswith(checksum)


def test_a_card_of_the_first_release_opens(tmp_path):
    lists = {"data": [], "credits": [], "commands": []}
    origin = {
        "sha256": "e56fe5a09ef9",
        "created": "2027-01-02",
        "parent": None,
        "seed": 0,
        "steps": 9,
        "cpu_minutes": 2,
    }
    stored = {"task": "dli_mar", "architecture": UNET, "figures": {}, "verdict": None} | origin | lists
    (tmp_path / "model.json").write_text(json.dumps(stored))
    card = read_card(tmp_path / "model.safetensors")
    assert (card.version, card.cpu_minutes, card.gpu_minutes) == ("dli_mar-e56fe5a0", 2, 0)
