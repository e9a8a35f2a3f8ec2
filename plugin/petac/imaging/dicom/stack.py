"""Slices as the scanner laid them, which a tilted gantry or uneven steps put on no regular grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from petac.imaging.dicom.frames import Frame
from petac.imaging.limits import check_voxels
from petac.imaging.slicewise import Box, slicewise, whole
from petac.imaging.volume import Volume

_ROUNDING_MM = 0.11  # some scanners write positions to a tenth of a millimetre


@dataclass(frozen=True, eq=False)
class Stack:
    """Slice k starts at `origins_mm[k]`. The volume's affine takes the mean step, sheared by any tilt."""

    volume: Volume
    origins_mm: np.ndarray
    frames: list[Frame]

    @cached_property
    def _axes_mm(self) -> np.ndarray:
        """Columns: one pixel along a row, one down a column, and 1 mm along the normal."""
        in_plane = self.volume.affine[:3, :2]
        normal = np.cross(*in_plane.T)
        return np.column_stack([in_plane, normal / np.linalg.norm(normal)])

    @cached_property
    def _offsets(self) -> np.ndarray:
        """Each slice's origin from the first one's, in units of `_axes_mm`."""
        return np.linalg.solve(self._axes_mm, (self.origins_mm - self.origins_mm[0]).T).T

    @property
    def steps_mm(self) -> np.ndarray:
        return np.diff(self._offsets[:, 2])

    @property
    def is_tilted(self) -> bool:
        return bool(np.abs(self._offsets[:, :2] * self.volume.spacing_mm[:2]).max() > _ROUNDING_MM)

    @property
    def is_uneven(self) -> bool:
        heights_mm = self._offsets[:, 2]
        return bool(np.abs(heights_mm - np.linspace(0, heights_mm[-1], len(heights_mm))).max() > _ROUNDING_MM)

    @cached_property
    def grid(self) -> tuple[tuple[int, ...], np.ndarray]:
        """Shape and affine of an even, right-angled grid that holds every slice and keeps their orientation."""
        shape, affine = np.array(self.volume.values.shape), self.volume.affine.copy()
        if len(self.frames) > 1:
            height_mm = self._offsets[-1, 2]
            if self.is_uneven:
                shape[2] = round(height_mm / np.quantile(self.steps_mm, 0.25, method="lower")) + 1
            affine[:3, 2] = self._axes_mm[:, 2] * height_mm / (shape[2] - 1)
        if self.is_tilted:
            shifts = self._offsets[:, :2].round(2)
            low, high = np.floor(shifts.min(axis=0)), np.ceil(shifts.max(axis=0))
            shape[:2] += (high - low).astype(int)
            affine[:3, 3] += affine[:3, :2] @ low
        check_voxels(shape.tolist())
        return tuple(shape.tolist()), affine

    def position_mm(self, index: np.ndarray) -> np.ndarray:
        """Where a fractional index of `volume` truly lies."""
        origin_mm = [np.interp(index[2], np.arange(len(self.frames)), along) for along in self.origins_mm.T]
        return origin_mm + self._axes_mm[:, :2] @ index[:2]

    def plane_affine(self, k: int) -> np.ndarray:
        affine = self.volume.affine.copy()
        affine[:3, 3] = self.origins_mm[k]
        return affine

    def regular(self, values: np.ndarray, fill: float = 0, labels: bool = False) -> Volume:
        """Values of these slices on `grid`, in their own type: interpolated linearly, or nearest for labels."""
        return whole(self.regular_slices(values, fill, labels))

    def regular_slices(self, values: np.ndarray, fill: float = 0, labels: bool = False) -> Volume:
        """`regular`, resampled only as it is read."""
        shape, affine = self.grid
        if not (self.is_tilted or self.is_uneven):
            return Volume(values, affine)
        start = np.linalg.solve(self._axes_mm, affine[:3, 3] - self.origins_mm[0])
        shifts = (start - self._offsets)[:, :2].round(0 if labels else 2)
        heights_mm = self._offsets[:, 2]
        places = np.interp(np.linspace(0, heights_mm[-1], shape[2]), heights_mm, np.arange(len(heights_mm)))
        places = places.round(0 if labels else 3)

        def part(box: Box) -> np.ndarray:
            i, j, targets = (range(size)[along] for size, along in zip(shape, box, strict=True))
            planes = np.zeros((len(i), len(j), len(targets)), np.float32, order="F")
            for target, place in enumerate(places[box[2]]):
                for k in range(int(place), int(np.ceil(place)) + 1):
                    planes[:, :, target] += (1 - abs(place - k)) * _shifted(values, (i, j, k), shifts[k], fill)
            return (planes if values.dtype.kind == "f" else np.rint(planes)).astype(values.dtype, copy=False)

        return slicewise(shape, affine, part, values.dtype)


def _shifted(values: np.ndarray, where: tuple[range, range, int], shift: np.ndarray, fill: float) -> np.ndarray:
    """Slice k at the fractional indices `i + shift[0]` and `j + shift[1]`."""
    i, j, k = where
    if not shift.any() and i.stop <= values.shape[0] and j.stop <= values.shape[1]:
        return values[i.start : i.stop : i.step, j.start : j.stop : j.step, k].astype(np.float32, copy=False)
    steps, start = np.diag([i.step, j.step]), shift + np.array([i.start, j.start])
    plane = values[:, :, k].astype(np.float32)
    return ndimage.affine_transform(plane, steps, start, (len(i), len(j)), order=1, mode="grid-constant", cval=fill)
