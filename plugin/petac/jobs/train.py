"""Training on simulated scans: what `petac train` does."""

import json
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from petac.atomic import write_json
from petac.errors import InputError
from petac.jobs.tasks import load_task, trainable
from petac.learning.cache import Cache
from petac.learning.card import Card, credits_of, read_card
from petac.learning.loop import Run, fast_cpu
from petac.learning.processes import Processes, joined_processes
from petac.learning.progress import Progress
from petac.learning.schedule import Recipe
from petac.learning.store import ModelStore
from petac.learning.task import Split, Task
from petac.learning.weights import read_model
from petac.learning.workers import map_on_cores


@dataclass(frozen=True)
class Training:
    """The options of `petac train`. None leaves a value to the preset."""

    name: str
    cache: Path
    anatomy: Path | None = None
    examples: int = 200
    held_out: int = 8
    preset: str = "default"
    steps: int | None = None
    minutes: float | None = None
    batch_size: int | None = None
    batches_per_step: int = 1
    learning_rate: float | None = None
    seed: int = 0
    start_from: str | None = None
    workers: int = 1

    def command(self) -> str:
        """For the card, so with the names of files and folders but not where they were."""
        words = ["petac", "train", self.name]
        for option, value in asdict(self).items():
            if option not in ("name", "workers") and value is not None:
                text = Path(value).resolve().name if option in ("cache", "anatomy", "start_from") else str(value)
                words += ["--" + option.removeprefix("start_").replace("_", "-"), text]
        return shlex.join(words)


def fill_cache(
    training: Training,
    report: Callable[[int, int], None] = lambda done, total: None,
    processes: Processes | None = None,
) -> dict[str, Any]:
    """Simulate the examples that the cache lacks, and return what it records of their origin."""
    task, processes = load_task(training.name), processes or Processes()
    counts: dict[Split, int] = {"test": training.held_out, "train": training.examples}
    folders = {split: Cache(training.cache, split) for split in counts}
    missing = [(split, n) for split in counts for n in range(counts[split]) if not folders[split].path(n).exists()]
    missing = processes.agree(missing)
    origin = _origin(training, growing=bool(missing))
    share = missing[processes.rank :: processes.count]
    simulate = partial(_simulate, task, folders, training.anatomy, origin["seed"])
    for done, _ in enumerate(map_on_cores(simulate, share, training.workers), 1):
        report(done, len(share))
    processes.wait()
    return origin


def train(
    training: Training,
    out: Path,
    report_simulation: Callable[[int, int], None] = lambda done, total: None,
    report_training: Callable[[Progress], None] = lambda progress: None,
) -> Card | None:
    """Train into `out`, or go on with the run that is there. Under torchrun only the first process gets the card."""
    task = load_task(training.name)
    recipe = _recipe(task, training)
    torch.manual_seed(training.seed)
    if training.start_from is None:
        card = Card(task.name, json.loads(json.dumps(dict(recipe.preset.architecture))))
        network = task.build(card.architecture)
    else:
        parent = read_model(ModelStore().path(task.name, training.start_from), task)
        network, card = parent.network, parent.card.child()
    with joined_processes() as processes:
        origin = fill_cache(training, report_simulation, processes)
        examples, held_out = Cache(training.cache, "train"), Cache(training.cache, "test")
        source = f"the folder {origin['anatomy']}" if origin["anatomy"] else "procedural phantoms"
        launcher = f"torchrun --nproc-per-node {processes.count} -m " if processes.count > 1 else ""
        command = launcher + replace(training, examples=len(examples)).command()
        data = f"{len(examples)} scans simulated from {source}, with seed {origin['seed']}"
        card = replace(card, data=[data], credits=origin["credits"], commands=[command]).after(card)
        run = Run(task, recipe, card, out, processes, report=report_training)
        run.train(network, examples.draw, held_out)
    if not processes.leads:
        return None
    replace(run.progress, state="finished").write(out)
    return read_card(run.weights)


def _simulate(task: Task, caches: dict[Split, Cache], anatomy: Path | None, seed: int, scan: tuple[Split, int]) -> None:
    split, number = scan
    with fast_cpu():
        caches[split].simulate(task, anatomy, seed, number)


def _recipe(task: Task, training: Training) -> Recipe:
    if training.preset not in task.presets:
        raise InputError(f"{task.name} has no preset {training.preset!r}: choose from {', '.join(task.presets)}.")
    changes = {name: getattr(training, name) for name in ("steps", "batch_size", "learning_rate")}
    preset = replace(task.presets[training.preset], **{name: v for name, v in changes.items() if v is not None})
    return Recipe(preset, training.seed, training.minutes, training.batches_per_step)


def _origin(training: Training, growing: bool) -> dict[str, Any]:
    """A cache keeps to the simulator, anatomy folder and seed of its first scan, so a card can say what it held."""
    anatomy, path = training.anatomy, training.cache / "origin.json"
    if anatomy is not None and not anatomy.is_dir():
        raise InputError(f"There is no anatomy folder {anatomy}.")
    asked = {
        "simulator": trainable(training.name).simulator,
        "anatomy": anatomy.resolve().name if anatomy else None,
        "credits": credits_of(anatomy) if anatomy else [],
        "seed": training.seed,
    }
    if not (path.exists() and any(training.cache.glob("*/*.npy"))):
        write_json(path, asked)
    origin = json.loads(path.read_bytes())
    if origin["simulator"] != asked["simulator"]:
        raise InputError(f"{training.cache} holds {origin['simulator'].upper()} scans, not those of {training.name}.")
    if origin["anatomy"] != asked["anatomy"] and (growing or anatomy):
        raise InputError(f"{training.cache} was simulated from {origin['anatomy'] or 'procedural phantoms'}.")
    return origin
