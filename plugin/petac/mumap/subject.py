"""A head as it lies in the scanner: posed, reshaped, given a vault, and perhaps missing a piece of it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petac.imaging.volume import Volume
from petac.mumap.cranium import Head
from petac.mumap.fields import blend, positions_mm, sample, smooth_noise, step
from petac.mumap.frame import FORWARD_MM


@dataclass(frozen=True)
class Subject:
    """All arrays are on the grid of `hu`."""

    hu: Volume
    depth_mm: np.ndarray
    """Distance from the skull's inner face, positive inside."""
    head_mm: np.ndarray
    """`[3, ...]`: where each voxel lies in the head before posing, from the middle of the cavity."""
    defect: np.ndarray
    """The bone that was removed."""


def pose_subject(head: Head, like: Volume, rng: np.random.Generator, *, craniectomy: bool) -> Subject:
    """Place the head on a grid that covers the scanner's axial field, in its middle across."""
    points = positions_mm(like.values.shape, like.affine)
    size = rng.uniform(0.72, 0.92) if rng.random() < 0.08 else rng.normal(1, 0.035)
    scale = size * np.exp(rng.normal(0, 0.035, 3)) * [rng.choice([-1, 1]), 1, 1]
    turn = Rotation.from_euler("xyz", rng.normal(0, [6, 2.5, 5]) * rng.choice([0.5, 1, 2]), degrees=True)
    # A short field may cut off the vertex; a long one has room to spare.
    spare_mm = max(np.ptp(points[2]) - 150, 0)
    vertex_mm = points[2].max() - rng.uniform(-42 + min(spare_mm, 35), 22 + 0.6 * spare_mm)
    centre = points.mean((1, 2, 3)) + np.array([0, FORWARD_MM, 0])
    centre[2] = vertex_mm - scale[2] * (head.cavity.top_mm - head.cavity.centre_mm[2] + 12)
    unpose = (turn.as_matrix() / scale[:, None]).astype(np.float32)
    head_mm = np.tensordot(unpose, points - centre.astype(np.float32)[:, None, None, None], 1)
    for along in head_mm:
        along += rng.uniform(0.5, 4) * smooth_noise(like, 55, rng) + rng.uniform(0, 1.1) * smooth_noise(like, 20, rng)
    source_mm = head_mm + head.cavity.centre_mm.astype(np.float32)[:, None, None, None]
    source_mm += _thickening_mm(like.with_values(-sample(head.cavity.depth_mm, source_mm)), head_mm, rng)
    hu, depth_mm = sample(_with_air_around(head.hu), source_mm), sample(head.cavity.depth_mm, source_mm)
    sharp = rng.random() < 0.45
    if sharp:
        hu = _sharpen(like.with_values(hu), rng)
    hu = _build_vault(head, like.with_values(hu), depth_mm, source_mm, sharp, rng)
    density = np.exp(rng.normal(0, 0.09) + 1.2 * min(size - 0.92, 0))  # a child's skull is less dense
    hu += np.float32(density - 1) * np.maximum(hu - 80, 0)
    defect = np.zeros(hu.shape, bool)
    if craniectomy:
        hu, defect = _remove_bone(like.with_values(hu), depth_mm, head_mm, rng)
    return Subject(like.with_values(np.clip(hu, -1000, 3071)), depth_mm, head_mm, defect)


