"""Move a volume to another grid."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, sparse

from petac.imaging.orientation import reorient_like
from petac.imaging.volume import Volume


def resample(volume: Volume, shape: Sequence[int], affine: np.ndarray, *, fill: float = 0.0) -> Volume:
    """Each new voxel is the mean of the volume over it, with `fill` outside.

    So the integral is kept and no value leaves the old range, as attenuation and activity require.
    """
    volume = reorient_like(volume, affine)
    to_source = np.linalg.inv(volume.affine) @ affine
    steps = np.diag(to_source)[:3]
    drift_voxels = np.abs(to_source[:3, :3] - np.diag(steps)) @ np.array(shape)
    if drift_voxels.max() < 0.01:
        values = _average(volume.values, shape, steps, to_source[:3, 3], fill)
    else:
        values = _average_oblique(volume, shape, affine, fill)
    return Volume(values, affine)


def resample_labels(volume: Volume, shape: Sequence[int], affine: np.ndarray) -> Volume:
    """Each new voxel takes the nearest old value, or 0 outside."""
    to_source = np.linalg.inv(volume.affine) @ affine
    values = ndimage.affine_transform(
        volume.values, to_source, output_shape=tuple(shape), order=0, mode="grid-constant"
    )
    return Volume(values, affine)


def covered(volume: Volume, shape: Sequence[int], affine: np.ndarray) -> np.ndarray:
    """The share of each new voxel that lies inside the volume."""
    return resample(volume.with_values(np.broadcast_to(np.float32(1), volume.values.shape)), shape, affine).values


def _overlaps(old: int, new: int, step: float, start: float) -> sparse.csr_array:
    """[new, old]: the share of each new cell, `step` wide and centred at `start + step * index`, in each old cell."""
    low = (start + step * (np.arange(new) - 0.5))[:, None]
    cells = np.arange(old)
    shares = (np.minimum(low + step, cells + 0.5) - np.maximum(low, cells - 0.5)) / step
    return sparse.csr_array(np.where(shares > 1e-5, shares, 0).astype(np.float32))


def _average(
    values: np.ndarray, shape: Sequence[int], steps: np.ndarray, starts: np.ndarray, fill: float
) -> np.ndarray:
    along_i, along_j, along_k = map(_overlaps, values.shape, shape, steps, starts)
    result = np.zeros(tuple(shape), np.float32, order="F")
    by_source = along_k.tocsc()
    for source in np.unique(along_k.indices):  # one slice at a time, so that a long CT is never copied as floats
        plane = along_i @ (along_j @ (values[:, :, source].T.astype(np.float32) - np.float32(fill))).T
        entries = slice(*by_source.indptr[source : source + 2])
        for target, share in zip(by_source.indices[entries], by_source.data[entries], strict=True):
            result[:, :, target] += share * plane
    result += fill
    return result


def _average_oblique(volume: Volume, shape: Sequence[int], affine: np.ndarray, fill: float) -> np.ndarray:
    """The mean of 27 trilinear samples a voxel, from a copy made coarse enough for them to miss nothing."""
    steps = np.maximum(np.linalg.norm(affine[:3, :3], axis=0) / volume.spacing_mm / 1.5, 1)
    coarsen = np.diag([*steps, 1])
    coarsen[:3, 3] = (steps - 1) / 2
    coarse = _average(volume.values, np.ceil(volume.values.shape / steps).astype(int), steps, coarsen[:3, 3], fill)
    to_coarse = np.linalg.inv(volume.affine @ coarsen) @ affine
    result = np.zeros(tuple(shape), np.float32, order="F")
    for step in np.ndindex(3, 3, 3):
        start = (to_coarse @ [*(np.array(step) - 1) / 3, 1])[:3]
        result += ndimage.affine_transform(
            coarse, to_coarse[:3, :3], start, tuple(shape), order=1, mode="grid-constant", cval=fill
        )
    return result / 27
