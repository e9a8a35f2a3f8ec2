"""Training on a site's own cases, and promoting the result only if it is better."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from torch import nn

from petac.errors import InputError, ModelError
from petac.jobs.site_skills import skills_of
from petac.jobs.tasks import load_task
from petac.learning.cache import Cache, Examples
from petac.learning.card import Card, write_card
from petac.learning.gate import Verdict, judge
from petac.learning.loop import Run
from petac.learning.processes import Processes, run_in_processes
from petac.learning.progress import Progress, read_progress, training_folder, training_lock
from petac.learning.rehearsal import Rehearsing, for_rehearsal
from petac.learning.schedule import Recipe
from petac.learning.site_examples import SiteExamples, gather
from petac.learning.store import ModelStore
from petac.learning.task import Example, SiteCase, Split, Task
from petac.learning.weights import read_model

DEFAULT_MINUTES = 10.0
_SITE_SHARE = 0.6
"""The rest of each batch is for rehearsal."""
_SCANS_A_MINUTE = 30
_FIXED_SCANS = 16
_MOST_SCANS = 400
_LOCK_SECONDS = 2
"""Readers of the progress take the lock for an instant."""


@dataclass(frozen=True)
class Outcome:
    promoted: bool
    reason: str
    version: str | None = None
    """Of the new model, which is kept whether it serves or not. None if no model was made."""
    figures: dict[str, Any] = field(default_factory=dict)


def train_at_site(
    name: str,
    site: Path,
    cases: Sequence[SiteCase],
    *,
    minutes: float = DEFAULT_MINUTES,
    steps: int | None = None,
    seed: int = 0,
    processes: int = 1,
) -> Outcome:
    """Train on from the model that serves, for `steps` or else for `minutes`: of CPU, or by the clock on a GPU.

    The same call after a kill goes on from the last checkpoint. Until the very end, nothing that serves is touched.
    """
    if not (minutes > 0 and processes > 0 and seed >= 0 and (steps is None or steps > 0)):
        raise InputError("The minutes, steps and processes must be positive, and the seed not negative.")
    task = load_task(name)
    recipe = site_recipe(task, minutes, steps, seed)
    try:
        lock = training_lock(site, name).acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise InputError(f"{name} is already being trained at this site.") from None
    with lock:
        Progress().write(training_folder(site, name))
        try:
            outcome, state = _train(task, recipe, site, cases, processes), "finished"
        except ModelError as error:
            outcome, state = Outcome(False, f"{error} The model that serves is unchanged."), "failed"
        except Exception as error:
            _note(site, name, state="failed", reason=f"Training stopped with {type(error).__name__}.")
            raise
        _tidy(training_folder(site, name))
        _note(site, name, state=state, **vars(outcome))
        return outcome


def site_recipe(task: Task, minutes: float, steps: int | None, seed: int) -> Recipe:
    default = task.presets["default"]
    preset = task.presets.get("site", replace(default, learning_rate=default.learning_rate / 5, schedule="cosine"))
    return Recipe(replace(preset, steps=steps or preset.steps), seed, None if steps else minutes)


@dataclass(frozen=True)
class Lessons:
    """What a site's run learns from."""

    parent: Path
    teacher: Path
    own: Examples
    rehearsal: Examples
    watched: Examples

    def teach(self, run: Run, processes: Processes) -> None:
        task, network = run.task, read_model(self.parent, run.task).network
        if answers := skills_of(task).answers:
            task = Rehearsing(task, answers, ModelStore().load(task, str(self.teacher)).network)
        replace(run, task=task, processes=processes).train(network, self._draw, self.watched)

    def _draw(self, rng: np.random.Generator, count: int) -> list[Example]:
        from_site = int(_SITE_SHARE * count + rng.random())
        return [*self.own.draw(rng, from_site), *map(for_rehearsal, self.rehearsal.draw(rng, count - from_site))]


