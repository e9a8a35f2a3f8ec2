"""The largest sinograms that petac takes. Each limit is checked before anything is allocated."""

import math

from petac.errors import InputError
from petac.pet.layout import Layout

MAX_STORED_VALUES = 10_000_000_000
"""A Biograph Vision sinogram has 0.7 billion, or 5.6 with all its 399 views."""
MAX_LOADED_VALUES = 1_200_000_000
"""4.8 GB; that larger sinogram has 1.1 billion once rebinned."""
MAX_AXES = {"views": 2048, "bins": 2048, "rings": 1024, "segments": 2047, "tof_bins": 512}


def check_axes(**lengths: int) -> None:
    for axis, length in lengths.items():
        if length > MAX_AXES[axis]:
            raise InputError(f"{length:,} {axis.replace('tof_', 'TOF ')} are above the limit of {MAX_AXES[axis]:,}")


def check_size(layout: Layout, frames: int, rebinned: bool, name: str) -> None:
    stored, smallest = frames * math.prod(layout.shape), math.prod(layout.rebinned().shape)
    if stored > MAX_STORED_VALUES:
        raise InputError(f"{name} is too large: {stored:,} values, above the limit of {MAX_STORED_VALUES:,}")
    loaded = smallest if rebinned else math.prod(layout.shape)
    if loaded > MAX_LOADED_VALUES:
        way_out = "; rebin it (--rebin)" if smallest <= MAX_LOADED_VALUES else ""
        raise InputError(f"{name} is too large to load: {loaded:,} values, above {MAX_LOADED_VALUES:,}{way_out}")
