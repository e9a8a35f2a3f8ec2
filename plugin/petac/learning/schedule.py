"""How long to train, and at what learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from petac.learning.task import Preset

_WARM_UP = 0.03
_PATIENCE = 2


@dataclass(frozen=True)
class Recipe:
    preset: Preset
    seed: int = 0
    minutes: float | None = None
    """CPU minutes to train for, or minutes by the clock on a GPU, in place of the preset's steps."""
    batches_per_step: int = 1
    """In each process. Two here give the same steps as one in each of two processes."""

    def spent(self, steps: float, seconds: float) -> float:
        """The share of the budget that has been used."""
        return min(1.0, steps / self.preset.steps if self.minutes is None else seconds / (60 * self.minutes))


def learning_rate(preset: Preset, spent: float, held_out_errors: Sequence[float]) -> float:
    if preset.schedule == "plateau":
        level = 0.5 ** _plateaus(held_out_errors)
    else:
        level = 1 - spent if preset.schedule == "linear" else (1 + math.cos(math.pi * spent)) / 2
    rate = preset.final_learning_rate + level * (preset.learning_rate - preset.final_learning_rate)
    return rate * min(1.0, spent / _WARM_UP)


def _plateaus(errors: Sequence[float]) -> int:
    plateaus, stalled, best = 0, 0, math.inf
    for error in errors:
        stalled, best = (0, error) if error < best else (stalled + 1, best)
        if stalled == _PATIENCE:
            plateaus, stalled = plateaus + 1, 0
    return plateaus
