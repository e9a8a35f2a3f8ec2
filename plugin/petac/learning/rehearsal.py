"""Keeping a network's old skills while it learns at a site.

On scans unlike the site's, it is taught to answer as it did before, and not the truth. Such scans are few and crude
beside those that it was trained on, so their truth would pull it away from what it knows.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from petac.learning.groups import mean_over_groups
from petac.learning.task import Example, SiteCase, Split, Task

Answers = Callable[[Any, Mapping[str, Tensor]], Sequence[Tensor]]
"""From a network's output and its batch to all that must not drift, each scaled to its weight in the loss."""

_FLAG = "rehearsal"


def for_rehearsal(example: Example) -> Example:
    return {**example, _FLAG: np.array(True)}


def is_rehearsal(example: Example) -> bool:
    return _FLAG in example


class Rehearsing(Task):
    """The same task, but that its loss on examples for rehearsal is the drift from a teacher's answers."""

    def __init__(self, task: Task, answers: Answers, teacher: nn.Module) -> None:
        self.name, self.presets = task.name, task.presets
        self._task, self._answers, self._teacher = task, answers, copy.deepcopy(teacher).train()

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        return self._task.build(architecture)

    def simulate(self, anatomy: Path | None, split: Split, rng: np.random.Generator) -> Example:
        return self._task.simulate(anatomy, split, rng)

    def learn_from(self, case: SiteCase, rng: np.random.Generator) -> Iterator[Example]:
        return self._task.learn_from(case, rng)

    def error(self, network: nn.Module, example: Example) -> float:
        return self._task.error(network, example)

    def loss(self, network: nn.Module, examples: Sequence[Example], rng: np.random.Generator) -> Tensor:
        def loss_of(rows: list[int]) -> Tensor:
            loss = self._drift if is_rehearsal(examples[rows[0]]) else self._task.loss
            return loss(network, [examples[row] for row in rows], rng)

        return mean_over_groups([is_rehearsal(example) for example in examples], loss_of)

    def _drift(self, network: nn.Module, examples: Sequence[Example], rng: np.random.Generator) -> Tensor:
        # The task crops and flips inside its loss, so the teacher's batch is caught on its way through the network.
        calls = []
        with network.register_forward_hook(lambda _, inputs, output: calls.append((*inputs, output))):
            self._task.loss(network, examples, rng)
        [(batch, output)] = calls
        with torch.no_grad():
            taught = self._answers(self._teacher(batch), batch)
        pairs = zip(self._answers(output, batch), taught, strict=True)
        return torch.stack([(new - old).abs().mean() for new, old in pairs]).sum()