def _train(task: Task, recipe: Recipe, site: Path, cases: Sequence[SiteCase], processes: int) -> Outcome:
    store, folder = ModelStore(site), training_folder(site, task.name)
    served = store.card(task.name)
    run_folder = folder / "runs" / _fingerprint(served.version, recipe, cases)
    _tidy(folder, but=run_folder)
    # Preparing should cost a fraction of the training, however short that is.
    wanted = _SCANS_A_MINUTE * recipe.minutes if recipe.minutes else recipe.preset.steps // 4
    scans = int(np.clip(wanted, 2, _MOST_SCANS))
    own = gather(task, cases, run_folder / "examples", store.folder(task.name) / "split.json", scans, recipe.seed)
    left_out = f" Cases left out: {len(own.refusals)}. The first: {own.refusals[0]}" if own.refusals else ""
    if not own.training:
        return Outcome(False, f"{task.name} has nothing to learn from: no case gave a training example.{left_out}")

    origin, procedural = _origin(store, served), _simulated(task, folder, "train", 2 + scans // 5)
    rehearsal = Examples([*own.rehearsal.paths, *procedural.paths])
    watched = Examples([patient.paths[0] for patient in own.held_out[:4]])
    lessons = Lessons(store.path(task.name, served.version), origin, own.training, rehearsal, watched)
    progress = Progress(start_ts=read_progress(site, task.name)["start_ts"])
    report = partial(Progress.write, run=folder)
    run = Run(task, recipe, _card(served, own, recipe, len(rehearsal)), run_folder, progress=progress, report=report)
    run_in_processes(partial(lessons.teach, run), processes)

    _note(site, task.name, state="judging")
    new = store.load(task, store.keep(run.weights).version)
    current, eldest = store.load(task, served.version), store.load(task, str(origin))
    verdict = _judge(task, new.network, current.network, eldest.network, own, folder)
    reason = f"{new.version} {'now serves' if verdict.passed else 'does not serve'}. {verdict.reason}"
    if new.version != served.version:
        write_card(
            store.path(task.name, new.version), replace(new.card, figures=verdict.figures, verdict=verdict.reason)
        )
    if verdict.passed:
        store.promote(task.name, new.version, over=served.version)
    return Outcome(verdict.passed, reason + left_out, new.version, verdict.figures)


def _judge(
    task: Task, new: nn.Module, current: nn.Module, origin: nn.Module, own: SiteExamples, folder: Path
) -> Verdict:
    if own.held_out and own.labels_unjudged:
        return Verdict(False, "No held-out patient has a label to judge it on: label more patients' cases.")
    fixed = _simulated(task, folder, "test", _FIXED_SCANS if own.held_out else 0)
    simulated, rescanned = (
        [for_rehearsal(example) for example in islice(some, _FIXED_SCANS)] for some in (fixed, own.held_out_rehearsal)
    )
    verdict = judge(task, new, current, origin, own.held_out, simulated, rescanned, skills_of(task).mask_errors)
    if verdict.passed and not own.held_out_rehearsal:
        return replace(
            verdict, reason=f"{verdict.reason} It was not judged on rescanned anatomy: no held-out case gave any."
        )
    return verdict


def _origin(store: ModelStore, served: Card) -> Path:
    """The eldest of its ancestors at hand: the packaged model, unless a later release has replaced that."""
    kept = {card.version: (path, card) for path, card in store.versions(served.task).items()}
    while served.parent in kept:
        served = kept.pop(served.parent)[1]
    return store.path(served.task, served.version)


def _simulated(task: Task, folder: Path, split: Split, count: int) -> Examples:
    """Procedural scans, kept until a new release brings another simulator."""
    root = folder / "simulated" / ModelStore().card(task.name).version
    for stale in set(root.parent.glob("*")) - {root}:
        shutil.rmtree(stale)
    cache = Cache(root, split)
    return Examples([cache.simulate(task, None, 0, number) for number in range(count)])


def _card(parent: Card, own: SiteExamples, recipe: Recipe, scans: int) -> Card:
    budget = f"--minutes {recipe.minutes:g}" if recipe.minutes else f"--steps {recipe.preset.steps}"
    command = f"petac train {parent.task} --site SITE {budget} --seed {recipe.seed}"
    data = f"{len(own.training)} examples from {own.training_patients} of the site's patients, and {scans} rehearsed"
    return replace(parent.child(), data=[*parent.data, data], commands=[*parent.commands, command])


def _fingerprint(parent: str, recipe: Recipe, cases: Sequence[SiteCase]) -> str:
    """A killed run goes on only if it would be the same run."""
    digest = hashlib.sha256(repr((parent, recipe)).encode())
    for case in cases:
        digest.update(ascii((case.patient, case.source, case.paired_ct, case.label_file)).encode())
        if case.label is not None:
            digest.update(np.ascontiguousarray(case.label.values).data)
    return digest.hexdigest()[:12]


def _tidy(folder: Path, but: Path | None = None) -> None:
    """Leave only the curves of earlier runs: their examples are large, and are copies of patients' scans."""
    for run in set(folder.glob("runs/*")) - {but}:
        shutil.rmtree(run / "examples", ignore_errors=True)
        for path in set(run.iterdir()) - set(run.glob("events.*")):
            path.unlink()


def _note(site: Path, name: str, **fields: Any) -> None:
    Progress(**read_progress(site, name) | fields).write(training_folder(site, name))
