"""Fans and uneven bins, resampled to the even parallel bins that the ramp filter needs."""

from functools import lru_cache
from math import prod

import numpy as np
from scipy import sparse

from petac.tomo.geometry import Beam, FanBeam, ParallelBeam, centred


@lru_cache(maxsize=16)
def to_even_parallel(beam: Beam) -> tuple[ParallelBeam, sparse.csr_matrix | None]:
    """An even parallel beam, and the matrix that takes a flat sinogram to it (None if the beam is one already)."""
    if isinstance(beam, FanBeam):
        return _from_fan(beam)
    offsets = np.array(beam.offsets_mm)
    gaps = np.diff(offsets)
    if gaps.min() <= 0:
        raise ValueError("filtered back-projection needs bins in rising order")
    if np.ptp(gaps) < 1e-6 * gaps.max():
        return beam, None
    # Half the widest gap, or interpolating twice would blur the image.
    even = np.linspace(offsets[0], offsets[-1], 2 * round(np.ptp(offsets) / gaps.max()) + 1)
    across = _interpolation(np.interp(even, offsets, np.arange(len(offsets))), len(offsets))
    return ParallelBeam(beam.angles_rad, tuple(even)), sparse.kron(sparse.eye(beam.shape[0], dtype="f4"), across, "csr")


def _from_fan(fan: FanBeam) -> tuple[ParallelBeam, sparse.csr_matrix]:
    bin_mm = fan.source_mm * fan.bin_rad
    reach_mm = fan.source_mm * np.sin(centred(fan.bins, fan.bin_rad)[-1])
    parallel = ParallelBeam.even((fan.views + 1) // 2, 2 * int(reach_mm / bin_mm), bin_mm)
    angles, offsets = (values.reshape(-1, 1) for values in parallel.rays())
    # A whole turn sees each line twice, once from either end.
    fan_angles = np.arcsin(offsets / fan.source_mm) * [1, -1]
    view = (angles + np.array([0, np.pi]) - fan_angles) * fan.views / (2 * np.pi)
    (views, view_shares), (bins, bin_shares) = (
        _neighbours(view),
        _neighbours(fan_angles / fan.bin_rad + (fan.bins - 1) / 2),
    )
    columns = (views % fan.views * fan.bins)[..., None] + np.clip(bins, 0, fan.bins - 1)[..., None, :]
    return parallel, _rows(view_shares[..., None] * bin_shares[..., None, :] / 2, columns, prod(fan.shape))


def _neighbours(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lower = np.floor(position)
    upper_share = (position - lower).astype(np.float32)
    return np.stack([lower, lower + 1], -1).astype(np.int32), np.stack([1 - upper_share, upper_share], -1)


def _interpolation(position: np.ndarray, count: int) -> sparse.csr_matrix:
    columns, weights = _neighbours(position)
    return _rows(weights, np.minimum(columns, count - 1), count)


def _rows(weights: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_matrix:
    starts = np.arange(len(weights) + 1) * weights[0].size
    return sparse.csr_matrix((weights.ravel(), columns.ravel(), starts), shape=(len(weights), width))
