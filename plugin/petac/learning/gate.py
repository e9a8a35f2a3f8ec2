"""Whether a site's new model may serve."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean

from torch import nn

from petac.learning.loop import mean_error
from petac.learning.task import Example, Task

MaskErrors = Callable[[nn.Module, Iterable[Example]], Mapping[str, float]]
"""The share of Dice that a network's masks lack, for each kind of slice among the examples."""

_LEAST_GAIN = 0.01
"""On the held-out patients' mean error. Less is within rounding."""
_MOST_LOSS_ON_A_PATIENT = 0.10
_MOST_LOSS_ON_SIMULATED = 0.03
_MOST_LOSS_OF_DICE = 0.01


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """Of an error. A failure is an infinite one."""

    before: float
    after: float

    def __str__(self) -> str:
        return f"went from {self.before:.4g} to {self.after:.4g}"


def judge(
    task: Task,
    new: nn.Module,
    current: nn.Module,
    origin: nn.Module,
    patients: Sequence[Iterable[Example]],
    simulated: Sequence[Example],
    rescanned: Sequence[Example],
    mask_errors: MaskErrors,
) -> Verdict:
    """`origin`, which the site's models descend from, is a second yardstick, so that small losses cannot add up."""
    if not patients:
        return Verdict(False, "No patient is held out to judge it on: add a second patient's case.")
    site = [Change(*(mean_error(task, network, examples) for network in (current, new))) for examples in patients]

    def change(examples: Sequence[Example]) -> Change:
        before = min(mean_error(task, network, examples) for network in {current, origin})
        return Change(before, mean_error(task, new, examples))

    old_skills = {"simulated": change(simulated)}
    if rescanned:
        old_skills["rescanned"] = typical([change([example]) for example in rescanned])
    masks = {net: mask_errors(net, chain(*patients, simulated, rescanned)) for net in {current, origin, new}}
    changes = {kind: Change(min(masks[current][kind], masks[origin][kind]), masks[new][kind]) for kind in masks[new]}
    return decide(site, old_skills, changes)


def typical(changes: Sequence[Change]) -> Change:
    """The median one, or a failure. Rescans are few, and one that happens to resemble the site's would rule a mean."""
    ranked = sorted(changes, key=lambda change: change.after / change.before)
    return next((change for change in changes if math.isinf(change.after)), ranked[len(ranked) // 2])


def decide(patients: Sequence[Change], old_skills: Mapping[str, Change], masks: Mapping[str, Change]) -> Verdict:
    site = Change(fmean(change.before for change in patients), fmean(change.after for change in patients))
    changes = {"site": site, **old_skills} | {f"{kind}_mask": change for kind, change in masks.items()}
    figures: dict[str, float] = {"held_out_patients": len(patients)}
    for name, change in changes.items():
        figures |= {f"{name}_error_before": change.before, f"{name}_error_after": change.after}
    if not all(0 <= error < math.inf for error in figures.values()):
        return Verdict(False, "It could not be judged: a model's result was not finite on some scans.")
    at_site = f"the error on held-out patients {site}"
    if site.after >= (1 - _LEAST_GAIN) * site.before:
        return Verdict(False, f"It is not better: {at_site}.", figures)
    if any(change.after > (1 + _MOST_LOSS_ON_A_PATIENT) * change.before for change in patients):
        return Verdict(False, f"It is over {_MOST_LOSS_ON_A_PATIENT:.0%} worse on a held-out patient.", figures)
    for kind, change in old_skills.items():
        if change.after > (1 + _MOST_LOSS_ON_SIMULATED) * change.before:
            lost = f"the error on the {kind} scans {change}"
            return Verdict(False, f"It has lost old skills, which wrong labels can cause: {lost}.", figures)
    for kind, change in masks.items():
        if change.after > change.before + _MOST_LOSS_OF_DICE:
            worse = f"the Dice that they lack on {kind} slices {change}"
            return Verdict(False, f"Its masks, which every method uses, are worse: {worse}.", figures)
    kept = "".join(f", and on the {kind} scans it {change}" for kind, change in old_skills.items())
    return Verdict(True, f"It is better: {at_site}{kept}.", figures)
