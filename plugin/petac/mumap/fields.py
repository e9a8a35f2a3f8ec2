"""Small tools for drawing anatomy: random fields, soft shapes and interpolation."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch.nn import functional

from petac.imaging.volume import Volume


def positions_mm(shape: Sequence[int], affine: np.ndarray) -> np.ndarray:
    """Where each voxel lies: `[3, i, j, k]`."""
    i, j, k = np.ix_(*(np.arange(size, dtype=np.float32) for size in shape))
    return np.stack([row[0] * i + row[1] * j + row[3] + row[2] * k for row in affine[:3].astype(np.float32)])


def sample(volume: Volume, points_mm: np.ndarray) -> np.ndarray:
    """Linear interpolation at `points_mm[3, ...]`. Past the volume's faces, the faces go on."""
    to_unit = np.diag(2 / np.maximum(np.array(volume.values.shape) - 1, 1)) @ np.linalg.inv(volume.affine)[:3]
    to_unit = to_unit[::-1].astype(np.float32)  # torch lists the last axis first
    grid = points_mm.reshape(3, -1).T.astype(np.float32, copy=False) @ to_unit[:, :3].T + (to_unit[:, 3] - 1)
    values = torch.from_numpy(np.ascontiguousarray(volume.values, np.float32))
    found = functional.grid_sample(
        values[None, None], torch.from_numpy(grid)[None, None, None], padding_mode="border", align_corners=True
    )
    return found.numpy().reshape(points_mm.shape[1:])


def smooth_noise(like: Volume, scale_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A Gaussian random field of unit variance, with features about `scale_mm` wide."""
    bases = []
    for size, spacing_mm in zip(like.values.shape, like.spacing_mm, strict=True):
        along = np.arange(size)[:, None] * spacing_mm / scale_mm
        basis = np.exp(-((along - np.arange(-1 - rng.random(), along.max() + 2)) ** 2) / 0.8)
        basis[basis < 1e-4] = 0  # subnormal numbers are slow
        bases.append((basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32))
    field = rng.standard_normal([basis.shape[1] for basis in bases], np.float32)
    for basis in bases:
        field = np.tensordot(field, basis, (0, 1))
    return field


def step(distance: np.ndarray, width: float) -> np.ndarray:
    """Rises smoothly from 0 to 1 as `distance` goes from `-width / 2` to `width / 2`."""
    ramp = np.clip(distance / np.float32(width) + 0.5, 0, 1)
    return ramp * ramp * (3 - 2 * ramp)


def ellipsoid(points_mm: np.ndarray, centre_mm: ArrayLike, radii_mm: ArrayLike, edge_mm: float = 3.0) -> np.ndarray:
    """1 inside and 0 outside, with a soft edge."""
    centre, radii = (np.broadcast_to(np.asarray(v, np.float32), 3) for v in (centre_mm, radii_mm))
    radius = np.sqrt(sum(((along - c) / r) ** 2 for along, c, r in zip(points_mm, centre, radii, strict=True)))
    return step((1 - radius) * radii.min(), edge_mm)


def largest_part(mask: np.ndarray) -> np.ndarray:
    """Empty if the mask is."""
    parts, count = ndimage.label(mask)
    return parts == 1 + np.argmax(np.bincount(parts.ravel(), minlength=count + 2)[1:])


def blend(under: np.ndarray | float, over: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    return under + share * (over - under)
