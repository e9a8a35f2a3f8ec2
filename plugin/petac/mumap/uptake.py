"""Where a tracer goes in a head. Values are relative to healthy white matter."""

from dataclasses import dataclass

import numpy as np

from petac.learning.draws import log_uniform
from petac.mumap.cranium import Cavity
from petac.mumap.fields import blend, ellipsoid, sample, smooth_noise, step
from petac.mumap.library import Brain
from petac.mumap.subject import Subject


@dataclass(frozen=True)
class Tracer:
    """Ranges of uptake, and the share of simulated scans that use the tracer."""

    share: float
    grey: tuple[float, float]
    striatum: tuple[float, float]
    """Against grey matter."""
    muscle: tuple[float, float]


TRACERS = {
    "fdg": Tracer(0.77, grey=(2.7, 4.8), striatum=(0.9, 1.2), muscle=(0.22, 0.75)),
    "amyloid": Tracer(0.1, grey=(0.45, 1.5), striatum=(0.9, 1.3), muscle=(0.15, 0.6)),
    "dopamine": Tracer(0.04, grey=(1.0, 1.5), striatum=(2.5, 7), muscle=(0.4, 1.1)),
    "amino-acid": Tracer(0.03, grey=(1.2, 1.8), striatum=(1, 1.2), muscle=(1.0, 2.0)),
    "cold-brain": Tracer(0.03, grey=(1.0, 1.6), striatum=(1, 1.2), muscle=(3, 10)),  # DOTATATE and PSMA
    "brain-only": Tracer(0.03, grey=(3, 4.5), striatum=(0.9, 1.2), muscle=(0.01, 0.15)),  # as some phantoms are
}
# Eye muscles, parotid glands, tonsils and the nose's lining, in mm from the middle of the brain.
_GLANDS = [
    ((27, -62, -28), (9, 15, 8)),
    ((54, -5, -82), (10, 15, 22)),
    ((16, -22, -98), (11, 11, 11)),
    ((5, -62, -62), (9, 28, 16)),
]


def draw_tracer(rng: np.random.Generator) -> str:
    return str(rng.choice(list(TRACERS), p=[tracer.share for tracer in TRACERS.values()]))


def fill_with_tracer(
    subject: Subject, cavity: Cavity, brain: Brain | None, tracer: Tracer, rng: np.random.Generator
) -> np.ndarray:
    """With no labelled brain, the cortex is a folded rim."""
    inside = subject.depth_mm > -1.5
    points = subject.head_mm[:, inside]
    depth_mm = subject.depth_mm[inside]
    # The meninges and their fluid keep the brain off the skull, and atrophy draws it further away.
    gap_mm = rng.uniform(0.5, 4.5) + (rng.random() < 0.2) * rng.uniform(0, 4) * step(points[2], 60)
    depth_mm = depth_mm - gap_mm * (1 + 0.4 * smooth_noise(subject.hu, 25, rng)[inside])
    if brain is None:
        grey, white = _folded_rim(points, depth_mm, smooth_noise(subject.hu, rng.uniform(4, 8), rng)[inside], rng)
    else:
        grey, white = _transplant(brain, cavity, points, depth_mm + rng.uniform(0.5, 3.5), rng)
    mirrored = np.stack([abs(points[0]), *points[1:]])
    grey = grey * blend(1, rng.uniform(*tracer.striatum), ellipsoid(mirrored, (22, -14, 0), (15, 24, 15)))
    grey *= rng.uniform(*tracer.grey) * np.exp(rng.uniform(0.03, 0.15) * smooth_noise(subject.hu, 30, rng)[inside])
    muscle = log_uniform(rng, *tracer.muscle)
    activity = muscle * _outside_the_brain(subject, rng)
    within = blend(muscle * rng.uniform(0, 1), 0, np.minimum(white + (grey > 0.2), 1)) + grey + white
    activity[inside] = blend(
        activity[inside], _with_disease(within, points, depth_mm, rng), step(subject.depth_mm[inside], 3)
    )
    return activity


