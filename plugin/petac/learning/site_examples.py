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

from petac.errors import InputError, ModelError
from petac.imaging.files import read_volume
from petac.learning.atomic import write_json
from petac.learning.cache import Examples, write_example
from petac.learning.split import patient_key, split_patients
from petac.learning.task import Example, SiteCase, Task

logger = logging.getLogger(__name__)

_LEAST_A_CASE = 2


@dataclass(frozen=True)
class SiteExamples:
    training: Examples
    held_out: list[Examples]
    """By patient."""
    training_patients: int
    labels_unjudged: bool
    """Some patients have labels, but none of them is held out: all got their sides before they were labelled."""
    refusals: list[str]
    """Why cases were left out."""


def gather(task: Task, cases: Sequence[SiteCase], folder: Path, split: Path, wanted: int, seed: int) -> SiteExamples:
    """About `wanted` examples, shared among the cases. Those already in the folder are not made again."""
    labelled = [case for case in cases if _has_truth(case)]
    others = [case for case in cases if not _has_truth(case)]
    # An archive of thousands of scans must not make a short run long.
    chosen = labelled + sorted(others, key=lambda case: patient_key(case.patient))[: max(4, wanted // 4)]
    quota = max(_LEAST_A_CASE, wanted // max(len(chosen), 1))
    paths: dict[str, list[Path]] = defaultdict(list)
    refusals = []
    for number, case in enumerate(chosen):
        count, refusal = _learn(task, case, folder / str(number), quota, np.random.default_rng([seed, 2, number]))
        refusals += [refusal] if refusal else []
        for index in range(count):
            paths[case.patient].append(folder / str(number) / f"{index}.npy")
    # Dealt apart, so that patients with labels are on both sides.
    with_truth = paths.keys() & {case.patient for case in labelled}
    keys = {case.key: case.patient for case in cases if case.key}
    sides = split_patients(split, with_truth, keys) | split_patients(split, paths.keys() - with_truth, keys)
    training = [paths[patient] for patient in paths if sides[patient] == "train"]
    held_out = [Examples(paths[patient]) for patient in paths if sides[patient] == "test"]
    unjudged = {sides[patient] for patient in with_truth} == {"train"}
    examples = Examples([path for some in training for path in some])
    return SiteExamples(examples, held_out, len(training), unjudged, refusals)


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
    try:
        yield from task.learn_from(replace(case, label=read_volume(case.label_file)) if case.label_file else case, rng)
    except (InputError, ModelError):
        raise
    except Exception as error:
        # An exception's text may name a patient's file.
        logger.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        raise InputError(f"it failed with {type(error).__name__}, and the log says where") from error
