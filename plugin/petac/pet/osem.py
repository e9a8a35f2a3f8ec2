"""Ordinary-Poisson OSEM: every correction sits in the model, and the counts stay as they were measured."""

from collections.abc import Callable

import numpy as np
from numba import njit
from scipy import ndimage

from petac.pet.layout import FWHM_PER_SIGMA, Layout
from petac.pet.projector import Projector
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.geometry import Grid

_LEAST_VIEWS = 4
"""In a subset."""


def field_of_view(layout: Layout, grid: Grid) -> np.ndarray:
    """`[x, y, 1]`: the pixels that every view sees."""
    radius_mm = min(-layout.offsets_mm[0], layout.offsets_mm[-1]) + layout.central_bin_mm / 2
    return (np.hypot(grid.positions_mm(0)[:, None], grid.positions_mm(1)) <= radius_mm)[..., None]


def blur(image: np.ndarray, fwhm_mm: float | np.ndarray, layout: Layout, grid: Grid) -> np.ndarray:
    """A Gaussian that keeps the total, and is its own adjoint."""
    if not np.any(fwhm_mm):
        return image
    return ndimage.gaussian_filter(
        image, fwhm_mm / FWHM_PER_SIGMA / np.diag(scanner_affine(layout, grid))[:3], truncate=3
    )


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
        self._sinogram, self._survival, self._projector = sinogram, survival, Projector(layout, grid)
        # A line only touches the pixels beside it, so pixels finer than the bins need the rest of a bin's width.
        aperture = [max(layout.central_bin_mm**2 - pixel_mm**2, 0) / 6 for pixel_mm in grid.pixel_mm]
        aperture = [variance if variance > layout.central_bin_mm**2 / 24 else 0 for variance in aperture]
        self._fwhm_mm = np.sqrt(psf_fwhm_mm**2 + FWHM_PER_SIGMA**2 * np.array([*aperture, 0]))
        count = subset_count(layout, subsets)
        self._subsets = [slice(first, None, count) for first in range(count)]
        self._seen = [
            self._adjoint(np.broadcast_to(self._weights(views), self._counts(views).shape), views)
            for views in self._subsets
        ]
        total = np.zeros(self._projector.image_shape, np.float32)
        for seen in self._seen:
            total += seen
        self._support = field_of_view(layout, grid) & (total > 0)
        counts = max(sinogram.counts.sum(dtype=np.float64), 0)
        self._level = counts / max(total.sum(dtype=np.float64, where=self._support), 1e-30)

    def run(
        self,
        iterations: int,
        scatter: np.ndarray | None = None,
        start: np.ndarray | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> np.ndarray:
        """`scatter` is for one unit of sensitivity, as `single_scatter` gives it."""
        image = np.multiply(self._support, self._level if start is None else start, dtype=np.float32, order="C")
        steps = iterations * len(self._subsets)
        for step in range(steps):
            views, seen = self._subsets[step % len(self._subsets)], self._seen[step % len(self._subsets)]
            weights = self._weights(views)
            expected = self._projector.forward(self._blur(image), views)
            expected *= weights
            if scatter is not None:
                expected += scatter[views] * _of_views(self._sinogram.sensitivity, views)
            if self._sinogram.randoms is not None:
                expected += _of_views(self._sinogram.randoms, views)
            ratio = np.divide(weights, expected, out=expected, where=expected > 1e-20 * self._level)
            ratio *= self._counts(views)
            _update(image.ravel(), self._adjoint(ratio, views).ravel(), seen.ravel(), np.float32(1e-9 * self._level))
            if progress:
                progress(step + 1, steps)
        return image

    def _counts(self, views: slice) -> np.ndarray:
        return self._sinogram.counts[views]

    def _weights(self, views: slice) -> np.ndarray:
        sensitivity = _of_views(self._sinogram.sensitivity, views)
        return sensitivity if self._survival is None else sensitivity * self._survival[views]

    def _blur(self, image: np.ndarray) -> np.ndarray:
        return blur(image, self._fwhm_mm, self._projector.layout, self._projector.grid)

    def _adjoint(self, values: np.ndarray, views: slice) -> np.ndarray:
        return self._blur(self._projector.adjoint(values, views))


@njit(nogil=True, cache=True, error_model="numpy")
def _update(image: np.ndarray, ratios: np.ndarray, seen: np.ndarray, floor: np.float32) -> None:
    """A voxel that the subset does not see is left alone, and none falls to 0, from which it could never come back."""
    for voxel in range(len(image)):
        value = image[voxel]
        image[voxel] = max(value * (ratios[voxel] / seen[voxel]), floor) if (value > 0) & (seen[voxel] > 0) else value


def _of_views(values: np.ndarray, views: slice) -> np.ndarray:
    return values if len(values) == 1 else values[views]


def osem(
    sinogram: Sinogram,
    grid: Grid,
    *,
    survival: np.ndarray | None = None,
    scatter: np.ndarray | None = None,
    iterations: int = 2,
    subsets: int = 21,
    psf_fwhm_mm: float = 0.0,
) -> np.ndarray:
    """The image `[x, y, z]`, from `attenuation_factors` and `single_scatter` if they are given."""
    return Osem(sinogram, grid, survival, subsets, psf_fwhm_mm).run(iterations, scatter)
