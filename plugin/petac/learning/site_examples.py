"""A site's cases as examples, some to learn from and some to be judged on."""

import json
import logging
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from petac.atomic import write_json
from petac.errors import InputError, ModelError
from petac.imaging.files import read_volume
from petac.learning.cache import Examples, read_example, write_example
from petac.learning.rehearsal import is_rehearsal
from petac.learning.split import patient_key, split_patients
from petac.learning.task import Example, SiteCase, Task

logger = logging.getLogger(__name__)

_LEAST_A_CASE = 3
"""The third is the first for rehearsal."""
_JUDGED_OF_A_CASE = 12
_WEIGHT_OF_TRUTH = 4
"""A case with a label or a paired CT gives that many times the examples of one without."""


@dataclass(frozen=True)
class SiteExamples:
    training: Examples
    rehearsal: Examples
    """The training patients' anatomy, in other scanners."""
    held_out: list[Examples]
    """By patient."""
    held_out_rehearsal: Examples
    training_patients: int
    labels_unjudged: bool
    """Some patients have labels, but none of them is held out: all got their sides before they were labelled."""
    refusals: list[str]
    """Why cases were left out."""


def gather(task: Task, cases: Sequence[SiteCase], folder: Path, split: Path, wanted: int, seed: int) -> SiteExamples:
    """About `wanted` examples, shared among the cases. Those already in the folder are not made again."""
    labelled = [case for case in cases if _has_truth(case) or case.refusal]
    others = [case for case in cases if not (_has_truth(case) or case.refusal)]
    # An archive of thousands of scans must not make a short run long.
    chosen = labelled + sorted(others, key=lambda case: patient_key(case.patient))[: max(4, wanted // 4)]
    weights = [_WEIGHT_OF_TRUTH if _has_truth(case) else 1 for case in chosen]
    paths: dict[str, list[Path]] = defaultdict(list)
    refusals = []
    for number, (case, weight) in enumerate(zip(chosen, weights, strict=True)):
        quota = max(_LEAST_A_CASE, wanted * weight // sum(weights))
        count, refusal = _learn(task, case, folder / str(number), quota, np.random.default_rng([seed, 2, number]))
        refusals += [refusal] if refusal else []
        for index in range(count):
            paths[case.patient].append(folder / str(number) / f"{index}.npy")
    # Dealt apart, so that patients with labels are on both sides.
    with_truth = paths.keys() & {case.patient for case in labelled}
    keys = {case.key: case.patient for case in cases if case.key}
    sides = split_patients(split, with_truth, keys) | split_patients(split, paths.keys() - with_truth, keys)
    training = [parted(paths[patient]) for patient in paths if sides[patient] == "train"]
    held_out = [
        parted([path for path in paths[patient] if int(path.stem) < _JUDGED_OF_A_CASE])
        for patient in paths
        if sides[patient] == "test"
    ]
    unjudged = {sides[patient] for patient in with_truth} == {"train"}
    return SiteExamples(
        training=Examples([path for own, _ in training for path in own]),
        rehearsal=Examples([path for _, rehearsal in training for path in rehearsal]),
        held_out=[Examples(own) for own, _ in held_out],
        held_out_rehearsal=Examples([path for _, rehearsal in held_out for path in rehearsal]),
        training_patients=len(training),
        labels_unjudged=unjudged,
        refusals=refusals,
    )


def parted(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The site's own examples, and those for rehearsal."""
    flags = {path: is_rehearsal(read_example(path)) for path in paths}
    return [path for path in paths if not flags[path]], [path for path in paths if flags[path]]


def _has_truth(case: SiteCase) -> bool:
    return bool(case.label or case.label_file or case.paired_ct)


def _learn(task: Task, case: SiteCase, folder: Path, quota: int, rng: np.random.Generator) -> tuple[int, str]:
    done = folder / "done.json"
    if not done.exists():
        count, refusal = 0, ""
        try:
            for example in islice(_examples_of(task, case, rng), quota):
                write_example(folder / f"{count}.npy", example)
                count += 1
        except InputError as error:
            count, refusal = 0, str(error)
        write_json(done, [count, refusal], durable=False)
    return tuple(json.loads(done.read_bytes()))


def _examples_of(task: Task, case: SiteCase, rng: np.random.Generator) -> Iterator[Example]:
    """Any failure but that of damaged weights refuses this case alone."""
    if case.refusal:
        raise InputError(case.refusal)
    try:
        yield from task.learn_from(replace(case, label=read_volume(case.label_file)) if case.label_file else case, rng)
    except (InputError, ModelError):
        raise
    except Exception as error:
        # An exception's text may name a patient's file.
        logger.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        raise InputError(f"it failed with {type(error).__name__}, and the log says where") from error
