"""The implants of a corrected CT, and how much each attenuates."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac.ct.masks import Masks
from petac.ct.materials import METALS, nearest_metal
from petac.ct.planes import grown, pieces
from petac.imaging.volume import Volume

_GENEROUS_MASK = 1.15
_CAUTION = 0.92  # PET grows exponentially with mu, so an estimate that is too high harms more than one too low
_MU_RANGE_PER_CM = (0.2, METALS["gold"].mu_per_cm)


@dataclass(frozen=True)
class Implant:
    centre_mm: tuple[float, float, float]
    volume_ml: float
    material: str
    mu_per_cm: float
    """In the mu-map."""
    estimated: bool
    """False if the user named the material."""
    estimated_mu_per_cm: float
    """What the artefact suggests, whatever was named."""


def solid_metal_mu(found: Masks) -> np.ndarray:
    """The estimated mu of each piece of metal, and 0 elsewhere.

    A metal's mu over a mask that is too large would multiply the PET, so a user's mask that goes well past the metal
    that the scan shows is solid only where the two agree.
    """
    mu = np.zeros(found.metal.shape, np.float32)
    labels, _ = pieces(found.metal)
    plausible = grown(found.recognised)
    for number, window in enumerate(ndimage.find_objects(labels), 1):
        piece = labels[window] == number
        agreed = piece & found.recognised[window]
        if agreed.any():
            solid = piece if piece.sum() <= _GENEROUS_MASK * (piece & plausible[window]).sum() else agreed
            # The total that the network saw is spread over the user's pixels, if they are more.
            estimate = np.exp(np.log(found.metal_mu_per_cm[window][agreed]).mean()) * agreed.sum() / solid.sum()
            mu[window][solid] = np.clip(_CAUTION * estimate, *_MU_RANGE_PER_CM)
    return mu


def list_implants(solid_mu: dict[int, np.ndarray], grid: Volume, material: str | None) -> list[Implant]:
    """Join the pieces in neighbouring slices, given by their index. The largest comes first."""
    slices = sorted(solid_mu)
    implants = []
    for run in np.split(slices, np.flatnonzero(np.diff(slices) > 1) + 1) if slices else []:
        mu = np.stack([solid_mu[k] for k in run])
        labels, _ = ndimage.label(mu > 0, np.ones((3, 3, 3)))
        for number, window in enumerate(ndimage.find_objects(labels), 1):
            piece = labels[window] == number
            k, i, j = np.argwhere(piece).mean(0) + [part.start for part in window]
            x, y, z = grid.position_mm(np.array([i, j, run[0] + k])).tolist()
            estimate = float(mu[window][piece].mean())
            used = METALS[material].mu_per_cm if material else estimate
            volume_ml = float(piece.sum() * grid.voxel_ml)
            implants.append(
                Implant((x, y, z), volume_ml, material or nearest_metal(estimate), used, not material, estimate)
            )
    return sorted(implants, key=lambda implant: -implant.volume_ml)
