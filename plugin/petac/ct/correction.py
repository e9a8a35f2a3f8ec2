"""One slice, from its pixels to its tissue, its metal and its contrast."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage
from torch import nn

from petac.ct.examples import PADDING, inputs_of
from petac.ct.frame import Frame
from petac.ct.inference import Inputs, correct_projections, look_at_bright_parts, look_closely
from petac.ct.masks import Masks, find_masks
from petac.ct.nmar import BRIGHT_HU, MetalSlice, with_original_detail
from petac.ct.planes import doubled, grown, pieces_touching
from petac.imaging.hounsfield import AIR_HU

Method = Literal["dli", "dlp", "nmar", "li"]

_DLI_DETAIL_SHARE = 0.2  # the network keeps most faint detail by itself


@dataclass(frozen=True, eq=False)
class CorrectedSlice:
    masks: Masks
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
        ct = frame.enter(np.maximum(original, -1024), AIR_HU)
        bright = frame.enter(original >= BRIGHT_HU, 0) > 0
        if user_mask is not None and user_mask.any():
            marked = frame.enter(user_mask, 0) > 0
            bright = pieces_touching(bright, marked) | marked
        inputs = inputs_of(ct, bright, frame.pixel_mm)
        # A glance settles most slices with enamel or contrast, at a fraction of the cost.
        seen = look_at_bright_parts(self.image_network, inputs)
        masks = find_masks(seen, frame, original, user_mask)
        if self.method == "dli" and masks.metal.any():
            seen = look_closely(self.image_network, inputs)
            masks = find_masks(seen, frame, original, user_mask)
        if not masks.metal.any():
            return CorrectedSlice(masks)

        if self.method == "dli":
            detail = with_original_detail(inputs["ct"], seen.hu, bright, frame.pixel_mm) - seen.hu
            tissue, error_hu = seen.hu + _DLI_DETAIL_SHARE * detail, np.exp(seen.log_error_hu)
        else:
            # Bright enamel and contrast are measured well enough, and stay out of the trace.
            outshone = pieces_touching(bright, frame.enter(masks.metal, 0) > 0)
            if not np.array_equal(outshone, bright):
                inputs = inputs_of(ct, outshone, frame.pixel_mm)
            tissue = self._without_image_network(inputs)
            error_hu = ndimage.gaussian_filter(abs(inputs["nmar"] - doubled(inputs["interpolated"])), 2)
        tissue = frame.leave_corrected(np.where(inputs["kind"] == PADDING, ct, tissue), original)
        tissue = np.where(grown(masks.contrast & (original >= BRIGHT_HU)), original, tissue)
        return CorrectedSlice(masks, tissue, frame.leave(error_hu))

    def _without_image_network(self, inputs: Inputs) -> np.ndarray:
        if self.method == "li":
            return MetalSlice(inputs["ct"], inputs["bright"], self.frame.pixel_mm).interpolated()
        network = self.projection_network
        tissue = inputs["nmar"] if network is None else correct_projections(network, inputs)
        return with_original_detail(inputs["ct"], tissue, inputs["bright"], self.frame.pixel_mm)
