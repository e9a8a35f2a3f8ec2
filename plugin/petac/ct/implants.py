"""The implants of a corrected CT, and how much each attenuates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac.ct.masks import Masks
from petac.ct.materials import METALS, NamedMetals, nearest_metal
from petac.ct.planes import grown, pieces
from petac.errors import InputError
from petac.imaging.volume import Volume

_GENEROUS_MASK = 1.15
_CAUTION_BY_ATTENUATION = ((0.4, 1.0), (1, 0.85))
"""PET grows exponentially with mu times the path, so the greater that is, the more too high an estimate harms."""
_MOST_MU_BY_THICKNESS_MM = ((8, 12), (METALS["gold"].mu_per_cm, METALS["copper"].mu_per_cm))
"""Gold and amalgam come no thicker than a tooth."""
_LEAST_MU_PER_CM = 0.2
_VOXEL = np.dtype([("index", np.int32, 3), ("mu_per_cm", np.float32), ("filled", np.float32)])


@dataclass(frozen=True)
class Implant:
    centre_mm: tuple[float, float, float]
    volume_ml: float
    material: str
    mu_per_cm: float
    """In the mu-map, where the metal fills a voxel."""
    estimated: bool
    """False if the user named the material."""
    estimated_mu_per_cm: float
    """What the artefact suggests, whatever was named."""


def solid_metal(found: Masks, k: int, pixel_mm: float) -> np.ndarray:
    """A record for each metal voxel of slice `k`: its `index`, estimated `mu_per_cm`, and the share that is `filled`.

    A metal's mu over a mask that is too large would multiply the PET. So a user's mask that goes a little past the
    metal that the scan shows is diluted, and one that goes well past it is solid only where the two agree.
    """
    mu, filled = np.zeros((2, *found.metal.shape), np.float32)
    labels, _ = pieces(found.metal)
    plausible = grown(found.recognised)
    for number, window in enumerate(ndimage.find_objects(labels), 1):
        piece = labels[window] == number
        agreed = piece & found.recognised[window]
        if agreed.any():
            solid = piece if piece.sum() <= _GENEROUS_MASK * (piece & plausible[window]).sum() else agreed
            share = agreed.sum() / solid.sum()
            estimate = np.exp(np.log(found.metal_mu_per_cm[window][agreed]).mean())
            thickness_mm = 2 * pixel_mm * ndimage.distance_transform_edt(np.pad(agreed, 1)).max()
            caution = np.interp(estimate * thickness_mm / 10, *_CAUTION_BY_ATTENUATION)
            most = np.interp(thickness_mm, *_MOST_MU_BY_THICKNESS_MM)
            mu[window][solid] = np.clip(caution * estimate * share, _LEAST_MU_PER_CM, most)
            filled[window][solid] = min(_GENEROUS_MASK * share, 1)
    i, j = mu.nonzero()
    return np.rec.fromarrays([np.stack([i, j, np.full_like(i, k)], 1), mu[i, j], filled[i, j]], _VOXEL)


def place_implants(
    solids: Sequence[np.ndarray], grid: Volume, named: NamedMetals, mu: Mapping[int, np.ndarray]
) -> list[Implant]:
    """Join `solid_metal`'s voxels, given in the order of their slices, into implants, and write them into `mu`.

    The largest comes first.
    """
    implants, voxels = [], np.concatenate([np.empty(0, _VOXEL), *solids])
    for number, part in enumerate(sorted(_joined(voxels), key=len, reverse=True), 1):
        material, estimate = named.get(number, named.get(None)), float(part["mu_per_cm"].mean())
        used = METALS[material].mu_per_cm if material else estimate
        values = used * part["filled"] if material else part["mu_per_cm"]
        i, j, slices = part["index"].T
        for k in np.unique(slices):
            mu[k][i[slices == k], j[slices == k]] = values[slices == k]
        x, y, z = grid.position_mm(part["index"].mean(0)).tolist()
        volume_ml = float(len(part) * grid.voxel_ml)
        implants.append(
            Implant((x, y, z), volume_ml, material or nearest_metal(estimate), used, not material, estimate)
        )
    if (last := max(filter(None, named), default=0)) > len(implants):
        raise InputError(f"a material is named for implant {last}, but the CT has {len(implants)}")
    return implants


def _joined(voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Within the box around each run of slices, since joining whole slices takes gigabytes."""
    for run in np.split(voxels, np.flatnonzero(np.diff(voxels["index"][:, 2]) > 1) + 1) if len(voxels) else []:
        places = tuple((run["index"] - run["index"].min(0)).T)
        box = np.zeros(np.max(places, 1) + 1, bool)
        box[places] = True
        labels = ndimage.label(box, np.ones((3, 3, 3)))[0][places]
        yield from (run[labels == label] for label in np.unique(labels))
