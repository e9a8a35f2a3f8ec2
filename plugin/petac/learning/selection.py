"""Which case to label next: one that the model is unsure of, and that is unlike those already taken."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from petac.atomic import write_json
from petac.imaging.volume import Volume

_THUMBNAIL = 8
_DIVERSITY = 0.5
"""The share of its priority that a case loses by being a copy of one already taken."""


@dataclass(frozen=True)
class Score:
    task: str
    version: str
    uncertainty: float
    """On that version's own scale. 0 if the case has nothing to teach."""
    features: list[float]


def read_score(folder: Path) -> Score | None:
    """The score kept in a case's cache folder. It is stale if its version no longer serves."""
    try:
        return Score(**json.loads((folder / "score.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def write_score(folder: Path, score: Score) -> None:
    write_json(folder / "score.json", asdict(score), durable=False)


def features_of(image: Volume) -> list[float]:
    """A thumbnail of unit length: where in the field the patient is, how large, and how dense."""
    values = image.values.mean(axis=2, dtype=np.float64)
    for axis, size in enumerate(values.shape):
        starts = np.arange(_THUMBNAIL) * size // _THUMBNAIL
        counts = np.maximum(np.diff(starts, append=size), 1)
        values = np.add.reduceat(values, starts, axis=axis) / np.expand_dims(counts, 1 - axis)
    values -= values.min()
    return (values.ravel() / (np.linalg.norm(values) or 1)).round(4).tolist()


def rank(candidates: Mapping[str, Score], taken: Sequence[Score]) -> list[str]:
    """The candidates' keys, best first. `taken` are the cases that are labelled or being labelled."""
    priority: dict[str, float] = {}
    for task, version in {(score.task, score.version) for score in candidates.values()}:
        # Each version of each task has its own scale, so only places within it are compared.
        scores = {key: score for key, score in candidates.items() if (score.task, score.version) == (task, version)}
        uncertainty = np.array([score.uncertainty for score in scores.values()])
        place = np.searchsorted(np.sort(uncertainty), uncertainty, side="right") / len(scores) * (uncertainty > 0)
        novelty = _novelty(list(scores.values()), [score for score in taken if score.task == task])
        priority.update(zip(scores, place * (1 - _DIVERSITY * (1 - novelty)), strict=True))
    return sorted(priority, key=lambda key: (-priority[key], key))


def _novelty(scores: Sequence[Score], taken: Sequence[Score]) -> np.ndarray:
    """From 0 for a copy of a taken case, to 1 for one at least as far from them all as the median candidate."""
    if not taken:
        return np.ones(len(scores))
    features = np.array([score.features for score in scores])
    nearest = np.min([np.linalg.norm(features - other.features, axis=1) for other in taken], axis=0)
    return np.minimum(nearest / max(np.median(nearest), 1e-6), 1)
