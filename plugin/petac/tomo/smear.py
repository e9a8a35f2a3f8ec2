"""The back-projection of FBP: each pixel reads each view at its own offset, which leaves no moiré."""

from functools import lru_cache

import numpy as np

from petac.tomo.batches import lane_buffer, width_of
from petac.tomo.geometry import Grid, ParallelBeam
from petac.tomo.kernels import ONE, smear_views
from petac.tomo.symmetry import FEW_PLANES, SYMMETRIES, copies, is_symmetric, ray_orbits
from petac.tomo.threads import map_threads, shares


@lru_cache(maxsize=32)
def view_table(grid: Grid, beam: ParallelBeam) -> tuple[np.ndarray, int]:
    """The table of `kernels.smear_views`, and the margin of empty bins on each side that keeps every pixel inside."""
    (views, bins), first_mm = beam.shape, beam.offsets_mm[0]
    bin_mm = beam.offsets_mm[1] - first_mm
    x, y = grid.positions_mm(0), grid.positions_mm(1)
    reach_mm = np.hypot(abs(x).max(), abs(y).max())
    margin = 2 + int(max(0, reach_mm + first_mm, reach_mm - beam.offsets_mm[-1]) / bin_mm)
    cos, sin = np.cos(beam.angles_rad) / bin_mm, np.sin(beam.angles_rad) / bin_mm
    origin = np.arange(views) * (bins + 2 * margin) + margin - first_mm / bin_mm + x[0] * cos + y[0] * sin
    table = np.stack([origin, cos * grid.pixel_mm[0], sin * grid.pixel_mm[1]], axis=1)
    return np.rint(table * ONE).astype(np.int64), margin


def smear(planes: np.ndarray, grid: Grid, beam: ParallelBeam) -> np.ndarray:
    """[view, even bin, one batch of planes] to [x, y, plane]."""
    count, size = planes.shape[2], grid.shape[0]
    if count > FEW_PLANES or not is_symmetric(grid, beam):
        return _smear_rows(planes, grid, beam, size)
    orbits = ray_orbits(beam)
    folded = np.concatenate([planes[..., plane].ravel()[orbits] for plane in range(count)], axis=-1)
    folded[[0, -1]] /= 2  # the views at 0 and 45 degrees are their own mirror images
    half = _smear_rows(folded, grid, beam, (size + 1) // 2)
    half[size // 2 :] /= 2  # and so is the middle row of an odd grid
    images = np.zeros((count, size, size), np.float32)
    for plane, image in enumerate(images):
        for symmetry, copy in enumerate(copies(image)):
            copy[: len(half)] += half[..., plane * len(SYMMETRIES) + symmetry]
    return np.moveaxis(images, 0, -1)


def smear_adjoint(planes: np.ndarray, grid: Grid, beam: ParallelBeam) -> np.ndarray:
    (views, bins), count = beam.shape, planes.shape[2]
    table, margin = view_table(grid, beam)
    image, sinogram = lane_buffer(grid.shape, count), lane_buffer((views, bins + 2 * margin), count)
    image[..., :count] = planes
    _run(image, sinogram, table, [((0, len(image)), part) for part in shares(views)], adjoint=True)
    return sinogram[:, margin:-margin, :count]


def _smear_rows(planes: np.ndarray, grid: Grid, beam: ParallelBeam, rows: int) -> np.ndarray:
    views, bins, count = planes.shape
    table, margin = view_table(grid, beam)
    image, sinogram = lane_buffer((rows, grid.shape[1]), count), lane_buffer((views, bins + 2 * margin), count)
    sinogram[:, margin:-margin, :count] = planes
    _run(image, sinogram, table, [(part, (0, views)) for part in shares(rows)], adjoint=False)
    return image[..., :count]


def _run(image: np.ndarray, sinogram: np.ndarray, table: np.ndarray, parts: list, adjoint: bool) -> None:
    arrays = (image.reshape(-1), sinogram.reshape(-1), table)
    map_threads(lambda part: smear_views(*arrays, image.shape[1], part[0], part[1], width_of(image), adjoint), parts)
