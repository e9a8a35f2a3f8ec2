"""The ramp filter and its windows."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy import fft

from petac.tomo.geometry import ParallelBeam

Window = Literal["sharp", "ramp", "shepp-logan", "cosine", "hann"]

# Each takes the frequency in cycles a bin. "sharp" undoes the blur of the back-projector's interpolation.
_WINDOWS: dict[Window, Callable[[np.ndarray], np.ndarray]] = {
    "sharp": lambda frequency: np.sinc(frequency) ** -2,
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
}


@lru_cache(maxsize=32)
def ramp_response(beam: ParallelBeam, window: Window) -> np.ndarray:
    """The filter for a real FFT of length 2 * (len - 1), scaled so that summing the views gives the image.

    It is sampled in space and then transformed: sampling |frequency| itself would shift the image's mean.
    """
    views, bins = beam.shape
    length = 2 * fft.next_fast_len(bins, real=True)
    distance = np.minimum(np.arange(length), length - np.arange(length))
    kernel = -(distance % 2) / (np.pi * np.maximum(distance, 1)) ** 2
    kernel[0] = 1 / 4
    bin_mm = beam.offsets_mm[1] - beam.offsets_mm[0]
    response = fft.rfft(kernel).real * _WINDOWS[window](fft.rfftfreq(length))
    return (response * np.pi / views / bin_mm).astype(np.float32)


def ramp_filter(planes: np.ndarray, beam: ParallelBeam, window: Window) -> np.ndarray:
    """Filter [view, bin, plane] along its even bins."""
    response = ramp_response(beam, window)
    length = 2 * (len(response) - 1)
    spectrum = fft.rfft(planes.astype(np.float32, copy=False), length, axis=1)
    spectrum *= response[:, None]
    return fft.irfft(spectrum, length, axis=1, overwrite_x=True)[:, : beam.shape[1]]
