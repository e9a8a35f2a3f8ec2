"""Tell whether an array holds Hounsfield units, and deal with the padding outside a scanner's field of view."""

import numpy as np
from scipy import ndimage

from petac.errors import InputError

AIR_HU = -1000
LOWEST_HU = -1024
CT_CEILING_HU = 3071
_DENSEST_AIR_HU = -850
_LEAST_AIR_SHARE = 0.01
_LEAST_FILL_PIXELS = 16  # noise gives no patch of one value as large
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

    Tissue may share the padding's value, so only pixels that join a corner count. Resampling tools fill what the scan
    does not cover with 0, which is water, on any side; but where nothing reads -1000, 0 may be an offset CT's air.
    """
    found, has_air = False, _air_share(_sample(hu)) > _LEAST_AIR_SHARE
    for plane in hu.T:
        corners = plane[_CORNERS]
        value = corners[0]
        is_padding = value > CT_CEILING_HU or (declared_hu is not None and abs(value - declared_hu) < 0.01)
        if is_padding and value > _DENSEST_AIR_HU and (corners == value).all():
            found |= _clear_from_corners(plane, value, 1)
        elif has_air and not corners.all():
            found |= _clear_from_corners(plane, 0, _LEAST_FILL_PIXELS)
    return found


def _clear_from_corners(plane: np.ndarray, value: float, least_pixels: int) -> bool:
    regions, _ = ndimage.label(plane == value)
    seeds = regions[_CORNERS]
    seeds = seeds[(seeds > 0) & (np.bincount(regions.ravel())[seeds] >= least_pixels)]
    plane[np.isin(regions, seeds)] = LOWEST_HU
    return bool(seeds.size)


def restore_padding(corrected: np.ndarray, original: np.ndarray) -> None:
    """Give a corrected slice the padding that the original has below air, in place."""
    if (padding_hu := original[_CORNERS].min()) < LOWEST_HU:
        corrected[original == padding_hu] = padding_hu


def check_hounsfield(hu: np.ndarray) -> list[str]:
    """Refuse values that cannot be a CT in HU. Returns what is doubtful about those that can."""
    sample = _sample(hu)
    deep = sample[(sample > -2100) & (sample < -1850)]
    if deep.size > 0.05 * sample.size and np.mean(np.abs(deep - np.median(deep)) > 2) > 0.25:  # padding has no noise
        raise InputError("the values are not Hounsfield units: air reads -2000, as if the intercept was added twice")
    sample = sample[sample > -1500]
    if sample.size == 0:
        raise InputError("the image is empty: it holds only padding")
    low, high = float(sample.min()), float(sample.max())
    if low == high and hu.min() == hu.max():
        raise InputError(f"the image is empty: every value is {low:g}")
    if _air_share(sample) > max(_LEAST_AIR_SHARE, float(np.mean(sample <= -1100)) / 4):
        return ["The CT shows no tissue, so its mu-map is empty."] * bool(high < -500 and hu.max() < -500)
    span = f"the values ({low:g} to {high:g}) are not Hounsfield units"
    if np.mean(np.abs(sample - 1024) < 130) > 0.5 * np.mean(sample > 300) > 0.01:
        raise InputError(f"{span}: they look offset by 1024, with air at 0 where -1000 is needed")
    if low > -20 or np.mean(np.abs(sample) < 250) < 0.2 or np.mean(sample == 0) > 0.2:
        raise InputError(f"{span}, in which air is -1000 and water 0: this may be a PET, an MR image or a mask")
    if np.mean(sample == low) > 0.05:
        raise InputError(f"{span}: they were clipped to a display window")
    return ["The CT shows almost no air. If it was cropped inside the body, the correction is less accurate."]


def ceiling_hu(hu: np.ndarray) -> float | None:
    """The value at which the CT was clipped, if pixels pile up at its greatest, with others just below it."""
    top = hu.max()
    planes = [plane for plane in hu.T if plane.max() == top]
    at_top = sum(np.count_nonzero(plane == top) for plane in planes)
    just_below = sum(np.count_nonzero(plane > top / 2) for plane in planes) - at_top
    return float(top) if top > 200 and at_top >= 10 and just_below else None


def _sample(hu: np.ndarray) -> np.ndarray:
    return hu[::2, ::2, :: max(1, hu.shape[2] // 16)]


def _air_share(sample: np.ndarray) -> float:
    return float(np.mean((sample < _DENSEST_AIR_HU) & (sample > -1100)))
