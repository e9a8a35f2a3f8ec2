"""An array that knows where it lies in the patient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Volume:
    """`values[i, j, k]` lies at `affine @ (i, j, k, 1)`, in mm towards the patient's left, back and head (LPS)."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def with_values(self, values: np.ndarray) -> "Volume":
        """Other values on the same grid."""
        return Volume(values, self.affine)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def centre_mm(self) -> np.ndarray:
        return self.position_mm((np.array(self.values.shape) - 1) / 2)

    @property
    def corners_mm(self) -> np.ndarray:
        """The centres of the eight corner voxels."""
        return self.position_mm(np.array(list(np.ndindex(2, 2, 2))) * (np.array(self.values.shape) - 1))

    def position_mm(self, index: ArrayLike) -> np.ndarray:
        """Where voxel indices `[..., 3]` lie in the patient."""
        return np.asarray(index) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def index_of(self, position_mm: ArrayLike) -> np.ndarray:
        """The fractional voxel indices of patient positions `[..., 3]`."""
        return (np.asarray(position_mm) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def slice_bytes(self, dtype: np.dtype) -> Iterator[bytes]:
        """Each slice as files store it, with i running fastest."""
        for k in range(self.values.shape[2]):
            yield self.values[:, :, k].astype(dtype, copy=False).tobytes("F")

    def same_grid(self, other: "Volume") -> bool:
        """Whether both have the same voxels, up to the rounding of file headers."""
        if self.values.shape != other.values.shape:
            return False
        return bool(np.abs(self.index_of(other.corners_mm) - self.index_of(self.corners_mm)).max() < 0.02)
