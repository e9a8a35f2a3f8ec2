"""The few operations that OSEM is made of, and the CPU's way to do them."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numba import njit
from scipy import ndimage

from petac.pet.projector import Projector
from petac.pet.scatter import Scatter
from petac.tomo.threads import map_threads

Values = TypeVar("Values")


@dataclass(frozen=True)
class Lines(Generic[Values]):
    """Expected counts = weights x projection + sensitivity x scatter + randoms. Any axis may have length 1."""

    weights: Values
    counts: Values
    sensitivity: Values
    scatter: Values
    randoms: Values


class Steps(Protocol[Values]):
    """`Values` are arrays or tensors, wherever the work is done."""

    def keep(self, values: np.ndarray | Scatter) -> np.ndarray | Scatter | Values:
        """Move a sinogram there if it fits. If not, its subsets go through `put` one at a time."""

    def put(self, values: np.ndarray | Values) -> Values: ...

    def get(self, values: Values) -> np.ndarray: ...

    def forward(self, image: Values, views: slice) -> Values:
        """Blur, and then project."""

    def adjoint(self, values: Values, views: slice) -> Values:
        """`values` may have length 1 on any axis."""

    def compare(self, projected: Values, lines: Lines[Values], least: float) -> Values:
        """Weighted counts over expected counts, or 0 where too few are expected. It may overwrite `projected`."""

    def update(self, image: Values, ratios: Values, seen: Values, floor: float) -> None:
        """A voxel that the subset does not see is left alone, and none falls to 0, from which it cannot come back."""


def gaussian(values: np.ndarray, sigma_voxels: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(values, sigma_voxels, truncate=3) if sigma_voxels.any() else values


@dataclass(frozen=True, eq=False)
class ArraySteps:
    projector: Projector
    sigma_voxels: np.ndarray

    def put(self, values: np.ndarray) -> np.ndarray:
        return values

    get = put

    def keep(self, values: np.ndarray | Scatter) -> np.ndarray | Scatter:
        return values

    def forward(self, image: np.ndarray, views: slice) -> np.ndarray:
        return self.projector.forward(gaussian(image, self.sigma_voxels), views)

    def adjoint(self, values: np.ndarray, views: slice) -> np.ndarray:
        sinogram = np.broadcast_to(values, self.projector.sinogram_shape(views))
        return gaussian(self.projector.adjoint(sinogram, views), self.sigma_voxels)

    def compare(self, projected: np.ndarray, lines: Lines[np.ndarray], least: float) -> np.ndarray:
        parts = lines.counts, lines.weights, lines.sensitivity, lines.scatter, lines.randoms
        for part in parts:
            np.broadcast_to(part, projected.shape)  # raises where the kernel would read out of bounds

        def rows(values: np.ndarray, view: int) -> np.ndarray:
            values = values[view % len(values)]
            if values.shape[2] == 1:
                values = values.repeat(projected.shape[3], axis=2)
            return np.require(values, np.float32, ["C", "W"])

        def compare_view(view: int) -> None:
            _compare(projected[view], tuple(rows(part, view) for part in parts), np.float32(least))

        map_threads(compare_view, range(len(projected)))
        return projected

    def update(self, image: np.ndarray, ratios: np.ndarray, seen: np.ndarray, floor: float) -> None:
        _update(image.ravel(), ratios.ravel(), seen.ravel(), np.float32(floor))


@njit(nogil=True, cache=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _compare(projected: np.ndarray, parts: tuple[np.ndarray, ...], least: np.float32) -> None:
    for at in np.ndindex(projected.shape[:2]):
        row, counts, weights = projected[at], _row(parts[0], at), _row(parts[1], at)
        sensitivity, scatter, randoms = _row(parts[2], at), _row(parts[3], at), _row(parts[4], at)
        for plane in range(len(row)):
            expected = weights[plane] * row[plane] + sensitivity[plane] * scatter[plane] + randoms[plane]
            row[plane] = weights[plane] / expected * counts[plane] if expected > least else 0


@njit(inline="always")
def _row(values: np.ndarray, at: tuple[int, ...]) -> np.ndarray:
    return values[min(at[0], values.shape[0] - 1), min(at[1], values.shape[1] - 1)]


@njit(nogil=True, cache=True, error_model="numpy")
def _update(image: np.ndarray, ratios: np.ndarray, seen: np.ndarray, floor: np.float32) -> None:
    for voxel in range(len(image)):
        value = image[voxel]
        image[voxel] = max(value * (ratios[voxel] / seen[voxel]), floor) if (value > 0) & (seen[voxel] > 0) else value
