"""Filtered back-projection."""

import numpy as np

from petac.tomo.batches import in_batches
from petac.tomo.filters import Window, ramp_filter
from petac.tomo.geometry import Beam, Grid
from petac.tomo.resampling import to_even_parallel
from petac.tomo.smear import smear
from petac.tomo.threads import map_threads

_VIEWS_AT_ONCE = 16  # their spectra stay in the cache


def fbp(sinogram: np.ndarray, grid: Grid, beam: Beam, window: Window = "ramp") -> np.ndarray:
    """[view, bin, ...] to [x, y, ...]: the inverse of `project`, for an object that every view sees whole."""
    parallel, resampling = to_even_parallel(beam)

    def reconstruct_batch(planes: np.ndarray) -> np.ndarray:
        if resampling is not None:
            planes = (resampling @ planes.reshape(-1, planes.shape[2])).reshape(*parallel.shape, -1)
        filtered = np.empty(planes.shape, np.float32)
        block = _VIEWS_AT_ONCE * max(1, 8 // planes.shape[2])

        def filter_views(first: int) -> None:
            filtered[first : first + block] = ramp_filter(planes[first : first + block], parallel, window)

        map_threads(filter_views, range(0, len(planes), block))
        return smear(filtered, grid, parallel)

    return in_batches(reconstruct_batch, sinogram, beam.shape, grid.shape)
