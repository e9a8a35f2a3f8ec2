"""An image that is computed a slice at a time, so that it can be written and pictured without being whole in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from petac.imaging.volume import Volume

Window = tuple[slice, slice]
Part = Callable[[Window, int], np.ndarray]
"""The float32 values in that window of slice k."""


def slicewise(like: Volume, part: Part) -> Volume:
    """Its values answer only `shape`, `dtype`, `[i, j, k]` with ranges for i and j, and `np.asarray`."""
    return like.with_values(cast(np.ndarray, _Values(like.values.shape, part)))


@dataclass(frozen=True)
class _Values:
    shape: tuple[int, ...]
    part: Part
    dtype = np.dtype(np.float32)

    def __getitem__(self, where: tuple[slice, slice, slice | int]) -> np.ndarray:
        window, slices = where[:2], where[2]
        if not isinstance(slices, slice):
            return self.part(window, slices)
        i, j, chosen = (range(length)[along] for length, along in zip(self.shape, (*window, slices), strict=True))
        box = np.empty((len(i), len(j), len(chosen)), self.dtype, order="F")
        for place, k in enumerate(chosen):
            box[:, :, place] = self.part(window, k)
        return box

    def __array__(self) -> np.ndarray:
        return self[:, :, :]
