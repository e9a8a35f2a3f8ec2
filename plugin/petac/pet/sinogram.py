"""Counts, with all that is known of how they were measured."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout
from petac.tomo.geometry import Grid


@dataclass(frozen=True, eq=False)
class Sinogram:
    """Expected counts = sensitivity x (survival x projection + scatter) + randoms.

    Arrays are float32 `[view, bin, tof, plane]`; `sensitivity` and `randoms` may have length 1 on an axis.
    """

    counts: np.ndarray
    layout: Layout
    sensitivity: np.ndarray
    """The ring pairs that a plane sums (1 for means), times the detectors' efficiency, which is 0 in gaps."""
    randoms: np.ndarray | None = None
    acquisition: Acquisition = field(default_factory=Acquisition)
    notes: tuple[str, ...] = ()
    """What was assumed or decided on reading."""
    has_norm: bool = False

    def __post_init__(self) -> None:
        if self.counts.shape != self.layout.shape:
            raise ValueError(f"counts of shape {self.counts.shape} do not fit a layout of {self.layout.shape}")

    @classmethod
    def of(cls, counts: np.ndarray, layout: Layout, **rest: Any) -> "Sinogram":
        """From ideal detectors, each plane holding the sum of its ring pairs."""
        return cls(counts.astype(np.float32, copy=False), layout, layout.ring_pairs.reshape(1, 1, 1, -1), **rest)

    def without_tof(self) -> "Sinogram":
        tof_bins = self.layout.tof_bins
        if tof_bins == 1:
            return self
        return replace(
            self,
            counts=self.counts.sum(axis=2, keepdims=True),
            layout=self.layout.without_tof(),
            sensitivity=self.sensitivity.mean(axis=2, keepdims=True),
            randoms=None if self.randoms is None else self.randoms.mean(axis=2, keepdims=True) * tof_bins,
        )

    def normalised(self) -> np.ndarray:
        """(counts - randoms) / sensitivity, interpolated along each view across the gaps."""
        live = self.sensitivity > 0
        net = self.counts if self.randoms is None else self.counts - self.randoms
        values = net * np.divide(1, self.sensitivity, out=np.zeros_like(self.sensitivity), where=live)
        if live.shape[1] > 1 and not live.all():
            for view, live_bins in zip(values, np.broadcast_to(live, (len(values), *live.shape[1:])), strict=True):
                view[...] = _across_gaps(view, live_bins)
        return values

    def affine(self, grid: Grid) -> np.ndarray:
        """Where an image `[x, y, layout.image_planes]` on that grid lies in the patient."""
        return self.acquisition.to_patient @ scanner_affine(self.layout, grid)


def scanner_affine(layout: Layout, grid: Grid) -> np.ndarray:
    """From an image's indices to mm in the scanner's frame."""
    spacing = np.array([*grid.pixel_mm, layout.image_plane_mm])
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = np.array([*grid.centre_mm, 0]) - (np.array([*grid.shape, layout.image_planes]) - 1) / 2 * spacing
    return affine


def _across_gaps(view: np.ndarray, live: np.ndarray) -> np.ndarray:
    bins = np.arange(len(view)).reshape(-1, 1, 1)
    before = np.maximum.accumulate(np.where(live, bins, 0), axis=0)
    after = np.minimum.accumulate(np.where(live, bins, len(view) - 1)[::-1], axis=0)[::-1]
    share = (bins - before) / np.maximum(after - before, 1)
    return (1 - share) * np.take_along_axis(view, before, axis=0) + share * np.take_along_axis(view, after, axis=0)
