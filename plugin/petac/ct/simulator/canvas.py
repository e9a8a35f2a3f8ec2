"""Drawing on a slice in mm, with x to the patient's left and y to the back."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from petac.tomo.geometry import centred

Point = tuple[float, float] | np.ndarray


@dataclass(frozen=True)
class Blob:
    """An ellipse for `power` 2, and ever closer to a rectangle above it."""

    centre_mm: Point
    radii_mm: tuple[float, float]
    angle_rad: float = 0.0
    power: float = 2.0
    lobes: tuple[complex, ...] = ()
    """The outline's relative ripple: harmonics 2, 3 and so on."""
    thread_mm: float = 0.0
    """The depth of a screw thread along the first axis."""

    def grown(self, by_mm: float) -> "Blob":
        return replace(self, radii_mm=(max(self.radii_mm[0] + by_mm, 0.1), max(self.radii_mm[1] + by_mm, 0.1)))

    def moved(self, by_mm: Point) -> "Blob":
        return replace(self, centre_mm=np.add(self.centre_mm, by_mm))

    def roughened(self, rng: np.random.Generator, ripple: float) -> "Blob":
        return replace(self, lobes=tuple(rng.normal(0, ripple, (4, 2)) @ [1, 1j] / [1, 1.2, 1.6, 2]))


def direction(angle_rad: float) -> np.ndarray:
    return np.array([np.cos(angle_rad), np.sin(angle_rad)])


def turn_and_stretch(angle_rad: float, stretch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A 2 x 2 matrix, which half of the time mirrors too."""
    cos, sin = direction(angle_rad)
    return np.array([[cos, -sin], [sin, cos]]) * stretch * [rng.choice([-1, 1]), 1]


@dataclass(frozen=True, eq=False)
class Canvas:
    values: np.ndarray
    pixel_mm: float

    @classmethod
    def filled(cls, size: int, pixel_mm: float, value: float) -> "Canvas":
        return cls(np.full((size, size), value, np.float32), pixel_mm)

    def blank(self) -> "Canvas":
        return Canvas.filled(len(self.values), self.pixel_mm, 0)

    @property
    def positions_mm(self) -> np.ndarray:
        return centred(len(self.values), self.pixel_mm).astype(np.float32)

    def points_mm(self, where: np.ndarray) -> np.ndarray:
        return self.positions_mm[np.argwhere(where)]

    def texture(self, rng: np.random.Generator, grain_mm: float) -> np.ndarray:
        """A smooth random field with a deviation near 1."""
        size = len(self.values)
        knots = int(size * self.pixel_mm / grain_mm) + 2
        weights = np.maximum(1 - abs(np.linspace(0, knots - 1, size)[:, None] - np.arange(knots)), 0)
        weights = ndimage.gaussian_filter1d(weights, size / knots / 3, axis=0).astype(np.float32)
        return 1.8 * weights @ rng.standard_normal((knots, knots), np.float32) @ weights.T

    def paint(self, blob: Blob, value: float | np.ndarray, edge_mm: float = 0.0) -> None:
        reach_mm = 1.8 * max(blob.radii_mm) + edge_mm + self.pixel_mm
        window = tuple(slice(*np.searchsorted(self.positions_mm, [c - reach_mm, c + reach_mm])) for c in blob.centre_mm)
        x, y = (self.positions_mm[part] - np.float32(c) for part, c in zip(window, blob.centre_mm, strict=True))
        turned = (x[:, None] + 1j * y + 1e-4) * np.complex64(np.exp(-1j * blob.angle_rad))
        long_mm, wide_mm = blob.radii_mm
        along = abs(turned.real) / long_mm
        across = abs(turned.imag) / (wide_mm + (blob.thread_mm * np.sin(2.2 * turned.real) if blob.thread_mm else 0))
        level = (along**blob.power + across**blob.power) ** (1 / blob.power)
        steepness = np.hypot(
            (along / level) ** (blob.power - 1) / long_mm, (across / level) ** (blob.power - 1) / wide_mm
        )
        bearing = turned / abs(turned)
        outline = 1 + sum((lobe * bearing**order).real for order, lobe in enumerate(blob.lobes, 2))
        cover = np.clip(0.5 + (outline - level) / steepness / (self.pixel_mm + edge_mm), 0, 1)
        self.values[window] += cover * (
            (value[window] if isinstance(value, np.ndarray) else value) - self.values[window]
        )

    def paint_bone(self, blob: Blob, rng: np.random.Generator, cortex_mm: float, marrow_hu: float | np.ndarray) -> None:
        self.paint(blob, rng.uniform(500, 900) + 150 * min(cortex_mm, 4), edge_mm=1.0)
        self.paint(blob.grown(-cortex_mm), marrow_hu, edge_mm=1.5)
