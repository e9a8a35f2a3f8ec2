"""Whether the patient runs out of the CT's field, which leaves tissue out of the mu-map."""

import numpy as np

from petac.ct.planes import padding
from petac.imaging.volume import Volume

_TISSUE_HU = -300
_DEPTHS_MM = (2.0, 6.0, 10.0, 14.0)  # the couch's shell touches the edge too, but is thin
_CUT_MM = 25.0


def truncated_slices(ct: Volume) -> int:
    width, height, slices = ct.values.shape
    pixel_mm = ct.spacing_mm[0]
    is_round = width == height and bool(padding(ct.values[:, :, slices // 2]).any())
    insets = (min(round(depth_mm / pixel_mm), min(width, height) // 4) for depth_mm in _DEPTHS_MM)
    tissue = np.all([_edge(ct.values, inset, is_round) > _TISSUE_HU for inset in insets], axis=0)
    return int((tissue.sum(0) * pixel_mm > _CUT_MM).sum())


def _edge(values: np.ndarray, inset: int, is_round: bool) -> np.ndarray:
    """[point, slice] along the field's edge, that many pixels inside it."""
    if not is_round:
        return np.concatenate([values[inset], values[-1 - inset], values[:, inset], values[:, -1 - inset]])
    middle, angles = (len(values) - 1) / 2, np.linspace(0, 2 * np.pi, round(np.pi * len(values)), endpoint=False)
    x, y = np.rint(middle + (middle - inset) * np.stack([np.cos(angles), np.sin(angles)])).astype(int)
    return values[x, y]
