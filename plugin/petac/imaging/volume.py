"""An array that knows where it lies in the patient."""

from dataclasses import dataclass

import numpy as np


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
