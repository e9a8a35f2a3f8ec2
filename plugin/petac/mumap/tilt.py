"""What rebinning does to a scan. A tilted line sees other planes near its ends, which mimics a change of the skull."""

from dataclasses import replace

import numpy as np
from scipy import interpolate

from petac.pet.layout import Layout
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.rebin import average_planes
from petac.tomo.geometry import Grid


def added_by_tilts(
    activity: np.ndarray, mu_per_cm: np.ndarray, stack: Layout, grid: Grid, rebinned: Layout, views_alike: int = 1
) -> np.ndarray:
    """`[view, bin, tof, slab]`: the counts of the lines that were rebinned, less those of `stack`'s direct lines.

    Each of `stack`'s rings is a slab of the images. One view stands for each `views_alike`.
    """
    slabs, scanner = activity.shape[2], stack.scanner
    rise_mm = rebinned.segments[0].max_difference * rebinned.scanner.ring_spacing_mm
    last = int(np.clip(round(rise_mm / scanner.ring_spacing_mm), 1, slabs - 1))
    segments = Layout.of(scanner, 3, last, bins=1).segments
    tilted = replace(stack, segments=segments)
    if tilted.is_rebinned:
        return np.zeros(stack.shape, np.float32)
    to_planes = interpolate.CubicSpline(np.arange(slabs), np.eye(slabs))(np.arange(2 * slabs - 1) / 2)
    activity, mu_per_cm = (image @ to_planes.T.astype(np.float32) for image in (activity, mu_per_cm))
    projector, survival = Projector(tilted, grid), attenuation_factors(mu_per_cm, tilted, grid)
    added, direct = np.empty(stack.shape, np.float32), tilted.segment_planes[segments[len(segments) // 2]]
    for first in range(0, stack.views, views_alike):
        middle = slice(first + views_alike // 2, first + views_alike // 2 + 1)
        counts = projector.forward(activity, middle) * survival[middle]
        added[first : first + views_alike] = (average_planes(counts, tilted) - counts[..., direct])[..., ::2]
    return added
