"""The heads and brains of an anatomy folder, with each patient on one side of the split for good."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from petac.ct.simulator.anatomy import read_anatomy
from petac.errors import InputError
from petac.imaging.volume import Volume
from petac.learning.task import Split
from petac.mumap.cranium import Cavity, Head, prepare_head

_FLUID, _GREY, _WHITE = 3, 4, 5
_TILTED = {"dcmqa-01.nii.gz"}  # cut off at a slant, above and below


@dataclass(frozen=True)
class Brain:
    """The share of each voxel that is grey or white matter, from a labelled MRI."""

    grey: Volume
    white: Volume
    cavity: Cavity


def patients(folder: Path, split: Split) -> list[Path]:
    """A fifth are for testing, chosen by a checksum of the name, so that adding files moves nobody."""
    files = [path for path in sorted(folder.glob("*.nii.gz")) if path.name not in _TILTED]
    chosen = [path for path in files if (zlib.crc32(path.name.encode()) % 5 == 0) == (split == "test")]
    if not chosen:
        raise InputError(f"{folder} holds no .nii.gz file of the {split} split.")
    return chosen


@cache
def load_head(path: Path) -> Head:
    ct = read_anatomy(path)
    try:
        return prepare_head(ct)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


@cache
def load_brain(path: Path) -> Brain:
    labels = read_anatomy(path)
    if not (labels.values == _GREY).any():
        raise InputError(f"{path.name} holds no grey matter, which is label {_GREY}")
    box = ndimage.find_objects((labels.values >= _FLUID).astype(np.uint8))[0]
    values = np.pad(labels.values[box], [(12, 12 + (side.stop - side.start) % 2) for side in box])
    affine = np.diag([*2 * labels.spacing_mm, 1])

    def share(mask: np.ndarray) -> Volume:
        blocks = mask.reshape([n for size in mask.shape for n in (size // 2, 2)])
        return Volume(blocks.mean((1, 3, 5), np.float32), affine)

    inside = ndimage.binary_fill_holes(ndimage.gaussian_filter(share(values >= _FLUID).values, 1.5) > 0.5)
    return Brain(share(values == _GREY), share(values == _WHITE), Cavity.of(Volume(inside, affine)))
