"""The training loop of every network, from the command line and from a viewer."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from petac.allocator import keep_freed_memory
from petac.atomic import replacing
from petac.errors import InputError, ModelError
from petac.learning.card import Card
from petac.learning.curves import add_points
from petac.learning.learner import Draw, Learner
from petac.learning.precision import inference
from petac.learning.processes import Processes
from petac.learning.progress import Progress
from petac.learning.schedule import Recipe, learning_rate
from petac.learning.task import Example, Task
from petac.learning.weights import write_model

_CHECKPOINT_SECONDS = 60.0
_REPORT_SECONDS = 2.0
_MAX_SKIPPED_IN_A_ROW = 20


@dataclass
class Run:
    """Training into a folder. If the folder holds a checkpoint, it goes on from there."""

    task: Task
    recipe: Recipe
    card: Card
    """What is known before training: the architecture, the data and the lineage."""
    folder: Path
    processes: Processes = field(default_factory=Processes)
    progress: Progress = field(default_factory=Progress)
    report: Callable[[Progress], None] = lambda progress: None

    @property
    def weights(self) -> Path:
        """The averaged weights at the latest checkpoint."""
        return self.folder / f"{self.task.name}.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pt"

    def train(self, network: nn.Module, draw: Draw, held_out: Iterable[Example]) -> None:
        learner = Learner(self.task, network, draw, self.recipe, self.processes)
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.checkpoint.exists():
            self._resume(learner)
        progress = self.progress
        progress.state = "training"
        progress.fraction = self.recipe.spent(progress.step, progress.cpu_seconds)
        clock = time.process_time if learner.device.type == "cpu" else time.monotonic
        began, saved_at = clock() - progress.cpu_seconds, progress.cpu_seconds
        reported_at, skipped = -math.inf, 0
        if self.processes.leads:
            self.report(progress)
        with fast_cpu():
            while progress.fraction < 1:
                tenth = int(10 * progress.fraction)
                middle = self.recipe.spent(progress.step + 0.5, progress.cpu_seconds)
                errors = [point["error"] for point in progress.errors if point["error"] is not None]
                rate = learning_rate(self.recipe.preset, middle, errors)
                loss = learner.step(progress.step, self.processes.agree(rate))
                skipped = skipped + 1 if loss is None else 0
                self._count(loss, self.processes.agree(clock() - began))
                if skipped == _MAX_SKIPPED_IN_A_ROW or (progress.fraction == 1 and progress.loss is None):
                    raise ModelError(f"Training stopped: the loss was not finite for {skipped} steps in a row.")
                if not self.processes.leads:
                    continue
                if measured := int(10 * progress.fraction) > tenth:
                    self._measure(learner.average, held_out)
                if progress.loss is not None and (measured or progress.cpu_seconds - saved_at > _CHECKPOINT_SECONDS):
                    self._save(learner)
                    saved_at = progress.cpu_seconds
                if measured or time.monotonic() - reported_at > _REPORT_SECONDS:
                    progress.write(self.folder)
                    add_points(self.folder, progress.step, loss=progress.loss, learning_rate=rate)
                    self.report(progress)
                    reported_at = time.monotonic()

    def _count(self, loss: float | None, cpu_seconds: float) -> None:
        progress = self.progress
        progress.step, progress.cpu_seconds = progress.step + 1, cpu_seconds
        progress.fraction = self.recipe.spent(progress.step, cpu_seconds)
        if loss is None:
            progress.skipped_steps += 1
        else:
            previous = loss if progress.loss is None else progress.loss
            progress.loss = previous + max(2 / (progress.step + 1), 0.02) * (loss - previous)

    def _measure(self, network: nn.Module, held_out: Iterable[Example]) -> None:
        mean = mean_error(self.task, network, held_out)
        error = mean if math.isfinite(mean) else None
        self.progress.errors.append({"step": self.progress.step, "loss": self.progress.loss, "error": error})
        add_points(self.folder, self.progress.step, held_out_error=error)

    def _save(self, learner: Learner) -> None:
        progress = self.progress
        card = replace(
            self.card.after_training(self.processes.count * progress.cpu_seconds / 60, learner.device.type != "cpu"),
            seed=self.recipe.seed,
            steps=progress.step,
            figures={"held_out_error": progress.errors[-1]["error"]} if progress.errors else {},
        )
        # Weights first: a run whose checkpoint is at the last step then always has that step's weights.
        progress.version = write_model(self.weights, learner.average, card).version
        with replacing(self.checkpoint) as file:
            torch.save(learner.state_dict() | {"progress": asdict(progress), "card": asdict(self.card)}, file)

    def _resume(self, learner: Learner) -> None:
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except Exception as error:
            raise ModelError(f"{self.checkpoint} is damaged: delete it to train afresh.") from error
        earlier = Card(**state["card"])
        same = all(getattr(earlier, name) == getattr(self.card, name) for name in ("task", "architecture", "parent"))
        if not same or state.keys() - {"progress", "card"} != learner.state_dict().keys():
            raise InputError(f"{self.folder} holds a run of another preset, or from other weights: choose another.")
        learner.load_state_dict(state)
        self.progress = Progress(**state["progress"] | {"start_ts": self.progress.start_ts})
        self.card = self.card.after(earlier)


def mean_error(task: Task, network: nn.Module, examples: Iterable[Example]) -> float:
    """Infinite if there are no examples, or if the network fails on one."""
    with inference(network):
        errors = [float(task.error(network, example)) for example in examples]
    return float(np.mean(errors)) if errors and np.isfinite(errors).all() else math.inf


@contextmanager
def fast_cpu() -> Iterator[None]:
    keep_freed_memory()
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
