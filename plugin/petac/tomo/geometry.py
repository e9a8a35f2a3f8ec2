"""Image grids and beams, as immutable values.

A ray is the line of points with x cos(angle) + y sin(angle) = offset. Images are indexed [x, y], sinograms [view, bin].
"""

from dataclasses import dataclass

import numpy as np


def centred(count: int, step: float) -> np.ndarray:
    """`count` positions, `step` apart and symmetric about zero."""
    return (np.arange(count) - (count - 1) / 2) * step


@dataclass(frozen=True)
class Grid:
    """A plane of pixels, whose middle lies at `centre_mm` from the axis of rotation."""

    shape: tuple[int, int]
    pixel_mm: tuple[float, float]
    centre_mm: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def square(cls, size: int, pixel_mm: float) -> "Grid":
        return cls((size, size), (pixel_mm, pixel_mm))

    def positions_mm(self, axis: int) -> np.ndarray:
        return centred(self.shape[axis], self.pixel_mm[axis]) + self.centre_mm[axis]


@dataclass(frozen=True)
class ParallelBeam:
    """Any views of any bins. FBP needs views spread evenly over half a turn, and rising offsets."""

    angles_rad: tuple[float, ...]
    offsets_mm: tuple[float, ...]

    @classmethod
    def even(cls, views: int, bins: int, bin_mm: float) -> "ParallelBeam":
        return cls(tuple(np.arange(views) * np.pi / views), tuple(centred(bins, bin_mm)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.angles_rad), len(self.offsets_mm)

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """The angle and the offset of each [view, bin]."""
        angles, offsets = np.meshgrid(self.angles_rad, self.offsets_mm, indexing="ij")
        return angles, offsets


@dataclass(frozen=True)
class FanBeam:
    """An equiangular fan that makes one whole turn, with its source `source_mm` from the axis."""

    views: int
    bins: int
    bin_rad: float
    source_mm: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.views, self.bins

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """The angle and the offset of each [view, bin]."""
        fan = centred(self.bins, self.bin_rad)
        angles = np.arange(self.views)[:, None] * (2 * np.pi / self.views) + fan
        return angles, np.broadcast_to(self.source_mm * np.sin(fan), self.shape)


Beam = ParallelBeam | FanBeam
