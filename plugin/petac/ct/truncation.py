"""Whether the patient runs out of the CT's field, which leaves tissue out of the mu-map."""

import numpy as np

from petac.ct.planes import padding
from petac.imaging.volume import Volume

_TISSUE_HU = -300
_CUT_MM = 40.0  # the couch's shell crosses the edge over less


def truncated_slices(ct: Volume) -> int:
    width, height, slices = ct.values.shape
    if width == height and padding(ct.values[:, :, slices // 2]).any():
        angles = np.linspace(0, 2 * np.pi, round(np.pi * width), endpoint=False)
        x, y = np.rint((width - 1) / 2 * (1 + 0.98 * np.stack([np.cos(angles), np.sin(angles)]))).astype(int)
        edge = ct.values[x, y]
    else:
        edge = np.concatenate([ct.values[0], ct.values[-1], ct.values[:, 0], ct.values[:, -1]])
    return int(((edge > _TISSUE_HU).sum(0) * ct.spacing_mm[0] > _CUT_MM).sum())
