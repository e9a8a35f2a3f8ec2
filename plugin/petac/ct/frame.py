"""From a slice of any matrix and pixel size to one that the methods were made for, and back."""

from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch.nn import functional

from petac.imaging.hounsfield import CT_CEILING_HU

_PIXEL_RANGE_MM = (0.42, 1.4)  # of the training scans
_LARGEST_SIDE = 768
_STREAKED_HU = 300


@dataclass(frozen=True)
class Frame:
    """A square of even pixels, padded with air. Most CTs fit it as they are, and are not interpolated."""

    source_shape: tuple[int, int]
    shape: tuple[int, int]
    pixel_mm: float

    @classmethod
    def around(cls, shape: tuple[int, ...], spacing_mm: np.ndarray) -> "Frame":
        extent_mm = np.multiply(shape[:2], spacing_mm[:2])
        pixel_mm = max(float(np.clip(min(spacing_mm[:2]), *_PIXEL_RANGE_MM)), extent_mm.max() / _LARGEST_SIDE)
        if np.allclose(spacing_mm[:2], pixel_mm, rtol=0.05):
            return cls((shape[0], shape[1]), (shape[0], shape[1]), pixel_mm)
        width, height = np.maximum(np.rint(extent_mm / pixel_mm), 1).astype(int).tolist()
        return cls((shape[0], shape[1]), (width, height), pixel_mm)

    @property
    def size(self) -> int:
        return max(64, -(-max(self.shape) // 16) * 16)

    @property
    def source_pixel_mm2(self) -> float:
        return self.pixel_mm**2 * prod(self.shape) / prod(self.source_shape)

    def enter(self, image: np.ndarray, fill: float) -> np.ndarray:
        framed = np.full((self.size, self.size), fill, np.float32)
        framed[self._window] = _resized(image, self.shape)
        return framed

    def leave(self, framed: np.ndarray) -> np.ndarray:
        return _resized(framed[self._window], self.source_shape)

    def leave_corrected(self, corrected: np.ndarray, original: np.ndarray) -> np.ndarray:
        """Also gives back the detail that resampling lost, except where that detail was mostly streaks."""
        if self.shape == self.source_shape:
            return self.leave(corrected)
        original = np.clip(original, -1024, CT_CEILING_HU)
        smooth, corrected = _resized(_resized(original, self.shape), self.source_shape), self.leave(corrected)
        return corrected + (original - smooth) * np.clip(1 - abs(corrected - smooth) / _STREAKED_HU, 0, 1)

    @property
    def _window(self) -> tuple[slice, ...]:
        return tuple(slice((self.size - side) // 2, (self.size + side) // 2) for side in self.shape)


def _resized(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    image = np.ascontiguousarray(image, np.float32)
    if image.shape == shape:
        return image
    return functional.interpolate(torch.tensor(image)[None, None], shape, mode="bilinear", antialias=True)[0, 0].numpy()
