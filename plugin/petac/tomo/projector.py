"""Line integrals through a stack of slices, and their exact adjoint."""

from math import prod

import numpy as np

from petac.tomo.batches import in_batches, lane_buffer, width_of
from petac.tomo.geometry import Beam, Grid
from petac.tomo.kernels import walk_rays
from petac.tomo.rays import BORDER, RayBundle, bordered, close_bundles
from petac.tomo.symmetry import FEW_PLANES, SYMMETRIES, copies, distinct_orbits, is_symmetric
from petac.tomo.threads import map_threads, shares

_INSIDE = (slice(BORDER, -BORDER),) * 2


def project(image: np.ndarray, grid: Grid, beam: Beam) -> np.ndarray:
    """[x, y, ...] to [view, bin, ...]: the integral of the image along each ray, in its own unit times mm."""

    def project_batch(planes: np.ndarray) -> np.ndarray:
        count = planes.shape[2]
        if count > FEW_PLANES or not is_symmetric(grid, beam):
            sums = _integrate([planes], grid, close_bundles(grid, beam), prod(beam.shape))
        else:
            orbits = distinct_orbits(beam)
            turned = [copy[..., None] for plane in range(count) for copy in copies(planes[..., plane])]
            folded = _integrate(turned, grid, close_bundles(grid, beam, folded=True), len(orbits))
            sums = np.empty((prod(beam.shape), count), np.float32)
            for plane in range(count):
                sums[:, plane][orbits] = folded.reshape(-1, count, len(SYMMETRIES))[:, plane]
        return sums.reshape(*beam.shape, count)

    return in_batches(project_batch, image, grid.shape, beam.shape)


def backproject(sinogram: np.ndarray, grid: Grid, beam: Beam) -> np.ndarray:
    """The transpose of `project`. It is not the inverse: for that, see `fbp`."""

    def backproject_batch(planes: np.ndarray) -> np.ndarray:
        count = planes.shape[2]
        image, sums = lane_buffer(bordered(grid), count), lane_buffer(beam.shape, count)
        sums[..., :count] = planes
        for bundle in close_bundles(grid, beam):
            _walk(image, sums, bundle, adjoint=True)
        return image[_INSIDE][..., :count]

    return in_batches(backproject_batch, sinogram, beam.shape, grid.shape)


def _integrate(stacks: list[np.ndarray], grid: Grid, bundles: tuple[RayBundle, ...], rays: int) -> np.ndarray:
    count = sum(stack.shape[2] for stack in stacks)
    image, sums = lane_buffer(bordered(grid), count), lane_buffer((rays,), count)
    np.concatenate(stacks, axis=2, out=image[_INSIDE][..., :count])
    for bundle in bundles:
        _walk(image, sums, bundle, adjoint=False)
    return sums[:, :count]


def _walk(image: np.ndarray, sums: np.ndarray, bundle: RayBundle, adjoint: bool) -> None:
    # Threads must not write to the same place, so they share out the image's rows or else the rays.
    first, end = bundle.steps
    if adjoint:
        parts = [((0, len(bundle.table)), (first + start, first + stop)) for start, stop in shares(end - first)]
    else:
        parts = [(rays, bundle.steps) for rays in shares(len(bundle.table))]
    arrays = (image.reshape(-1), sums.reshape(-1), bundle.table, bundle.step_mm)
    map_threads(lambda part: walk_rays(*arrays, bundle.strides, part[0], part[1], width_of(image), adjoint), parts)
