import json
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from petac.errors import InputError, ModelError
from petac.jobs.train import Training, fill_cache, train
from petac.learning.learner import Learner
from petac.learning.processes import Processes
from petac.learning.schedule import Recipe, learning_rate
from petac.learning.task import Preset
from petac.learning.weights import read_model
from tests.learning.toy import ToyTask, example


@pytest.fixture
def training(tmp_path):
    return Training("toy", tmp_path / "cache", examples=8, held_out=2, steps=30)


def test_it_learns_and_records_its_curves(training, tmp_path, toy_task):
    card = train(replace(training, steps=100), tmp_path / "run")
    network = read_model(tmp_path / "run/toy.safetensors", toy_task).network
    assert network(torch.tensor([1.0, 0.0]).reshape(1, 2, 1, 1)).item() == pytest.approx(2, abs=0.05)
    progress = json.loads((tmp_path / "run/progress.json").read_text())
    assert (progress["state"], progress["step"], progress["version"]) == ("finished", 100, card.version)
    curve = EventAccumulator(str(tmp_path / "run")).Reload().Scalars("held_out_error")
    assert [point.step for point in curve] == list(range(10, 101, 10))
    assert curve[-1].value == pytest.approx(card.figures["held_out_error"])


def test_the_seed_decides_the_weights(training, tmp_path):
    first, again, other = (train(replace(training, seed=s), tmp_path / n) for s, n in ((0, "a"), (0, "b"), (1, "c")))
    assert first.sha256 == again.sha256 != other.sha256


@pytest.mark.parametrize("step", [0, 1, 14, 29])
def test_an_interrupted_run_ends_as_an_unbroken_one(training, tmp_path, monkeypatch, step):
    whole, take_step, taken = train(training, tmp_path / "whole"), Learner.step, []

    def interrupt_once(self, number, *rest):
        taken.append(number)
        if taken.count(step) == 1 and number == step:
            raise KeyboardInterrupt
        return take_step(self, number, *rest)

    monkeypatch.setattr(Learner, "step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train(training, tmp_path / "broken")
    assert train(training, tmp_path / "broken").sha256 == whole.sha256
    assert len(taken) <= 30 + 3


def test_a_budget_in_minutes_counts_cpu_time(training, tmp_path, monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr("petac.learning.loop.time.process_time", lambda: 3.0 * next(clock))
    card = train(replace(training, steps=None, minutes=1), tmp_path / "run")
    assert (card.steps, card.cpu_minutes) == (20, 1.0)


def test_several_workers_simulate_the_same_scans_as_one(training, tmp_path):
    def scans(workers):
        fill_cache(replace(training, cache=tmp_path / str(workers), workers=workers))
        return [path.read_bytes() for path in sorted(tmp_path.glob(f"{workers}/*/*.npy"))]

    assert scans(2) == scans(1)
    assert len(scans(2)) == training.examples + training.held_out


def test_the_card_keeps_the_lineage_and_credits_but_no_paths(training, tmp_path):
    (tmp_path / "anatomy").mkdir()
    (tmp_path / "manifest.csv").write_text("file,dataset,licence\nanatomy/a.nii,Heads,MIT\nother/b.nii,Unused,MIT\n")
    first = train(replace(training, anatomy=tmp_path / "anatomy"), tmp_path / "a")
    later = replace(training, cache=tmp_path / "phantoms", start_from=str(tmp_path / "a/toy.safetensors"))
    second = train(later, tmp_path / "b")
    assert (second.parent, second.credits) == (first.version, ["Heads (MIT)"])
    assert "--anatomy anatomy" in second.commands[0]
    assert second.commands[1].endswith("--from toy.safetensors")
    assert str(tmp_path) not in (tmp_path / "b/toy.json").read_text()
    with pytest.raises(InputError, match="other weights"):
        train(later, tmp_path / "a")


def test_a_cache_keeps_to_one_anatomy_and_one_simulator(training, tmp_path):
    fill_cache(training)
    with pytest.raises(InputError, match="from procedural phantoms"):
        fill_cache(replace(training, anatomy=tmp_path))
    origin = training.cache / "origin.json"
    origin.write_text(origin.read_text().replace('"toy"', '"pet"'))
    with pytest.raises(InputError, match="holds PET scans"):
        fill_cache(training)


def test_a_step_that_is_not_finite_changes_nothing(toy_task):
    network = nn.Sequential(nn.Conv2d(2, 1, 1), nn.BatchNorm2d(1))
    gains, recipe = iter([2, math.nan]), Recipe(toy_task.presets["default"])
    learner = Learner(toy_task, network, lambda rng, count: [example(rng, next(gains))], recipe, Processes())
    assert learner.step(0, 0.1) > 0
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    assert learner.step(1, 0.1) is None
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("steps", [3, 300])
def test_a_loss_that_is_never_finite_gives_no_weights(training, tmp_path, monkeypatch, steps):
    loss = ToyTask.loss
    monkeypatch.setattr(ToyTask, "loss", lambda *arguments: loss(*arguments) + math.nan)
    with pytest.raises(ModelError, match="not finite"):
        train(replace(training, steps=steps), tmp_path / "run")
    assert not (tmp_path / "run/toy.safetensors").exists()


@given(st.sampled_from(["cosine", "linear"]), st.floats(0.03, 1), st.floats(0.03, 1))
def test_the_rate_falls_after_its_warm_up(schedule, early, late):
    preset = Preset({}, 10, 1, 0.1, schedule=schedule, final_learning_rate=0.01)
    early, late = sorted((early, late))
    assert 0.1 >= learning_rate(preset, early, []) >= learning_rate(preset, late, []) >= 0.01
    assert (learning_rate(preset, 0, []), learning_rate(preset, 1, [])) == (0, 0.01)


def test_a_plateau_halves_the_rate():
    preset = Preset({}, 10, 1, 0.1, schedule="plateau")
    rates = [learning_rate(preset, 0.5, errors) for errors in ([3, 2, 1], [1, 2], [1, 2, 2], [1, 2, 2, 2, 2])]
    assert rates == [0.1, 0.1, 0.05, 0.025]
