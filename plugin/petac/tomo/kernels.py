"""The two inner loops of all tomography on a CPU. Each is its own adjoint when asked, so the pair cannot drift apart.

Positions are fixed-point integers, which give the index with a shift and the weight with a mask.
"""

import numpy as np
from numba import njit

from petac.tomo.lanes import Vector, load, multiply_add, store, zeros

FRACTION_BITS = 30
ONE = 1 << FRACTION_BITS

# Block sizes that keep the working set in the processor's first two caches.
_RAY_BLOCK, _STEP_BLOCK, _TILE, _VIEW_BLOCK = 1024, 24, 16, 24

Width = tuple[int, ...]
Range = tuple[int, int]


@njit(inline="always")
def _split(position: int) -> tuple[int, np.float32, np.float32]:
    upper_share = np.float32(position & (ONE - 1)) * np.float32(1 / ONE)
    return position >> FRACTION_BITS, np.float32(1) - upper_share, upper_share


@njit(nogil=True, cache=True)
def walk_rays(
    image: np.ndarray,
    sums: np.ndarray,
    table: np.ndarray,
    step_mm: np.ndarray,
    strides: Range,
    rays: Range,
    steps: Range,
    width: Width,
    adjoint: bool,
) -> None:
    """Joseph's method: at each row that a ray crosses, interpolate between the two pixels beside it.

    A row of `table` is (ray, first step, last step + 1, position across at step 0, its change a step).
    """
    along, across = strides
    for ray_block in range(rays[0], rays[1], _RAY_BLOCK):
        for step_block in range(steps[0], steps[1], _STEP_BLOCK):
            block_end = min(step_block + _STEP_BLOCK, steps[1])
            for row in range(ray_block, min(ray_block + _RAY_BLOCK, rays[1])):
                first, end = max(table[row, 1], step_block), min(table[row, 2], block_end)
                if first >= end:
                    continue
                ray, slope = table[row, 0], table[row, 4]
                position = table[row, 3] + first * slope
                if adjoint:
                    value = multiply_add(load(sums, ray, width), step_mm[row], zeros(width))
                    for step in range(first, end):
                        index, lower_share, upper_share = _split(position)
                        at = step * along + index * across
                        store(image, at, multiply_add(value, lower_share, load(image, at, width)))
                        store(image, at + across, multiply_add(value, upper_share, load(image, at + across, width)))
                        position += slope
                else:
                    lower, upper = zeros(width), zeros(width)
                    for step in range(first, end):
                        index, lower_share, upper_share = _split(position)
                        at = step * along + index * across
                        lower = multiply_add(load(image, at, width), lower_share, lower)
                        upper = multiply_add(load(image, at + across, width), upper_share, upper)
                        position += slope
                    total = multiply_add(lower, step_mm[row], load(sums, ray, width))
                    store(sums, ray, multiply_add(upper, step_mm[row], total))


@njit(nogil=True, cache=True)
def smear_views(
    image: np.ndarray,
    sinogram: np.ndarray,
    table: np.ndarray,
    size_y: int,
    rows: Range,
    views: Range,
    width: Width,
    adjoint: bool,
) -> None:
    """Add to each pixel every view's value at the pixel's own offset.

    A row of `table` is one view's (position of pixel [0, 0] in the flat sinogram, its change along x, and along y).
    """
    for tile_x in range(rows[0], rows[1], _TILE):
        for tile_y in range(0, size_y, _TILE):
            for view_block in range(views[0], views[1], _VIEW_BLOCK):
                block = table[view_block : min(view_block + _VIEW_BLOCK, views[1])]
                for x in range(tile_x, min(tile_x + _TILE, rows[1])):
                    for y in range(tile_y, min(tile_y + _TILE, size_y), 1 if adjoint else 2):
                        if adjoint:
                            _scatter_pixel(load(image, x * size_y + y, width), sinogram, block, x, y, width)
                        else:
                            _gather_pixels(image, sinogram, block, x, y, size_y, width)


@njit(inline="always")
def _gather_pixels(
    image: np.ndarray, sinogram: np.ndarray, views: np.ndarray, x: int, y: int, size_y: int, width: Width
) -> None:
    """Two neighbours at once, so that one's arithmetic runs while the other's waits."""
    pixel, apart = x * size_y + y, min(1, size_y - 1 - y)
    first, second = load(image, pixel, width), load(image, pixel + apart, width)
    first_upper, second_upper = zeros(width), zeros(width)
    for view in range(len(views)):
        position = views[view, 0] + x * views[view, 1] + y * views[view, 2]
        at, lower_share, upper_share = _split(position)
        first = multiply_add(load(sinogram, at, width), lower_share, first)
        first_upper = multiply_add(load(sinogram, at + 1, width), upper_share, first_upper)
        at, lower_share, upper_share = _split(position + apart * views[view, 2])
        second = multiply_add(load(sinogram, at, width), lower_share, second)
        second_upper = multiply_add(load(sinogram, at + 1, width), upper_share, second_upper)
    store(image, pixel, multiply_add(first_upper, 1.0, first))
    store(image, pixel + apart, multiply_add(second_upper, 1.0, second))


@njit(inline="always")
def _scatter_pixel(value: Vector, sinogram: np.ndarray, views: np.ndarray, x: int, y: int, width: Width) -> None:
    for view in range(len(views)):
        at, lower_share, upper_share = _split(views[view, 0] + x * views[view, 1] + y * views[view, 2])
        store(sinogram, at, multiply_add(value, lower_share, load(sinogram, at, width)))
        store(sinogram, at + 1, multiply_add(value, upper_share, load(sinogram, at + 1, width)))
