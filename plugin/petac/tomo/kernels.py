"""The two inner loops of all tomography on a CPU. Each is its own adjoint when asked, so the pair cannot drift apart.

Positions are fixed-point integers, which give the index with a shift and the weight with a mask.
"""

import numpy as np
from numba import njit

from petac.tomo.lanes import load, multiply_add, store, zeros

FRACTION_BITS = 30
ONE = 1 << FRACTION_BITS

# Block sizes that keep the working set in the processor's first two caches.
_RAY_BLOCK, _STEP_BLOCK, _TILE_X, _TILE_Y = 8192, 24, 8, 48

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
    for tile_x in range(rows[0], rows[1], _TILE_X):
        for tile_y in range(0, size_y, _TILE_Y):
            count = min(_TILE_Y, size_y - tile_y)
            for view in range(views[0], views[1]):
                origin, along_x, along_y = table[view, 0], table[view, 1], table[view, 2]
                for x in range(tile_x, min(tile_x + _TILE_X, rows[1])):
                    position = origin + x * along_x + tile_y * along_y
                    start = x * size_y + tile_y
                    for pixel in range(start, start + count):
                        at, lower_share, upper_share = _split(position)
                        value = load(image, pixel, width)
                        if adjoint:
                            store(sinogram, at, multiply_add(value, lower_share, load(sinogram, at, width)))
                            store(sinogram, at + 1, multiply_add(value, upper_share, load(sinogram, at + 1, width)))
                        else:
                            value = multiply_add(load(sinogram, at, width), lower_share, value)
                            store(image, pixel, multiply_add(load(sinogram, at + 1, width), upper_share, value))
                        position += along_y
