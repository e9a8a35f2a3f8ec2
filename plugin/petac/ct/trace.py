"""A slice's re-projection, and the shadow that its metal casts in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from petac.tomo.geometry import Grid, ParallelBeam
from petac.tomo.on_device import fbp, project

_VIEWS_A_PIXEL = 1.25


@dataclass(frozen=True)
class Reprojection:
    """A virtual parallel scanner for square slices. Its unit of length is the pixel, which need not be square."""

    size: int

    @cached_property
    def grid(self) -> Grid:
        return Grid.square(self.size, 1.0)

    @cached_property
    def beam(self) -> ParallelBeam:
        return ParallelBeam.even(4 * round(self.size * _VIEWS_A_PIXEL / 4), 2 * round(self.size / np.sqrt(2)) + 8, 1.0)

    def project(self, image: np.ndarray) -> np.ndarray:
        return project(image, self.grid, self.beam)

    def reconstruct(self, sinogram: np.ndarray) -> np.ndarray:
        return fbp(sinogram, self.grid, self.beam, "ramp")

    def trace(self, metal: np.ndarray, margin: float = 1.0) -> np.ndarray:
        """The rays that pass within `margin` pixels of a metal pixel's centre."""
        inner = np.zeros_like(metal)
        inner[1:-1, 1:-1] = metal[2:, 1:-1] & metal[:-2, 1:-1] & metal[1:-1, 2:] & metal[1:-1, :-2]
        outline = np.argwhere(metal & ~inner) - (self.size - 1) / 2
        trace = np.zeros(self.beam.shape, bool)
        _shade(trace, outline, np.array(self.beam.angles_rad), margin)
        return trace


@njit(nogil=True, cache=True)
def _shade(trace: np.ndarray, points: np.ndarray, angles: np.ndarray, margin: float) -> None:
    middle = (trace.shape[1] - 1) / 2
    for view, angle in enumerate(angles):
        cos, sin = np.cos(angle), np.sin(angle)
        for point in range(len(points)):
            position = points[point, 0] * cos + points[point, 1] * sin + middle
            for bin_ in range(max(int(np.ceil(position - margin)), 0), min(int(position + margin) + 1, trace.shape[1])):
                trace[view, bin_] = True


@njit(nogil=True, cache=True)
def bridge(sinogram: np.ndarray, trace: np.ndarray) -> np.ndarray:
    """The sinogram with a straight line across each view's stretches of trace."""
    bridged = sinogram.copy()
    for view in range(len(sinogram)):
        row, left = bridged[view], 0
        for right in range(1, len(row)):
            if not trace[view, right]:
                for between in range(left + 1, right):
                    row[between] = row[left] + (row[right] - row[left]) * (between - left) / (right - left)
                left = right
    return bridged
