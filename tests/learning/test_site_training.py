import errno
import math
import multiprocessing
import shutil
import signal
from dataclasses import replace
from itertools import count

import pytest
import torch
from typer.testing import CliRunner

from petac.cli.main import app
from petac.errors import InputError
from petac.imaging.files import write_volume
from petac.jobs.site_training import train_at_site
from petac.jobs.train import Training, train
from petac.learning.learner import Learner
from petac.learning.progress import read_progress
from petac.learning.store import ModelStore
from tests.learning.toy import ToyTask, site_cases, train_until_killed


def served(site):
    """The version that serves, and its answers to each channel."""
    model = ModelStore(site).load(ToyTask())
    return model.version, model.network(torch.eye(2).reshape(2, 2, 1, 1)).flatten().tolist()


def test_a_better_model_is_promoted_and_can_be_rolled_back(site):
    before = served(site)
    outcome = train_at_site("toy", site, site_cases(6), steps=120)
    assert outcome.promoted
    assert "not judged on rescanned anatomy" in outcome.reason
    assert served(site) == (outcome.version, pytest.approx([2, -3], abs=0.05))
    card, progress = ModelStore(site).card("toy"), read_progress(site, "toy")
    assert (card.parent, card.figures["held_out_patients"]) == (before[0], 2)
    assert "4 of the site's patients" in card.data[-1]
    assert (progress["state"], progress["step"], progress["promoted"]) == ("finished", 120, True)
    assert [path.name for path in site.glob("training/toy/runs/*/*")] == ["events.out.tfevents.petac"]

    def models(*words):
        return CliRunner().invoke(app, ["models", *words, "--site", str(site)], env={"COLUMNS": "400"}).output

    assert [line.split()[0] for line in models("list").splitlines() if " yes " in line and "toy" in line] == [
        card.version
    ]
    assert f"{card.figures['site_error_after']:.4g}" in models("compare", "toy")
    assert models("rollback", "toy") == f"{before[0]} serves again.\n"
    assert served(site) == before


def test_held_out_patients_are_never_trained_on(site, monkeypatch):
    seen, loss, error = {"loss": set(), "error": set()}, ToyTask.loss, ToyTask.error

    def note(use, examples):
        seen[use] |= {round(float(e["truth"][0, 0, 0] / e["image"][:, 0, 0].sum())) for e in examples}

    monkeypatch.setattr(ToyTask, "loss", lambda *a: (note("loss", a[2]), loss(*a))[1])
    monkeypatch.setattr(ToyTask, "error", lambda *a: (note("error", [a[2]]), error(*a))[1])
    # A patient's two cases are told by their gain; simulated scans have a gain of 2.
    cases = [replace(case, patient=str(gain)) for gain in range(10, 20) for case in site_cases(2, gain)]
    train_at_site("toy", site, cases[:6], steps=20)
    train_at_site("toy", site, cases[::-1], steps=60)
    assert seen["loss"] & seen["error"] == {2}
    assert (len(seen["loss"]), len(seen["error"])) == (1 + 7, 1 + 3)


@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        (site_cases(6, gain=-2, channel=0), "wrong labels"),
        (site_cases(1), "No patient is held out"),
    ],
)
def test_wrong_or_too_few_labels_give_a_model_that_does_not_serve(site, cases, reason):
    before = served(site)
    outcome = train_at_site("toy", site, cases, steps=40)
    assert not outcome.promoted
    assert reason in outcome.reason
    assert reason in ModelStore(site).card("toy", outcome.version).verdict
    assert served(site) == before


@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        ([], "nothing to learn from"),
        ([replace(case, label=None) for case in site_cases(3)], "nothing to learn from"),
        (site_cases(2, channel=7), "Cases left out: 2. The first: The label does not fit"),
        (site_cases(3, gain=math.nan), "not finite"),
    ],
)
def test_nothing_to_learn_or_a_nan_loss_does_no_harm(site, cases, reason):
    before = served(site)
    outcome = train_at_site("toy", site, cases, steps=40)
    assert (outcome.promoted, outcome.version) == (False, None)
    assert reason in outcome.reason == read_progress(site, "toy")["reason"]
    assert served(site) == before
    assert len(ModelStore(site).versions("toy")) == 1


def test_weights_damaged_on_their_way_to_the_store_do_not_serve(site, monkeypatch):
    before, keep = served(site), ModelStore.keep

    def keep_badly(store, weights):
        card = keep(store, weights)
        store.path("toy", card.version).write_bytes(weights.read_bytes()[:100])
        return card

    monkeypatch.setattr(ModelStore, "keep", keep_badly)
    assert "is damaged" in train_at_site("toy", site, site_cases(6), steps=120).reason
    assert served(site) == before


