"""What the networks see of a scan. Training and prediction both come through here."""

from functools import cache

import numpy as np
from scipy import ndimage

from petac.mumap.frame import BEAM, GRID, PIXEL_MM, PLANE_MM, Frame
from petac.tomo.fbp import fbp
from petac.tomo.geometry import ParallelBeam
from petac.tomo.projector import backproject, project

_BRIGHTEST_ML = 500.0
_SCALP = 0.15  # against the cortex; the compression spares values below it
_TYPICAL_NOISE = 0.05
_ITERATIONS, _SUBSETS = 3, 12


def network_inputs(frame: Frame) -> dict[str, np.ndarray]:
    """`sinogram[view, bin, plane]`, `images[2, x, y, plane]` and `conditions[2, plane]`, whatever the counts' unit."""
    flat = frame.sinogram.without_tof()
    measured = flat.normalised()
    values = frame.resample(measured)[:, :, 0]
    floor = ndimage.gaussian_filter1d(values[:, [0, 1, 2, -3, -2, -1]].mean((0, 1)), 2.0)
    filtered = fbp(values - floor, GRID, BEAM, "cosine")
    scale = _brightness(filtered)
    values, floor, filtered = values / scale, floor / scale, filtered / scale
    # Filtered back-projection is linear and keeps the negative values that attenuation causes. OSEM is far less
    # noisy in the scalp and the face.
    iterated = _iterate(np.maximum(values, 0), np.maximum(floor, 1e-2))
    images = np.stack([np.arcsinh(filtered / _SCALP) / 2, np.sqrt(iterated.clip(0, 16)) * 1.5])
    noise = np.sqrt(_plane_variances(frame, measured)) / scale
    conditions = np.stack([np.log(noise / _TYPICAL_NOISE + 0.1) / 2, 8 * _plane_slopes(frame)])
    inputs = {"sinogram": (values - floor) / 50, "images": images, "conditions": conditions}
    return {name: array.astype(np.float16) for name, array in inputs.items()}


def equivalent_counts(frame: Frame) -> float:
    """How many true counts, with nothing else, would be as noisy. It needs no unit, so planes may be sums or means."""
    flat = frame.sinogram.without_tof()
    measured = flat.normalised()[:, :, 0]
    signal = (measured - np.median(measured[:, [0, -1]].mean(0), axis=0)).sum((0, 1), dtype=np.float64)
    variance = _variances(measured).sum((0, 1), dtype=np.float64)
    return float(np.sum(signal.clip(0) ** 2 / np.maximum(variance, 1e-12 * signal.max() ** 2 + 1e-300)))


def _iterate(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Bare OSEM. The weights are tied to its every detail, so it does not follow `petac recon`'s."""
    image = np.full((*GRID.shape, values.shape[2]), 0.2, np.float32)
    for step in range(_ITERATIONS * _SUBSETS):
        views = slice(5 * step % _SUBSETS, None, _SUBSETS)
        beam = ParallelBeam(BEAM.angles_rad[views], BEAM.offsets_mm)
        ratio = (values[views] + 0.1) / (project(image, GRID, beam) + floor + 0.1)
        image *= backproject(ratio, GRID, beam) / _subset_weights(beam)
    return image


@cache
def _subset_weights(beam: ParallelBeam) -> np.ndarray:
    return backproject(np.ones((*beam.shape, 1), np.float32), GRID, beam)


def _variances(values: np.ndarray) -> np.ndarray:
    """From fourth differences across the views, which leave the noise and little of the subject."""
    return np.diff(values, 4, axis=0) ** 2 / 70


def _plane_variances(frame: Frame, measured: np.ndarray) -> np.ndarray:
    """Of each plane's mean over the standard rays."""
    layout, shares = frame.sinogram.layout, frame.plane_shares()
    weight = layout.central_bin_mm / (BEAM.shape[1] * PIXEL_MM * layout.views)
    variances = _variances(measured[:, :, 0]).sum((0, 1), dtype=np.float64) * weight**2
    return variances @ shares / np.maximum(shares.sum(0), 1e-6) ** 2


def _plane_slopes(frame: Frame) -> np.ndarray:
    """The tilt of the most oblique lines in each plane. Rebinning blurs along the axis in proportion to it."""
    layout, shares = frame.sinogram.layout, frame.plane_shares()
    pairs = ndimage.correlate1d(layout.ring_pairs, [0.25, 0.5, 0.25])
    slopes = pairs * layout.scanner.ring_spacing_mm / (2 * layout.scanner.radius_mm)
    return slopes @ shares / np.maximum(shares.sum(0), 1e-6)


def _brightness(image: np.ndarray) -> np.float32:
    """The mean of the brightest half litre, which in most scans is the cortex."""
    smooth = ndimage.uniform_filter(image, 4)[::2, ::2, ::2].ravel()
    count = min(round(_BRIGHTEST_ML * 1000 / (8 * PIXEL_MM**2 * PLANE_MM)), smooth.size // 5)
    return max(np.partition(smooth, -count)[-count:].mean(), np.finfo(np.float32).tiny)
