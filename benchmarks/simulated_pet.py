"""FDG uptake and PET scans for a simulated CT, shared by the benchmarks on SUV."""

import numpy as np
from scipy import ndimage

from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.layout import FWHM_PER_SIGMA, Layout
from petac.pet.osem import blur
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.scatter import single_scatter
from petac.pet.sinogram import scanner_affine
from petac.tomo.geometry import Grid

_BLUR_MM = 6.0


def uptake(hu: np.ndarray, metal: np.ndarray, pixel_mm: float, rng: np.random.Generator) -> np.ndarray:
    """One slice: muscle and bone 1, fat 0.3, nothing in the couch or the metal, and a hot spot by the implant."""
    body = ndimage.binary_fill_holes(ndimage.binary_opening(hu > -400, iterations=round(5 / pixel_mm)))
    activity = np.interp(ndimage.gaussian_filter(hu.astype(np.float32), 2), [-1000, -700, -80, 20], [0, 0.3, 0.3, 1])
    from_metal_mm = ndimage.distance_transform_edt(~metal) * pixel_mm
    spot = rng.choice(np.argwhere((from_metal_mm > 8) & (from_metal_mm < 14) & body))
    activity[np.hypot(*(np.indices(hu.shape) - spot[:, None, None])) * pixel_mm < 7] = 4
    return (activity * body * ~metal).astype(np.float32)


def in_scanner(volume: Volume, layout: Layout, grid: Grid) -> np.ndarray:
    return resample(volume, (*grid.shape, layout.image_planes), scanner_affine(layout, grid)).values


def as_scanners_map(mu_per_cm: Volume, layout: Layout, grid: Grid) -> np.ndarray:
    """Scanners smooth an attenuation map to the PET's resolution."""
    return blur(in_scanner(mu_per_cm, layout, grid), _BLUR_MM, layout, grid)


def expected_counts(activity: np.ndarray, mu_per_cm: np.ndarray, layout: Layout, grid: Grid) -> np.ndarray:
    """With the detectors' blur across each view, and a fifth more scatter than single scatter gives."""
    trues = Projector(layout, grid).forward(activity) * attenuation_factors(mu_per_cm, layout, grid)
    trues = ndimage.gaussian_filter1d(trues, _BLUR_MM / FWHM_PER_SIGMA / layout.central_bin_mm, axis=1)
    return (trues + 1.2 * single_scatter(activity, mu_per_cm, layout, grid)[:]) * layout.ring_pairs
