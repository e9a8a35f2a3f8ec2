"""An image that is computed as it is read, so that it can be written and pictured without being whole in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from petac.imaging.volume import Volume

Box = tuple[slice, ...]


def slicewise(
    shape: tuple[int, ...], affine: np.ndarray, part: Callable[[Box], np.ndarray], dtype: DTypeLike = np.float32
) -> Volume:
    """A volume whose `part` gives the values in a box.

    Its values answer only `shape`, `dtype`, `transpose`, `[i, j, k]` with ranges for i and j, and `np.asarray`.
    """
    return Volume(cast(np.ndarray, _Values(shape, np.dtype(dtype), part)), affine)


def whole(volume: Volume) -> Volume:
    return volume.with_values(np.asarray(volume.values))


@dataclass(frozen=True)
class _Values:
    shape: tuple[int, ...]
    dtype: np.dtype
    part: Callable[[Box], np.ndarray]

    def __getitem__(self, where: tuple[slice, slice, slice | int]) -> np.ndarray:
        i, j, k = where
        return self.part((i, j, k)) if isinstance(k, slice) else self.part((i, j, slice(k, k + 1)))[:, :, 0]

    def __array__(self) -> np.ndarray:
        values = np.empty(self.shape, self.dtype, order="F")
        for k in range(self.shape[2]):
            values[:, :, k] = self[:, :, k]
        return values

    def transpose(self, order: Sequence[int]) -> "_Values":
        def part(box: Box) -> np.ndarray:
            return self.part(tuple(box[axis] for axis in np.argsort(order))).transpose(order)

        return _Values(tuple(self.shape[axis] for axis in order), self.dtype, part)