def _thickening_mm(outside_mm: Volume, head_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[3, ...]`: a radial shift that makes skull and scalp thicker or thinner, so that no head's can be memorised."""
    skull, scalp = (
        np.float32(rng.normal(0, spread)) + np.float32(0.06) * smooth_noise(outside_mm, 50, rng)
        for spread in (0.09, 0.1)
    )
    outward_mm = skull * np.clip(outside_mm.values, 0, 8) + scalp * np.clip(outside_mm.values - 8, 0, 12)
    return head_mm * (outward_mm * step(head_mm[2] + 45, 50) / (np.linalg.norm(head_mm, axis=0) + 1))


def _with_air_around(hu: Volume) -> Volume:
    affine = hu.affine.copy()
    affine[:2, 3] -= hu.spacing_mm[:2]
    return Volume(np.pad(hu.values, ((1, 1), (1, 1), (0, 0)), constant_values=-1000), affine)


def _sharpen(hu: Volume, rng: np.random.Generator) -> np.ndarray:
    """Gather the bone that coarse pixels spread out into thinner, denser plates of the same mass."""
    bone, rest = np.maximum(hu.values - 60, 0), np.minimum(hu.values, 60)
    dense = np.minimum(bone, 1300) ** np.float32(rng.uniform(1.3, 2))
    sigma = 3.0 / hu.spacing_mm
    dense *= ndimage.gaussian_filter(bone, sigma, truncate=2) / (ndimage.gaussian_filter(dense, sigma, truncate=2) + 50)
    air = step(-450 - rest, 800)
    return np.minimum(dense, np.maximum(bone, 1700)) + blend(np.maximum(rest, -120), -1000, air)


def _build_vault(
    head: Head, hu: Volume, depth_mm: np.ndarray, source_mm: np.ndarray, sharp: bool, rng: np.random.Generator
) -> np.ndarray:
    """Above the end of the CT, or lower down for a sharp skull, lay bone and scalp over the cavity."""
    start_mm = head.cut_mm - 12
    if sharp and rng.random() < 0.6:
        start_mm = min(start_mm, head.cavity.centre_mm[2] + rng.uniform(5, 30))
    values = hu.values.copy()
    values[(source_mm[2] > head.cut_mm) & (depth_mm <= -30)] = -1000
    where = (source_mm[2] > start_mm) & (depth_mm > -30)
    points, outside = source_mm[:, where], -depth_mm[where]
    free = step(points[2] - start_mm - 20, 40)  # how far the layers may stray from the CT's

    def varied(mean: float, spread: float, ripple: float) -> np.ndarray:
        return np.exp(free * rng.normal(mean, spread) + ripple * smooth_noise(hu, rng.uniform(15, 35), rng)[where])

    measured_mm = sample(head.bone_mm, points)
    thinning = rng.uniform(0.72, 0.92) if sharp else 0.92
    bone_mm = np.clip(thinning * measured_mm * varied(0.03, 0.16, 0.08), 2.5, 13)
    bone_hu = np.clip(sample(head.bone_hu, points) / thinning * varied(0.05, 0.1, 0.06), 500, 1600)
    scalp_mm = np.clip((sample(head.skin_mm, points) - thinning * measured_mm) * varied(0, 0.22, 0.08), 2.5, 13)
    edge_mm = rng.uniform(3, 4.5) if sharp else rng.uniform(4.5, 7)
    marrow = rng.uniform(0, 0.45) * sharp * step(bone_mm / 2 - 2.2 - abs(outside - bone_mm / 2), 3)
    layers = blend(blend(30, bone_hu * (1 - marrow), step(outside, edge_mm)), -10, step(outside - bone_mm, edge_mm))
    layers = blend(layers, -1000, step(outside - bone_mm - scalp_mm, edge_mm))
    values[where] = blend(values[where], layers, step(points[2] - start_mm - 6, 12))
    return values


def _remove_bone(
    hu: Volume, depth_mm: np.ndarray, head_mm: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Take a flap from the vault. Soft tissue fills its place, or else the scalp sinks onto the brain."""
    towards = np.array([rng.choice([-1, 1]), rng.normal(0, 0.6), rng.uniform(0.05, 0.8)], np.float32)
    cosine = np.tensordot(towards / np.linalg.norm(towards), head_mm, 1) / (np.linalg.norm(head_mm, axis=0) + 1e-3)
    from_middle_mm = 80 * np.arccos(np.clip(cosine, -1, 1)) + 3 * smooth_noise(hu, 30, rng)
    radius_mm = rng.uniform(20, 55)
    flap = step(radius_mm - from_middle_mm, 3) * (depth_mm > -24) * step(head_mm[2] + 30, 4)
    values = blend(hu.values, np.minimum(hu.values, 35), flap)
    if rng.random() < 0.4:
        skin_mm = rng.uniform(5, 9) + 18 * step(from_middle_mm - radius_mm, 40)
        values = blend(values, -1000, flap * step(-depth_mm - skin_mm, 4))
    return values, (flap > 0.5) & (hu.values > 300)
