"""How much a scanner smoothed its image, read from the grain of the noise. Most headers do not say."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

_WIDTHS_MM = np.arange(13.0)
_ORDERS = 4, 8  # differences this high are blind to anatomy, but for its edges, which the median ignores


def filter_fwhm_mm(
    image: np.ndarray, noise: np.ndarray, tissue: np.ndarray, blur: Callable[[np.ndarray, float], np.ndarray]
) -> np.ndarray:
    """Along x, y and z: the Gaussian that gives unfiltered `noise` the grain that the image has in `tissue`."""
    grains = np.array([_grain(blur(noise, width_mm), tissue) for width_mm in _WIDTHS_MM])
    # Past some width the grain no longer changes, and the narrowest filter that explains it is taken.
    across, along = (
        np.interp(seen, np.maximum.accumulate(known[: known.argmax() + 1]), _WIDTHS_MM[: known.argmax() + 1])
        for seen, known in zip(_grain(image, tissue), grains.T, strict=True)
    )
    return np.array([across, across, along])


def _grain(image: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Within planes and along the axis: a figure that rises as noise gets coarser, whatever its strength."""
    # Noise outlasts a difference along another axis, while streaks and the scanner's pattern of planes do not.
    within, along = _difference(image, 2, axis=2), _difference(image, 2, axis=0)
    low, high = (
        [
            np.median(abs(_difference(values, order, axis)[tissue]))
            for axis, values in enumerate([within, within, along])
        ]
        for order in _ORDERS
    )
    return np.array([low[0] + low[1], low[2]]) / np.maximum([high[0] + high[1], high[2]], 1e-30)


def _difference(values: np.ndarray, order: int, axis: int) -> np.ndarray:
    return ndimage.correlate1d(values, np.poly([1] * order), axis)