def _folded_rim(
    points: np.ndarray, depth_mm: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    tissue = step(depth_mm, 2.5)
    grey = step(rng.uniform(5, 11) + rng.uniform(1, 6) * folds - depth_mm, 3)
    if rng.random() < 0.5:
        mirrored = np.stack([abs(points[0]), *points[1:]])
        grey = np.maximum(grey, ellipsoid(mirrored, (22, -14, 0), (8, 17, 10)))
        grey = np.maximum(grey, ellipsoid(mirrored, (10, 10, 0), (8, 13, 9)))
        tissue *= 1 - ellipsoid(mirrored, (11, 0, 18), np.multiply((7, 32, 8), rng.uniform(0.7, 1.4)))
    return tissue * grey, tissue * (1 - grey)


def _transplant(
    brain: Brain, cavity: Cavity, points: np.ndarray, depth_mm: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Carry one cavity onto the other, then slide along the radius until the depths under the skull agree."""
    carry = brain.cavity.spread_mm @ np.linalg.inv(cavity.spread_mm)
    moved = (carry @ points).astype(np.float32)
    outward, centre = moved / (np.linalg.norm(moved, axis=0) + 1e-3), brain.cavity.centre_mm[:, None]
    near_skull = step(30 - depth_mm, 40)
    slid = moved + centre + rng.normal(0, 1.5, (3, 1)).astype(np.float32)
    for _ in range(2):
        slid += outward * near_skull * np.clip(sample(brain.cavity.depth_mm, slid) - depth_mm, -12, 12)
    return sample(brain.grey, slid), sample(brain.white, slid)


def _with_disease(
    activity: np.ndarray, points: np.ndarray, depth_mm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Regions that lose 10 to 80 % of their uptake, and hot lesions."""
    cortex = points[:, depth_mm < 25]
    if not cortex.size:
        return activity
    for _ in range(rng.choice(4, p=[0.3, 0.4, 0.2, 0.1])):
        region = ellipsoid(points, rng.choice(cortex, axis=1), rng.uniform(15, 45, 3), rng.uniform(3, 20))
        activity = activity * (1 - rng.uniform(0.1, 0.85) * region)
    for _ in range(rng.choice(3, p=[0.6, 0.3, 0.1])):
        lesion = ellipsoid(points, rng.choice(cortex, axis=1), rng.uniform(5, 16))
        activity = blend(activity, rng.uniform(3, 12), lesion)
    return activity


def _outside_the_brain(subject: Subject, rng: np.random.Generator) -> np.ndarray:
    """Against muscle. Bone takes up about as much, so the network cannot count on a cold skull."""
    hu = subject.hu.values
    fat, bone = rng.uniform(0.2, 0.65), rng.uniform(0.5, 1.25) if rng.random() < 0.85 else log_uniform(rng, 0.1, 2)
    marrow = (1 + bone) / 2 if rng.random() < 0.5 else bone
    skin = 0.5 * (fat if rng.random() < 0.85 else rng.uniform(0.5, 1.5))
    levels = [-950, -500, -100, 20, 120, 350, 900], [0, skin, fat, 1, 1, marrow, bone]
    activity = np.interp(hu, *levels).astype(np.float32)
    # The scalp's fat is too thin for the CTs' pixels to show, but it draws the edge of the uptake inwards.
    activity *= step(hu - rng.uniform(-680, -80), 250)
    activity *= np.exp(rng.uniform(0.05, 0.35) * smooth_noise(subject.hu, rng.uniform(12, 35), rng))
    if rng.random() < 0.6:
        where = hu > -500
        points = subject.head_mm[:, where]
        points[0] = abs(points[0])
        glands = sum(rng.exponential(1.2) * ellipsoid(points, rng.normal(at, 4), radii, 8) for at, radii in _GLANDS)
        activity[where] *= 1 + glands * (hu[where] < 200)
    return activity
