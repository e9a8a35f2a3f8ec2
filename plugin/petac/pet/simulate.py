"""A PET scan of known activity and attenuation, with a scanner's blur, scatter, randoms, detectors and noise."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac.pet.layout import FWHM_PER_SIGMA, Layout
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.rebin import sum_planes
from petac.pet.sinogram import Sinogram
from petac.tomo.geometry import Grid


@dataclass(frozen=True)
class Protocol:
    """All about a scan that its layout does not say."""

    counts: float = 50e6
    """True and scattered, without the randoms."""
    fwhm_mm: float = 5.0
    scatter_fraction: float = 0.28
    scatter_sigma_mm: float = 75.0
    scatter_axial_sigma_mm: float = 45.0
    scatter_tof_sigma_mm: float = 60.0
    randoms_fraction: float = 0.0
    """Of all counts."""
    efficiency_spread: float = 0.0
    """The standard deviation of the detectors' efficiency."""
    gap_every: int = 0
    """Each detector of this many is a gap between blocks."""
    calibrated: bool = True
    """Whether the sinogram comes with its normalisation and its delayed coincidences."""


def simulate_scan(
    activity: np.ndarray,
    mu_per_cm: np.ndarray,
    layout: Layout,
    grid: Grid,
    protocol: Protocol,
    rng: np.random.Generator,
) -> Sinogram:
    """Images are `[x, y, layout.image_planes]` in the scanner's frame.

    The lines are followed in 3D, so the result, which is rebinned, has the axial blur of a real rebinned scan.
    """
    spacing_mm = np.array([*grid.pixel_mm, layout.image_plane_mm])
    blurred = ndimage.gaussian_filter(activity, protocol.fwhm_mm / FWHM_PER_SIGMA / spacing_mm, truncate=3)
    trues = Projector(layout, grid).forward(blurred)
    trues *= attenuation_factors(mu_per_cm, layout, grid) * layout.ring_pairs
    trues, layout = sum_planes(trues, layout), layout.rebinned()
    pairs = layout.ring_pairs
    scatter = _scatter(trues / pairs, layout, protocol) * pairs
    scatter *= protocol.scatter_fraction / (1 - protocol.scatter_fraction) * trues.sum() / scatter.sum()
    efficiency = _efficiency(layout, protocol, rng)
    expected = (trues + scatter) * efficiency
    expected *= protocol.counts / expected.sum(dtype=np.float64)
    randoms = np.broadcast_to(efficiency * pairs, layout.shape)
    randoms = randoms * (protocol.counts * protocol.randoms_fraction / (1 - protocol.randoms_fraction) / randoms.sum())
    counts = rng.poisson(expected + randoms).astype(np.float32)
    if not protocol.calibrated:
        return Sinogram.of(counts, layout)
    delayeds = rng.poisson(randoms).astype(np.float32) if protocol.randoms_fraction else None
    return Sinogram(counts, layout, efficiency * pairs, delayeds)


def _scatter(trues: np.ndarray, layout: Layout, protocol: Protocol) -> np.ndarray:
    """The trues, spread widely across each view, along the axis and in time."""
    for axis, positions_mm, sigma_mm in [
        (1, layout.offsets_mm, protocol.scatter_sigma_mm),
        (2, layout.tof_centres_mm, protocol.scatter_tof_sigma_mm),
        (3, layout.plane_z_mm, protocol.scatter_axial_sigma_mm),
    ]:
        spread = (positions_mm[:, None] - positions_mm) / sigma_mm
        kernel = np.exp(-np.minimum(spread**2 / 2, 30)) + 0.25 * np.exp(-np.minimum(2 * abs(spread), 30))
        trues = np.moveaxis(np.tensordot(trues, kernel.astype(np.float32), (axis, 0)), -1, axis)
    return trues


def _efficiency(layout: Layout, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    """A line's efficiency is the product of its two detectors' and its plane's."""
    detectors = np.exp(rng.normal(0, protocol.efficiency_spread, 2 * layout.views)).astype(np.float32)
    if protocol.gap_every:
        detectors[:: protocol.gap_every] = 0
    view, step = np.ix_(np.arange(layout.views), np.arange(layout.bins) - layout.bins // 2)
    first, second = view + step // 2, view - (step + 1) // 2 + layout.views
    planes = np.exp(rng.normal(0, protocol.efficiency_spread / 3, layout.planes)).astype(np.float32)
    return (detectors.take(first, mode="wrap") * detectors.take(second, mode="wrap"))[..., None, None] * planes
