"""The two loops of single-scatter simulation: from each point to each detector, then over pairs of detectors."""

import math

import numpy as np
from numba import njit

QUANTILES = 4
"""Along each path, time of flight sees the activity as this many equal lumps."""
X, Y, Z, FLUX, ATTENUATION, SURVIVAL, EMISSION, LUMPS = range(8)
"""The fields of a path: its direction, cos(incidence) / length^2, its integrals, then its length and its lumps."""
FIELDS = LUMPS + 1 + QUANTILES


@njit(nogil=True, cache=True, fastmath=True)
def trace_paths(
    image: np.ndarray, voxel_mm: np.ndarray, corner_mm: np.ndarray, points_mm: np.ndarray, detectors_mm: np.ndarray
) -> np.ndarray:
    """`[detector, point, field]`, through `image[x, y, z]`, which holds (mu per mm, activity)."""
    paths = np.zeros((len(detectors_mm), len(points_mm), FIELDS), np.float32)
    step_mm = min(voxel_mm[0], voxel_mm[1])
    running = np.zeros(int(np.sum(np.array(image.shape[:3]) * voxel_mm) / step_mm) + 2, np.float32)
    for point in range(len(points_mm)):
        i0, j0, k0 = (points_mm[point] - corner_mm) / voxel_mm
        for detector in range(len(detectors_mm)):
            to_x, to_y = detectors_mm[detector, 0], detectors_mm[detector, 1]
            x, y = to_x - points_mm[point, 0], to_y - points_mm[point, 1]
            z = detectors_mm[detector, 2] - points_mm[point, 2]
            length = math.sqrt(x * x + y * y + z * z)
            x, y, z = x / length, y / length, z / length
            di, dj, dk = x * step_mm / voxel_mm[0], y * step_mm / voxel_mm[1], z * step_mm / voxel_mm[2]
            i, j, k = i0 + di / 2, j0 + dj / 2, k0 + dk / 2
            attenuation, emission, steps = np.float32(0), np.float32(0), 0
            while 0 <= i < image.shape[0] and 0 <= j < image.shape[1] and 0 <= k < image.shape[2]:
                attenuation += image[np.uint32(i), np.uint32(j), np.uint32(k), 0]
                emission += image[np.uint32(i), np.uint32(j), np.uint32(k), 1]
                running[steps] = emission
                i, j, k, steps = i + di, j + dj, k + dk, steps + 1
            path = paths[detector, point]
            path[X], path[Y], path[Z], path[LUMPS] = x, y, z, length
            path[FLUX] = (x * to_x + y * to_y) / math.sqrt(to_x * to_x + to_y * to_y) / length**2
            path[ATTENUATION], path[EMISSION] = attenuation * step_mm, emission * step_mm
            path[SURVIVAL] = math.exp(-path[ATTENUATION])
            step = 0
            for lump in range(QUANTILES):
                while step < steps - 1 and running[step] < emission * (lump + 0.5) / QUANTILES:
                    step += 1
                path[LUMPS + 1 + lump] = (step + 0.5) * step_mm
    return paths


@njit(nogil=True, cache=True, fastmath=True)
def sum_pairs(
    paths: np.ndarray, strengths: np.ndarray, pairs: np.ndarray, table: np.ndarray, positions: int, position_mm: float
) -> np.ndarray:
    """`[pair, position along u]`, with u rising towards a pair's first detector.

    `table[cosine from -1 to 1]` holds the chance to scatter that way and be accepted, and mu's rise after it.
    """
    scatter = np.zeros((len(pairs), positions), np.float32)
    half = np.float32((len(table) - 1) / 2)
    for pair in range(len(pairs)):
        for point in range(len(strengths)):
            a, b = paths[pairs[pair, 0], point], paths[pairs[pair, 1], point]
            entry = np.uint32(half + np.float32(0.5) - half * (a[X] * b[X] + a[Y] * b[Y] + a[Z] * b[Z]))
            weight = table[entry, 0] * strengths[point] * a[FLUX] * b[FLUX]
            if weight == 0:
                continue
            from_a = weight * a[EMISSION] * a[SURVIVAL] * math.exp(-table[entry, 1] * b[ATTENUATION])
            from_b = weight * b[EMISSION] * b[SURVIVAL] * math.exp(-table[entry, 1] * a[ATTENUATION])
            if positions == 1:
                scatter[pair, 0] += from_a + from_b
                continue
            middle = (b[LUMPS] - a[LUMPS]) / 2
            for lump in range(LUMPS + 1, FIELDS):
                for u_mm, share in ((middle + a[lump], from_a), (middle - b[lump], from_b)):
                    scatter[pair, min(max(int(u_mm / position_mm + positions / 2), 0), positions - 1)] += (
                        share / QUANTILES
                    )
    return scatter
