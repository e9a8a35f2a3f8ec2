"""Procedural anatomy: a head CT that needs no data, and objects that are not heads."""

import numpy as np

from petac.imaging.volume import Volume
from petac.learning.draws import log_uniform
from petac.mumap.fields import blend, ellipsoid, positions_mm, smooth_noise, step

_Parts = list[tuple[tuple[float, ...], tuple[float, ...]]]

_AIR_HU, _SOFT_HU, _BRAIN_HU = -1000.0, 10.0, 35.0
# Ellipsoids as (centre, radii) in mm to the left, back and top from the middle of the brain. Each has a mirror twin.
_CAVITY: _Parts = [((0, 0, 8), (66, 86, 60)), ((20, 42, -38), (32, 34, 27)), ((40, -12, -22), (22, 40, 24))]
_FLESH: _Parts = [((0, -32, -60), (70, 72, 90)), ((0, 20, -120), (60, 66, 140)), ((0, -102, -58), (13, 20, 24))]
_BONES: _Parts = [
    ((28, -66, -56), (24, 21, 22)),  # cheek
    ((38, 12, -50), (28, 13, 13)),  # petrous ridge
    ((0, -4, -58), (13, 14, 24)),  # clivus
    ((0, -62, -90), (30, 30, 9)),  # palate and teeth
    ((46, -24, -92), (5, 18, 42)),  # ramus of the jaw
    ((0, -58, -130), (38, 32, 10)),  # its body
    ((0, 12, -140), (19, 14, 76)),  # spine
]
_EYES: _Parts = [((31, -76, -30), (16, 22, 15))]
_AIRWAYS: _Parts = [
    ((24, -62, -62), (13, 16, 15)),  # maxillary sinus
    ((6, -64, -60), (3.5, 30, 18)),  # nose
    ((0, -28, -44), (12, 12, 9)),  # sphenoid sinus
    ((0, -18, -120), (11, 7, 52)),  # pharynx
    ((54, 16, -52), (7, 8, 8)),  # mastoid
]


def phantom_head(rng: np.random.Generator) -> Volume:
    """A head in HU, built of ellipsoids."""
    affine = np.diag([3.0, 3.0, 3.0, 1.0])
    affine[:3, 3] = (-99, -135, -170)
    points = positions_mm((67, 85, 89), affine)
    points[0] = abs(points[0])

    cavity, flesh, bones, eyes, airways = (
        [(rng.normal(centre, (0, 1.5, 1.5)), np.multiply(radii, rng.normal(1, spread, 3))) for centre, radii in parts]
        for parts, spread in [(_CAVITY, 0.02), (_FLESH, 0.03), (_BONES, 0.06), (_EYES, 0.04), (_AIRWAYS, 0.1)]
    )

    def union(parts: list, grown_mm: float = 0.0) -> np.ndarray:
        return np.max([ellipsoid(points, centre, radii + grown_mm, 4.0) for centre, radii in parts], axis=0)

    bone_mm, scalp_mm, bone_hu = rng.uniform(5.5, 8), rng.uniform(4, 7), rng.uniform(800, 1200)
    hu = np.full(points.shape[1:], _AIR_HU, np.float32)
    for value, share in [
        (_SOFT_HU, np.maximum(union(cavity, bone_mm + scalp_mm), union(flesh))),
        (0.6 * bone_hu, union(bones)),
        (bone_hu, union(cavity, bone_mm)),
        (_SOFT_HU, union(eyes)),
        (_AIR_HU, union(airways)),
        (_BRAIN_HU, union(cavity)),
    ]:
        hu = blend(hu, value, share)
    return Volume(hu, affine)


def foreign_object(like: Volume, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Activity and mu of a test phantom, a limb or a small trunk, around the middle of a grid."""
    points = positions_mm(like.values.shape, like.affine)
    points -= points.mean((1, 2, 3), keepdims=True)
    radius_mm = rng.uniform(45, 110)
    radii = np.array([radius_mm, radius_mm, rng.choice([radius_mm, 150, 1e4, 1e4])])
    alive = rng.random() < 0.5
    if alive:
        radii[:2] *= rng.uniform(0.7, 1.1, 2)
        points += np.stack([rng.uniform(0, 5) * smooth_noise(like, 70, rng) for _ in range(3)])
    body = ellipsoid(points, 0, radii) * step(rng.uniform(40, 200) - abs(points[2]), 3)
    activity, mu = body.copy(), 0.096 * body
    for _ in range(rng.integers(8)):
        size_mm = radius_mm * rng.uniform(0.08, 0.55) * rng.uniform(0.7, 1.3, 3) * [1, 1, rng.choice([1, 2, 50])]
        insert = body * ellipsoid(points, rng.uniform(-0.6, 0.6, 3) * radius_mm, size_mm)
        kind = rng.choice(3, p=[0.6, 0.25, 0.15])  # an organ, a lung or a bone
        activity = blend(activity, [log_uniform(rng, 0.3, 8), rng.uniform(0, 0.5), rng.uniform(0, 1.5)][kind], insert)
        mu = blend(mu, [0.098, 0.028, 0.13][kind], insert)
    return activity * np.exp(alive * 0.25 * smooth_noise(like, 25, rng)), mu
