"""Tell whether an array holds Hounsfield units, and deal with the padding outside a scanner's field of view."""

import numpy as np
from scipy import ndimage

from petac.errors import InputError

AIR_HU = -1000
LOWEST_HU = -1024
HIGHEST_ORDINARY_HU = 3071
_DENSEST_AIR_HU = -850
_CORNERS = ([0, 0, -1, -1], [0, -1, 0, -1])


def compact(values: np.ndarray) -> np.ndarray:
    """int16 if that loses nothing, else float32; each slice contiguous."""
    fits = values.dtype == np.int16 or (
        values.min() >= -(2**15)
        and values.max() < 2**15
        and (values.dtype.kind != "f" or all(np.array_equal(plane, np.rint(plane)) for plane in values.T))
    )
    return np.asfortranarray(values, np.int16 if fits else np.float32)


def clear_dense_padding(hu: np.ndarray, declared_hu: float | None = None) -> bool:
    """Turn padding that would pass for tissue or metal into air, in place. Returns whether there was any.

    Tissue may share the padding's value, so only pixels that join a corner count.
    """
    found = False
    for plane in hu.T:
        corners = plane[_CORNERS]
        value = corners[0]
        is_padding = value > HIGHEST_ORDINARY_HU or (declared_hu is not None and abs(value - declared_hu) < 0.01)
        if is_padding and value > _DENSEST_AIR_HU and (corners == value).all():
            regions, _ = ndimage.label(plane == value)
            plane[np.isin(regions, regions[_CORNERS])] = LOWEST_HU
            found = True
    return found


def restore_padding(corrected: np.ndarray, original: np.ndarray) -> None:
    """Give a corrected slice the padding that the original has below air, in place."""
    if (padding_hu := original[_CORNERS].min()) < LOWEST_HU:
        corrected[original == padding_hu] = padding_hu


def check_hounsfield(hu: np.ndarray) -> list[str]:
    """Refuse values that cannot be a CT in HU. Returns what is doubtful about those that can."""
    sample = hu[::2, ::2, :: max(1, hu.shape[2] // 16)]
    sample = sample[sample > -1500]
    if sample.size == 0:
        raise InputError("the image is empty: it holds only padding")
    low, high = float(sample.min()), float(sample.max())
    air_share = np.mean((sample < _DENSEST_AIR_HU) & (sample > -1100))
    if low == high and hu.min() == hu.max():
        raise InputError(f"the image is empty: every value is {low:g}")
    if air_share > 0.01 and air_share > np.mean(sample <= -1100) / 4:
        return []
    span = f"the values ({low:g} to {high:g}) are not Hounsfield units"
    if np.mean(np.abs(sample - 1024) < 130) > 0.5 * np.mean(sample > 300) > 0.01:
        raise InputError(f"{span}: they look offset by 1024, with air at 0 where -1000 is needed")
    if low > -20 or np.mean(np.abs(sample) < 250) < 0.2 or np.mean(sample == 0) > 0.2:
        raise InputError(f"{span}, in which air is -1000 and water 0: this may be a PET, an MR image or a mask")
    if np.mean(sample == low) > 0.05:
        raise InputError(f"{span}: they were clipped to a display window")
    return ["The CT shows almost no air. If it was cropped inside the body, the correction is less accurate."]
