"""Single-slice rebinning: each oblique plane joins the direct plane that it crosses at its middle."""

from dataclasses import replace

import numpy as np

from petac.pet.layout import Layout, Segment
from petac.pet.sinogram import Sinogram


def rebin(sinogram: Sinogram) -> Sinogram:
    """Counts, randoms and sensitivities are summed, and time of flight is kept."""
    layout = sinogram.layout
    if layout.is_rebinned:
        return sinogram
    return replace(
        sinogram,
        counts=sum_planes(sinogram.counts, layout),
        layout=layout.rebinned(),
        sensitivity=sum_planes(sinogram.sensitivity, layout),
        randoms=None if sinogram.randoms is None else sum_planes(sinogram.randoms, layout),
    )


def image_planes_of(segment: Segment, layout: Layout) -> slice:
    """The rebinned planes that a segment's planes join."""
    if layout.is_rebinned:
        return slice(0, segment.planes, 1)
    first = round(segment.half_rings[0]) + layout.scanner.rings - 1
    return slice(first, first + (segment.planes - 1) * segment.step + 1, segment.step)


def sum_planes(values: np.ndarray, layout: Layout) -> np.ndarray:
    """Rebin anything that adds up, such as counts. Planes are the last axis."""
    total = np.zeros((*values.shape[:-1], layout.image_planes), np.float32)
    for segment, planes in layout.segment_planes.items():
        total[..., image_planes_of(segment, layout)] += values[..., planes]
    return total


def average_planes(factors: np.ndarray, layout: Layout) -> np.ndarray:
    """Rebin factors, such as attenuation's: the mean over each plane's ring pairs."""
    pairs = layout.ring_pairs
    return sum_planes(factors * pairs, layout) / np.maximum(sum_planes(pairs, layout), 1)
