"""The few operations that OSEM is made of, and the CPU's way to do them."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numba import njit
from scipy import ndimage

from petac.pet.projector import Projector

Values = TypeVar("Values")


class Steps(Protocol[Values]):
    """`Values` are arrays or tensors, wherever the work is done."""

    def keep(self, values: np.ndarray) -> np.ndarray | Values:
        """Move a sinogram there if it fits. If not, its subsets go through `put` one at a time."""

    def put(self, values: np.ndarray | Values) -> Values: ...

    def get(self, values: Values) -> np.ndarray: ...

    def forward(self, image: Values, views: slice) -> Values:
        """Blur, and then project."""

    def adjoint(self, values: Values, views: slice) -> Values:
        """`values` may have length 1 on any axis."""

    def divide(self, weights: Values, expected: Values, least: float) -> Values:
        """Only where more than the least is expected. It may overwrite `expected`."""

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

    keep = get = put

    def forward(self, image: np.ndarray, views: slice) -> np.ndarray:
        return self.projector.forward(gaussian(image, self.sigma_voxels), views)

    def adjoint(self, values: np.ndarray, views: slice) -> np.ndarray:
        sinogram = np.broadcast_to(values, self.projector.sinogram_shape(views))
        return gaussian(self.projector.adjoint(sinogram, views), self.sigma_voxels)

    def divide(self, weights: np.ndarray, expected: np.ndarray, least: float) -> np.ndarray:
        return np.divide(weights, expected, out=expected, where=expected > least)

    def update(self, image: np.ndarray, ratios: np.ndarray, seen: np.ndarray, floor: float) -> None:
        _update(image.ravel(), ratios.ravel(), seen.ravel(), np.float32(floor))


@njit(nogil=True, cache=True, error_model="numpy")
def _update(image: np.ndarray, ratios: np.ndarray, seen: np.ndarray, floor: np.float32) -> None:
    for voxel in range(len(image)):
        value = image[voxel]
        image[voxel] = max(value * (ratios[voxel] / seen[voxel]), floor) if (value > 0) & (seen[voxel] > 0) else value
