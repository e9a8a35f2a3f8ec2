"""Ordinary-Poisson OSEM: every correction sits in the model, and the counts stay as they were measured."""

from collections.abc import Callable
from typing import Any

import numpy as np

from petac import devices
from petac.pet.layout import FWHM_PER_SIGMA, Layout
from petac.pet.osem_steps import ArraySteps, Lines, Steps, gaussian
from petac.pet.projector import Projector
from petac.pet.scatter import Scatter
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.geometry import Grid

_LEAST_VIEWS = 4
"""In a subset."""
_NOTHING = np.zeros((1, 1, 1, 1), np.float32)


def field_of_view(layout: Layout, grid: Grid) -> np.ndarray:
    """`[x, y, 1]`: the pixels that every view sees."""
    radius_mm = min(-layout.offsets_mm[0], layout.offsets_mm[-1]) + layout.central_bin_mm / 2
    return (np.hypot(grid.positions_mm(0)[:, None], grid.positions_mm(1)) <= radius_mm)[..., None]


def blur(image: np.ndarray, fwhm_mm: float | np.ndarray, layout: Layout, grid: Grid) -> np.ndarray:
    """A Gaussian that keeps the total, and is its own adjoint."""
    return gaussian(image, _sigma_voxels(fwhm_mm, layout, grid))


def _sigma_voxels(fwhm_mm: float | np.ndarray, layout: Layout, grid: Grid) -> np.ndarray:
    return fwhm_mm / FWHM_PER_SIGMA / np.diag(scanner_affine(layout, grid))[:3]


def subset_count(layout: Layout, wanted: int) -> int:
    return max(min(wanted, layout.views // _LEAST_VIEWS), 1)


class Osem:
    """One scan's model. Images are in counts a mm of path and a unit of sensitivity, whatever their voxel size."""

    def __init__(
        self,
        sinogram: Sinogram,
        grid: Grid,
        survival: np.ndarray | None = None,
        subsets: int = 21,
        psf_fwhm_mm: float = 0.0,
    ) -> None:
        layout = sinogram.layout
        # A line only touches the pixels beside it, so pixels finer than the bins need the rest of a bin's width.
        aperture = [max(layout.central_bin_mm**2 - pixel_mm**2, 0) / 6 for pixel_mm in grid.pixel_mm]
        aperture = [variance if variance > layout.central_bin_mm**2 / 24 else 0 for variance in aperture]
        fwhm_mm = np.sqrt(psf_fwhm_mm**2 + FWHM_PER_SIGMA**2 * np.array([*aperture, 0]))
        self._steps = steps = _steps(Projector(layout, grid), _sigma_voxels(fwhm_mm, layout, grid))
        self._sensitivity = steps.keep(sinogram.sensitivity)
        self._survival = None if survival is None else steps.keep(survival)
        self._randoms = steps.keep(_NOTHING if sinogram.randoms is None else sinogram.randoms)
        count = subset_count(layout, subsets)
        self._subsets = [slice(first, None, count) for first in range(count)]
        self._seen = [steps.adjoint(self._weights(views), views) for views in self._subsets]
        total = steps.get(sum(self._seen))
        self._support = field_of_view(layout, grid) & (total > 0)
        self._total_seen = max(total.sum(dtype=np.float64, where=self._support), 1e-30)
        self.take(sinogram.counts)

    def take(self, counts: np.ndarray) -> None:
        """Other counts in place of the sinogram's, which saves building the model again."""
        self._counts = self._steps.keep(counts)
        self._level = float(max(counts.sum(dtype=np.float64), 0) / self._total_seen)

    def run(
        self,
        iterations: int,
        scatter: np.ndarray | Scatter | None = None,
        start: np.ndarray | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> np.ndarray:
        """`scatter` is for one unit of sensitivity, as `single_scatter` gives it."""
        steps, updates = self._steps, iterations * len(self._subsets)
        level = self._level if start is None else start
        image = steps.put(np.multiply(self._support, level, dtype=np.float32, order="C"))
        background = steps.keep(_NOTHING if scatter is None else scatter)
        for done in range(updates):
            views, seen = self._subsets[done % len(self._subsets)], self._seen[done % len(self._subsets)]
            parts = self._counts, self._sensitivity, background, self._randoms
            lines = Lines(self._weights(views), *(self._of_views(part, views) for part in parts))
            ratio = steps.compare(steps.forward(image, views), lines, 1e-20 * self._level)
            steps.update(image, steps.adjoint(ratio, views), seen, 1e-9 * self._level)
            if progress:
                progress(done + 1, updates)
        return steps.get(image)

    def _weights(self, views: slice) -> Any:
        sensitivity = self._of_views(self._sensitivity, views)
        return sensitivity if self._survival is None else sensitivity * self._of_views(self._survival, views)

    def _of_views(self, values: Any, views: slice) -> Any:
        return self._steps.put(values[:] if len(values) == 1 else values[views])


def _steps(projector: Projector, sigma_voxels: np.ndarray) -> Steps:
    if device := devices.gpu():
        from petac.pet.tensor_steps import TensorSteps

        return TensorSteps(projector, sigma_voxels, device)
    return ArraySteps(projector, sigma_voxels)
