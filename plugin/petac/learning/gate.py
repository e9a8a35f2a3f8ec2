"""Whether a site's new model may serve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from torch import nn

from petac.learning.loop import mean_error
from petac.learning.task import Example, Task

_LEAST_GAIN = 0.01
"""On the held-out patients' mean error. Less is within rounding."""
_MOST_LOSS_ON_A_PATIENT = 0.10
_MOST_LOSS_ON_SIMULATED = 0.03


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    figures: dict[str, float] = field(default_factory=dict)


def judge(
    task: Task,
    new: nn.Module,
    current: nn.Module,
    packaged: nn.Module,
    patients: Sequence[Iterable[Example]],
    simulated: Iterable[Example],
) -> Verdict:
    """The packaged model is a second yardstick on the simulated scans, so that small losses cannot add up."""
    if not patients:
        return Verdict(False, "No patient is held out to judge it on: add a second patient's case.")
    before, after = ([mean_error(task, network, examples) for examples in patients] for network in (current, new))
    level = min(mean_error(task, network, simulated) for network in {current, packaged})
    return decide(before, after, level, mean_error(task, new, simulated))


def decide(before: Sequence[float], after: Sequence[float], simulated_before: float, simulated_after: float) -> Verdict:
    """From each held-out patient's error and the error on the simulated scans. A failure is an infinite error."""
    figures = {
        "held_out_patients": len(before),
        "site_error_before": fmean(before),
        "site_error_after": fmean(after),
        "simulated_error_before": simulated_before,
        "simulated_error_after": simulated_after,
    }
    if not all(0 <= error < float("inf") for error in figures.values()):
        return Verdict(False, "It could not be judged: a model's result was not finite on some scans.")
    site = f"the error on held-out patients went from {fmean(before):.4g} to {fmean(after):.4g}"
    simulated = f"the error on the fixed simulated scans went from {simulated_before:.4g} to {simulated_after:.4g}"
    if fmean(after) >= (1 - _LEAST_GAIN) * fmean(before):
        return Verdict(False, f"It is not better: {site}.", figures)
    if any(new > (1 + _MOST_LOSS_ON_A_PATIENT) * old for old, new in zip(before, after, strict=True)):
        return Verdict(False, f"It is over {_MOST_LOSS_ON_A_PATIENT:.0%} worse on a held-out patient.", figures)
    if simulated_after > (1 + _MOST_LOSS_ON_SIMULATED) * simulated_before:
        return Verdict(False, f"It has lost old skills, which wrong labels can cause: {simulated}.", figures)
    return Verdict(True, f"It is better: {site}, and {simulated}.", figures)
