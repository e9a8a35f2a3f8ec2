import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn

from petac.devices import default_device
from petac.errors import InputError, ModelError
from petac.learning.card import Card, read_card, write_card
from petac.learning.store import ModelStore
from petac.learning.weights import write_model


@pytest.fixture
def weights(toy_weights, tmp_path):
    for name in ("toy.safetensors", "toy.json"):
        shutil.copy(toy_weights / name, tmp_path)
    return tmp_path / "toy.safetensors"


def kept(store, task, folder):
    write_model(folder / "new.safetensors", task.build({"width": 4}), Card("toy", {"width": 4}))
    return store.keep(folder / "new.safetensors").version


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(b""), "checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x07"), "checksum"),
        (lambda path: path.with_suffix(".json").unlink(), "card"),
        (lambda path: path.with_suffix(".json").write_text('{"task": "to'), "card"),
        (lambda path: write_card(path, replace(read_card(path), task="other")), "for other"),
        (lambda path: write_card(path, replace(read_card(path), architecture={"width": 5})), "architecture"),
    ],
)
def test_damaged_weights_are_an_error_even_once_cached(weights, toy_task, damage, message):
    assert ModelStore().load(toy_task, str(weights)) is ModelStore().load(toy_task, str(weights))
    damage(weights)
    with pytest.raises(ModelError, match=message):
        ModelStore().load(toy_task, str(weights))


def test_weights_that_are_not_finite_are_an_error(weights, toy_task):
    network = toy_task.build({"width": 4})
    nn.init.constant_(network[0].weight, torch.nan)
    write_model(weights, network, read_card(weights))
    with pytest.raises(ModelError, match="not finite"):
        ModelStore().load(toy_task, str(weights))


@pytest.mark.parametrize(("value", "dtype"), [(0.3, torch.float16), (1e5, torch.float32), (1e-7, torch.float32)])
def test_kernels_are_halved_only_within_the_range_of_float16(tmp_path, value, dtype):
    network = nn.Conv2d(2, 2, 3).to(memory_format=torch.channels_last)
    nn.init.constant_(network.weight, value)
    write_model(tmp_path / "a.safetensors", network, Card("toy", {}))
    stored = safetensors.torch.load_file(tmp_path / "a.safetensors")
    assert (stored["weight"].dtype, stored["bias"].dtype) == (dtype, torch.float32)
    torch.testing.assert_close(stored["weight"].float(), network.weight.detach(), rtol=1e-3, atol=0)


def test_another_store_follows_promotions_and_roll_backs(site, toy_task, tmp_path):
    server, trainer = ModelStore(site), ModelStore(site)
    history = [server.load(toy_task).version]
    for _ in range(2):
        version = kept(trainer, toy_task, tmp_path)
        assert server.load(toy_task).version == history[-1]
        trainer.promote("toy", version, over=history[-1])
        assert server.load(toy_task).version == version
        history.append(version)
    for version in history[-2::-1]:
        assert trainer.roll_back("toy").version == server.load(toy_task).version == version
    assert [card.version for card in server.versions("toy").values()] == history
    with pytest.raises(InputError, match="nothing to roll back"):
        trainer.roll_back("toy")


def test_a_damaged_or_outdated_candidate_is_not_promoted(site, toy_task, tmp_path):
    store = ModelStore(site)
    served, version = store.card("toy").version, kept(store, toy_task, tmp_path)
    with pytest.raises(ModelError, match="no longer serves"):
        store.promote("toy", version, over="toy-00000000")
    store.path("toy", version).write_bytes(b"junk")
    with pytest.raises(ModelError, match="damaged"):
        store.promote("toy", version, over=served)
    assert store.load(toy_task).version == served


def test_an_unknown_name_or_device_lists_the_choices(site, monkeypatch):
    with pytest.raises(InputError, match="choose from toy"):
        ModelStore(site).path("toy", "../other")
    monkeypatch.setenv("PETAC_DEVICE", "cuda:99")
    with pytest.raises(InputError, match="choose from cpu"):
        default_device()


@pytest.mark.parametrize(("damaged", "serves"), [([2], 1), ([1, 2], 0)])
def test_a_roll_back_passes_over_damaged_versions(site, toy_task, tmp_path, damaged, serves):
    store = ModelStore(site)
    history = [store.card("toy").version]
    for _ in range(3):
        history.append(kept(store, toy_task, tmp_path))
        store.promote("toy", history[-1], over=history[-2])
    for number in damaged:
        store.path("toy", history[number]).write_bytes(b"junk")
    assert store.roll_back("toy").version == store.load(toy_task).version == history[serves]
