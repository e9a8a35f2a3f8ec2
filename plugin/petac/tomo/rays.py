"""Where each ray crosses the rows of a grid: the tables that the CPU and the CUDA projector both walk."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from petac.tomo.geometry import Beam, Grid
from petac.tomo.kernels import ONE
from petac.tomo.symmetry import distinct_orbits

BORDER = 2
"""Pixels of zeros around the image, so that a ray at its edge needs no test."""
_SLOPES, _PLACES = 16, 1024


@dataclass(frozen=True, eq=False)
class RayBundle:
    """The rays that run mostly along one axis, as `kernels.walk_rays` takes them."""

    table: np.ndarray
    step_mm: np.ndarray
    strides: tuple[int, int]
    steps: tuple[int, int]


def bordered(grid: Grid) -> tuple[int, int]:
    return grid.shape[0] + 2 * BORDER, grid.shape[1] + 2 * BORDER


@lru_cache(maxsize=32)
def ray_bundles(grid: Grid, beam: Beam) -> tuple[RayBundle, ...]:
    """The beam's rays, in the sinogram's order."""
    return _bundle_rays(grid, beam, slice(None))


@lru_cache(maxsize=32)
def close_bundles(grid: Grid, beam: Beam, folded: bool = False) -> tuple[RayBundle, ...]:
    """All the beam's rays or, if `folded`, one from each orbit of the square's symmetries.

    Rays of about one slope and place follow each other, so most find their pixels in the processor's first cache.
    """
    return tuple(map(_close_together, _bundle_rays(grid, beam, distinct_orbits(beam)[:, 0] if folded else slice(None))))


def _close_together(bundle: RayBundle) -> RayBundle:
    start, slope = bundle.table[:, 3:].T
    middle = start + slope * (sum(bundle.steps) // 2)
    place = (middle - middle.min(initial=0)) * _PLACES // (middle.max(initial=0) - middle.min(initial=0) + 1)
    key = (slope + ONE) * _SLOPES // (2 * ONE + 1) * _PLACES + place
    order = np.argsort(key.astype(np.int16), kind="stable")  # numpy sorts 16 bits in linear time
    return replace(bundle, table=bundle.table.take(order, axis=0), step_mm=bundle.step_mm[order])


def _bundle_rays(grid: Grid, beam: Beam, chosen: np.ndarray | slice) -> tuple[RayBundle, ...]:
    angles, offsets = (values.ravel()[chosen] for values in beam.rays())
    normal = np.stack([np.cos(angles), np.sin(angles)])
    corner = np.array([grid.positions_mm(axis)[0] - BORDER * grid.pixel_mm[axis] for axis in (0, 1)])
    offsets = offsets - corner @ normal
    mm_per_pixel = normal * np.array(grid.pixel_mm)[:, None]
    runs_along = abs(mm_per_pixel[0]) >= abs(mm_per_pixel[1])
    strides = (bordered(grid)[1], 1)
    bundles = []
    for along, across in ((0, 1), (1, 0)):
        rays = np.flatnonzero(runs_along == along)
        start = offsets[rays] / mm_per_pixel[across, rays]
        slope = -mm_per_pixel[along, rays] / mm_per_pixel[across, rays]
        slope[abs(slope) < 1e-12] = 1e-12
        edges = (np.array([[BORDER - 1], [BORDER + grid.shape[across]]]) - start) / slope
        steps = (BORDER, BORDER + grid.shape[along])
        first, end = np.clip(np.ceil(np.sort(edges, axis=0)), *steps)
        table = np.stack([rays, first, end, np.rint(start * ONE), np.rint(slope * ONE)], axis=1).astype(np.int64)
        step_mm = (grid.pixel_mm[along] / abs(normal[across, rays])).astype(np.float32)
        hits = first < end
        bundles.append(RayBundle(table[hits], step_mm[hits], (strides[along], strides[across]), steps))
    return tuple(bundles)
