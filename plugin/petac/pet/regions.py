"""Volumes of interest on a PET's grid, as the indices of their voxels."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from petac.errors import InputError
from petac.imaging.resample import resample_labels
from petac.imaging.volume import Volume

Region = tuple[np.ndarray, ...]

MARGIN_MM = 20.0
_MOST_LABELS = 255


def around_implants(metal: Volume, centres_mm: Sequence[Sequence[float]], pet: Volume) -> list[Region]:
    """For each centre, the voxels within `MARGIN_MM` of the metal that is nearest to it; none if outside the PET."""
    if not len(centres_mm):
        return []
    points_mm = metal.position_mm(np.argwhere(metal.values))
    owners = KDTree(centres_mm).query(points_mm)[1]
    return [_near(np.vstack([points_mm[owners == n], centre]), pet) for n, centre in enumerate(centres_mm)]


def labelled(mask: Volume, pet: Volume) -> dict[int, Region]:
    """The voxels of each label of a mask on any grid."""
    labels = np.unique(mask.values[mask.values != 0])
    if not 0 < len(labels) <= _MOST_LABELS or labels[0] < 0 or (labels % 1).any():
        raise InputError(f"the mask must hold 1 to {_MOST_LABELS} labels, as whole numbers above 0")
    placed = resample_labels(mask, pet.values.shape, pet.affine).values
    if not placed.any():
        raise InputError("the mask holds no voxel of the PET: it belongs to another scan, or has lost its position")
    return {int(label): np.nonzero(placed == label) for label in labels}


def _near(points_mm: np.ndarray, pet: Volume) -> Region:
    indices, reach = pet.index_of(points_mm), MARGIN_MM / pet.spacing_mm
    low = np.clip(np.floor(indices.min(axis=0) - reach), 0, pet.values.shape).astype(int)
    high = np.clip(np.ceil(indices.max(axis=0) + reach) + 1, 0, pet.values.shape).astype(int)
    box = np.argwhere(np.ones(high - low, bool)) + low
    distances_mm = KDTree(points_mm).query(pet.position_mm(box), distance_upper_bound=MARGIN_MM)[0]
    return tuple(box[np.isfinite(distances_mm)].T)