def test_inference_goes_on_during_training_and_a_second_trainer_is_refused(site, monkeypatch):
    before, step, answers = served(site), Learner.step, []
    monkeypatch.setattr("petac.jobs.site_training._LOCK_SECONDS", 0)

    def step_and_infer(*arguments):
        answers.append((served(site), read_progress(site, "toy")["state"]))
        with pytest.raises(InputError, match="already being trained"):
            train_at_site("toy", site, [], steps=1)
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", step_and_infer)
    assert train_at_site("toy", site, site_cases(6), steps=120).promoted
    assert answers == [(before, "training")] * 120


def killed_at(writes, site, weights):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["petac.jobs.site_training", "torch._dynamo"])
    trainer = context.Process(target=train_until_killed, args=(writes, site, weights))
    trainer.start()
    trainer.join()
    assert trainer.exitcode in (0, -signal.SIGKILL)
    return trainer.exitcode != 0


@pytest.mark.parametrize("stride", [29, pytest.param(1, marks=pytest.mark.slow)])
def test_a_kill_at_any_step_leaves_the_old_model_or_the_whole_new_one(site, toy_weights, tmp_path, stride):
    before = served(site)
    whole = train_at_site("toy", tmp_path / "whole", site_cases(2), steps=120)
    assert whole.promoted
    promoted_when_killed = []
    for writes in count(2, stride):
        shutil.rmtree(site)
        if not killed_at(writes, site, toy_weights):
            break
        promoted_when_killed.append(served(site) != before)
        assert read_progress(site, "toy")["state"] == "stopped"
        if not promoted_when_killed[-1]:
            assert train_at_site("toy", site, site_cases(2), steps=120) == whole
        assert served(site) == served(tmp_path / "whole")
    assert len(promoted_when_killed) > 80 // stride
    assert not any(promoted_when_killed[:-1])


def test_a_renamed_patient_that_was_trained_on_is_not_judged_on(site):
    cases = [replace(case, key=case.patient) for case in site_cases(2)]
    assert train_at_site("toy", site, cases, steps=8).figures["held_out_patients"] == 1
    swapped = [replace(case, patient=other.patient) for case, other in zip(cases, cases[::-1], strict=True)]
    assert "No patient is held out" in train_at_site("toy", site, swapped, steps=8).reason


def test_labels_that_all_fall_on_the_training_side_promote_nothing(site, monkeypatch):
    learn, cases = ToyTask.learn_from, site_cases(2)
    monkeypatch.setattr(ToyTask, "learn_from", lambda task, case, rng: learn(task, cases[0], rng))  # as from a CT
    unlabelled = [replace(case, label=None) for case in cases]
    train_at_site("toy", site, unlabelled, steps=8)
    halves = [cases[0], unlabelled[1]], [unlabelled[0], cases[1]]
    outcomes = [train_at_site("toy", site, half, steps=8) for half in halves]
    refused = [outcome.promoted for outcome in outcomes if "No held-out patient has a label" in outcome.reason]
    assert refused == [False]


def test_labels_are_read_from_their_files_and_a_case_that_fails_is_left_out(site, tmp_path, caplog):
    [case] = site_cases(1)
    write_volume(case.label, tmp_path / "label.nrrd")
    cases = [replace(case, patient=name, label=None, label_file=tmp_path / "label.nrrd") for name in "abcdef"]
    too_short = replace(case, label=case.label.with_values(case.label.values[..., :1]))
    outcome = train_at_site("toy", site, [too_short, *cases], steps=120)
    assert served(site) == (outcome.version, pytest.approx([2, -3], abs=0.05))
    assert "Cases left out: 1. The first: it failed with ValueError" in outcome.reason
    assert ("in learn_from" in caplog.text, "not enough values" in caplog.text) == (True, False)


def test_a_full_disk_is_not_taken_for_a_bad_case(site, monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr("petac.learning.site_examples.write_example", write)
    with pytest.raises(OSError, match="full"):
        train_at_site("toy", site, site_cases(2), steps=8)


def test_a_sites_model_goes_on_learning_after_a_release_with_another_architecture(site, tmp_path, monkeypatch):
    assert train_at_site("toy", site, site_cases(6), steps=120).promoted
    # The new release is wider, and so much better on the fixed scans that no child of the old one could match it.
    error = ToyTask.error
    monkeypatch.setattr(ToyTask, "error", lambda task, net, example: error(task, net, example) / net[0].out_channels)
    monkeypatch.setattr(
        ToyTask,
        "presets",
        {name: replace(preset, architecture={"width": 8}) for name, preset in ToyTask.presets.items()},
    )
    train(Training("toy", tmp_path / "cache", examples=16, steps=100), tmp_path / "release")
    monkeypatch.setenv("PETAC_WEIGHTS", str(tmp_path / "release"))
    assert train_at_site("toy", site, site_cases(6, gain=-5), steps=120).promoted
    assert served(site)[1] == pytest.approx([2, -5], abs=0.1)
    assert ModelStore(site).card("toy").architecture == {"width": 4}
