"""Linear interpolation (LI) and normalised metal artefact reduction (NMAR; Meyer et al., Med Phys 37:5482, 2010).

Both work on the image's re-projection, and reconstruct only the change that they make to it, so the rest of the
image keeps its sharpness and noise. A stored CT is clipped at both ends, which spoils the re-projection even beside the
metal's trace. NMAR therefore iterates, taking a clipped pixel as a bound and not as a value.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac.ct.planes import doubled, grown, halved, padding
from petac.ct.trace import Reprojection, bridge
from petac.imaging.hounsfield import AIR_HU, CT_CEILING_HU

BRIGHT_HU = 2500
"""Whatever is brighter may be metal."""

_FAT_HU, _SOFT_HU, _BONE_HU = -100, 40, 350
_HALO_MM = 6.0
_STREAK_WIDTH_MM, _SPLIT_MM, _WEAK_STREAK_HU = 1.0, 16.0, 70.0
_PASSES, _PRIOR_UPDATES, _MOMENTUM = 4, 2, 0.5
_LEAST_PATH = 30_000  # HU x pixels added to the prior's projection, so that rays through air divide safely


@dataclass(frozen=True, eq=False)
class _Level:
    """A slice at one resolution, and what is known of each pixel."""

    ct: np.ndarray
    unknown: np.ndarray
    at_floor: np.ndarray
    trace: np.ndarray

    def refine(self, artefact: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One pass of NMAR: a better artefact image, and the slice without it."""
        scanner = Reprojection(len(self.ct))
        detail = self.ct - artefact - prior
        np.minimum(detail, 0, out=detail, where=self.at_floor)
        detail[self.unknown] = 0
        measured, expected = np.moveaxis(scanner.project(np.stack([detail, prior - AIR_HU], -1)), -1, 0)
        expected = np.maximum(expected, 0) + _LEAST_PATH
        change = scanner.reconstruct(measured - bridge(measured / expected, self.trace) * expected)
        return artefact + change, prior + detail - change


class MetalSlice:
    """A square slice in HU, of even size, with the pixels that its metal outshines."""

    def __init__(self, ct: np.ndarray, bright: np.ndarray, pixel_mm: float) -> None:
        self.ct = np.clip(ct, -1024, CT_CEILING_HU).astype(np.float32)
        self.bright, self.pixel_mm = bright, pixel_mm
        self.padding = padding(self.ct)
        unknown, at_floor = grown(bright) | self.padding, self.ct <= min(self.ct.min(), AIR_HU) + 2
        size = len(ct)
        self._fine = _Level(self.ct, unknown, at_floor, Reprojection(size).trace(bright, margin=1.5))
        coarse_trace = Reprojection(size // 2).trace(halved(bright) > 0, margin=1.0)
        self._coarse = _Level(halved(self.ct), halved(unknown) > 0, halved(at_floor) > 0.3, coarse_trace)

    def interpolated(self) -> np.ndarray:
        return _interpolate(self.ct, grown(self.bright), self._fine.trace)

    def coarse_interpolated(self) -> np.ndarray:
        return _interpolate(self._coarse.ct, halved(grown(self.bright)) > 0, self._coarse.trace)

    def normalised(self, coarse_interpolated: np.ndarray) -> np.ndarray:
        """NMAR, with a prior made of tissue classes."""
        halo = grown(halved(self.bright) > 0, round(_HALO_MM / self.pixel_mm / 2))
        prior = _tissue_classes(coarse_interpolated, halo)
        artefact = previous = np.zeros_like(prior)
        for count in range(_PASSES):
            refined, image = self._coarse.refine(artefact + _MOMENTUM * (artefact - previous), prior)
            previous, artefact = artefact if count else refined, refined
            if count < _PRIOR_UPDATES:
                prior = _tissue_classes(image, halo)
        return self._fine.refine(doubled(artefact), doubled(prior))[1]


def with_original_detail(ct: np.ndarray, nmar: np.ndarray, bright: np.ndarray, pixel_mm: float) -> np.ndarray:
    """A frequency split: NMAR's coarse image with the scan's own detail, wherever the streaks are weak.

    Interpolation discards all that the rays through the metal saw. Behind mild metal that is mostly anatomy,
    apart from the finest scale, which is noise, and the coarsest, which is beam hardening.
    """
    removed = np.where(grown(bright, 2), 0, np.clip(ct, -1024, CT_CEILING_HU) - nmar.astype(np.float32))

    def blurred(image: np.ndarray) -> np.ndarray:
        return doubled(doubled(ndimage.gaussian_filter(halved(halved(image)), _SPLIT_MM / pixel_mm / 4)))

    detail = doubled(ndimage.gaussian_filter(halved(removed), _STREAK_WIDTH_MM / pixel_mm / 2)) - blurred(removed)
    return nmar + detail / (1 + (blurred(removed**2) / _WEAK_STREAK_HU**2) ** 2)


def _interpolate(ct: np.ndarray, metal: np.ndarray, trace: np.ndarray) -> np.ndarray:
    scanner = Reprojection(len(ct))
    tissue = np.where(metal, np.float32(_SOFT_HU), ct)
    measured = scanner.project(tissue - AIR_HU)
    return tissue - scanner.reconstruct(measured - bridge(measured, trace))


def _tissue_classes(image: np.ndarray, halo: np.ndarray) -> np.ndarray:
    """Bone and lung keep their values; air, fat and soft tissue become flat, and lose their streaks."""
    smooth = ndimage.gaussian_filter(image, 0.6)
    classes = [smooth < -900, smooth < -500, halo, smooth < -50, smooth < _BONE_HU]
    return np.select(classes, [AIR_HU, smooth, _SOFT_HU, _FAT_HU, _SOFT_HU], smooth).astype(np.float32)
