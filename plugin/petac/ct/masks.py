"""What the bright parts of a slice are, and how the metal goes back into the corrected image."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from petac.ct.frame import Frame
from petac.ct.inference import Seen
from petac.ct.nmar import BRIGHT_HU
from petac.ct.planes import grown, pieces, pieces_touching
from petac.imaging.hounsfield import CT_CEILING_HU

_ONLY_METAL_HU = 12000  # neither enamel nor undiluted contrast comes near
_LEAST_METAL_HU, _DOUBTFUL_METAL_HU = 1800, 2100
_BRANCH_MM2, _BRANCH_MU_PER_CM = 40.0, 0.5  # beside a filled vein, a spot smaller and weaker is a branch of it
_POSSIBLE, _LIKELY, _GATHERED, _SURE = 0.13, 0.7, 0.75, 0.9
_LEAST_METAL_PIXELS, _LEAST_METAL_SHARE = 4, 0.12


@dataclass(frozen=True, eq=False)
class Masks:
    metal: np.ndarray
    """The user's mask, or else `recognised`."""
    recognised: np.ndarray
    contrast: np.ndarray
    metal_probability: np.ndarray
    metal_mu_per_cm: np.ndarray

    def with_metal(self, tissue_hu: np.ndarray, original: np.ndarray, solid: np.ndarray) -> np.ndarray:
        """The implant as it was scanned, with its blurred edge. It is dimmer where it may be only halo."""
        # The densest metal starves the detector and can come out dark inside.
        implant = np.where(solid & (original < _DOUBTFUL_METAL_HU), min(original.max(), CT_CEILING_HU), original)
        doubt = np.clip((_SURE - self.metal_probability) / (_SURE - 0.5), 0, 1)
        implant = implant - doubt * np.maximum(implant - _DOUBTFUL_METAL_HU, 0)
        edge = grown(self.metal, 2) & (self.metal_probability > _POSSIBLE) & (original > tissue_hu)
        return np.select([self.metal, edge], [implant, np.minimum(original, _DOUBTFUL_METAL_HU)], tissue_hu)


def find_masks(seen: Seen, frame: Frame, original: np.ndarray, user_mask: np.ndarray | None) -> Masks:
    bright = original >= BRIGHT_HU
    metal, contrast = expit(frame.leave(seen.metal_logit)), expit(frame.leave(seen.contrast_logit))
    mu_per_cm = np.exp(frame.leave(seen.log_metal_mu))
    patches, _ = pieces(grown(bright))
    vein = _veins(patches, bright, metal, contrast, mu_per_cm, frame.source_pixel_mm2)
    metal = np.where(vein, 0, np.minimum(metal + contrast * bright, 1))
    metal = _gathered(patches, bright, metal)
    metal[original >= _ONLY_METAL_HU] = 1
    recognised = pieces_touching(metal > 0.5, bright & (metal > _LIKELY))
    if user_mask is not None:
        # The user overrules the network, wherever the scan is bright enough to allow it.
        recognised |= user_mask & ~pieces_touching(user_mask, recognised) & (original >= _LEAST_METAL_HU)
    chosen = recognised if user_mask is None else user_mask
    in_vein = pieces_touching((contrast > 0.5) | vein & bright, vein & bright) & ~grown(chosen)
    probability = metal if user_mask is None else user_mask.astype(np.float32)
    return Masks(chosen, recognised, in_vein, probability, mu_per_cm)


def _sums(patches: np.ndarray, *images: np.ndarray) -> list[np.ndarray]:
    """Of each image over each patch, by the patch's number."""
    inside = patches > 0
    return [np.bincount(patches[inside], image[inside], minlength=1) for image in images]


def _gathered(patches: np.ndarray, bright: np.ndarray, metal: np.ndarray) -> np.ndarray:
    """A patch may surely hold a filling, though no one pixel surely does. Its likeliest pixels are then taken."""
    area, expected = _sums(patches, bright, metal)
    peak = np.full(len(area), _POSSIBLE)
    np.maximum.at(peak, patches[bright], metal[bright])
    holds_metal = expected > np.maximum(_LEAST_METAL_PIXELS, _LEAST_METAL_SHARE * area)
    gain = np.where(holds_metal, np.maximum(_GATHERED / peak, 1), 1).astype(np.float32)
    return np.minimum(metal * gain[patches], 1)


def _veins(
    patches: np.ndarray,
    bright: np.ndarray,
    metal: np.ndarray,
    contrast: np.ndarray,
    mu_per_cm: np.ndarray,
    pixel_mm2: float,
) -> np.ndarray:
    """The bright patches that are contrast. Each is judged whole: half a screw or half a vein is wrong either way."""
    area, as_metal, as_contrast, attenuation = _sums(patches, bright, metal, contrast, metal * mu_per_cm)
    is_vein = as_contrast > np.maximum(as_metal, area / 4)
    small = area * pixel_mm2 < _BRANCH_MM2
    if not (is_vein & ~small).any():
        return np.zeros_like(bright)
    return (is_vein | small & (attenuation < _BRANCH_MU_PER_CM * as_metal))[patches]
