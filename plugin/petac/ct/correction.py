"""One slice, from its pixels to its tissue, its metal and its contrast."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage
from torch import nn

from petac.ct.examples import PADDING, inputs_of
from petac.ct.frame import Frame
from petac.ct.inference import Inputs, Seen, correct_projections, look_at_bright_parts, look_closely
from petac.ct.nmar import BRIGHT_HU, MetalSlice, with_original_detail
from petac.ct.planes import doubled, grown, pieces_touching

Method = Literal["dli", "dlp", "nmar", "li"]

_AIR_HU = -1000
_ONLY_METAL_HU = 9000  # neither enamel nor undiluted contrast comes near


@dataclass(frozen=True, eq=False)
class CorrectedSlice:
    metal: np.ndarray
    """The user's mask, or else `recognised`."""
    recognised: np.ndarray
    contrast: np.ndarray
    metal_mu_per_cm: np.ndarray
    tissue_hu: np.ndarray | None = None
    """With tissue in the metal's place. None if there is no metal, and so nothing to correct."""
    error_hu: np.ndarray | None = None


@dataclass(frozen=True)
class Corrector:
    method: Method
    frame: Frame
    image_network: nn.Module
    """It finds the metal for every method."""
    projection_network: nn.Module | None = None

    def correct(self, original: np.ndarray, user_mask: np.ndarray | None = None) -> CorrectedSlice:
        """The slice must have a bright or a marked pixel."""
        frame = self.frame
        ct = frame.enter(np.maximum(original, -1024), _AIR_HU)
        marked = None if user_mask is None else frame.enter(user_mask, 0) > 0
        bright = frame.enter(original >= BRIGHT_HU, 0) > 0.2
        if marked is not None and marked.any():
            bright = pieces_touching(bright, marked) | marked
        elif not bright.any():
            bright = ct == ct.max()
        inputs = inputs_of(ct, bright, frame.pixel_mm)
        seen = look_at_bright_parts(self.image_network, inputs)
        found = self._masks(seen, original, user_mask)
        if not found.metal.any():
            return found

        if self.method == "dli":
            seen = look_closely(self.image_network, inputs)
            found = self._masks(seen, original, user_mask)
            if not found.metal.any():
                return found
            tissue, error_hu = seen.hu, np.exp(seen.log_error_hu)
        else:
            # Bright enamel and contrast are measured well enough, and stay out of the trace.
            outshone = pieces_touching(bright, frame.enter(found.metal, 0) > 0)
            if outshone.any() and not np.array_equal(outshone, bright):
                inputs = inputs_of(ct, outshone, frame.pixel_mm)
            tissue = self._without_image_network(inputs)
            error_hu = ndimage.gaussian_filter(abs(inputs["nmar"] - doubled(inputs["interpolated"])), 2)
        tissue = frame.leave_corrected(np.where(inputs["kind"] == PADDING, ct, tissue), original)
        tissue = np.where(grown(found.contrast & (original >= BRIGHT_HU)), original, tissue)
        return CorrectedSlice(
            found.metal, found.recognised, found.contrast, found.metal_mu_per_cm, tissue, frame.leave(error_hu)
        )

    def _without_image_network(self, inputs: Inputs) -> np.ndarray:
        if self.projection_network is not None:
            return correct_projections(self.projection_network, inputs)
        if self.method == "li":
            return MetalSlice(inputs["ct"], inputs["bright"], self.frame.pixel_mm).interpolated()
        return with_original_detail(inputs["ct"], inputs["nmar"], inputs["bright"], self.frame.pixel_mm)

    def _masks(self, seen: Seen, original: np.ndarray, user_mask: np.ndarray | None) -> CorrectedSlice:
        bright = original >= BRIGHT_HU
        metal_logit, contrast_logit = self.frame.leave(seen.metal_logit), self.frame.leave(seen.contrast_logit)
        recognised = pieces_touching(metal_logit > 0, bright)
        recognised |= (original >= _ONLY_METAL_HU) & ~pieces_touching(bright, recognised)
        metal = recognised if user_mask is None else user_mask
        contrast = pieces_touching(contrast_logit > 0, bright) & ~metal
        return CorrectedSlice(metal, recognised, contrast, np.exp(self.frame.leave(seen.log_metal_mu)))
