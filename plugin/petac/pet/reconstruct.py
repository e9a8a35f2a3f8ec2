"""From a sinogram and an attenuation map to an image, with scatter estimated on the way."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from petac.errors import InputError
from petac.pet.layout import Layout
from petac.pet.osem import Osem, blur, field_of_view
from petac.pet.projector import attenuation_factors
from petac.pet.rebin import average_planes, rebin
from petac.pet.scatter import DEFAULT_ENERGY_RESOLUTION, DEFAULT_WINDOW_KEV, Scatter, single_scatter
from petac.pet.sinogram import Sinogram
from petac.pet.tail_fit import TailFit, even_floor, fit_tails, flat_share, tails
from petac.tomo.fbp import fbp
from petac.tomo.geometry import Grid, centred

_SCATTER_ROUNDS = 4
_SCATTER_SUBSETS = 12


@dataclass(frozen=True)
class Settings:
    method: Literal["osem", "fbp"] = "osem"
    iterations: int = 3
    subsets: int = 21
    psf_fwhm_mm: float = 0.0
    filter_fwhm_mm: float = 0.0
    scatter: bool = True

    def __post_init__(self) -> None:
        if self.method not in ("osem", "fbp"):
            raise InputError(f"unknown method {self.method!r}: choose osem or fbp")
        if not (1 <= self.iterations <= 1000 and self.subsets >= 1):
            raise InputError("iterations must be from 1 to 1000, and subsets at least 1")
        if not (0 <= self.psf_fwhm_mm <= 50 and 0 <= self.filter_fwhm_mm <= 50):
            raise InputError("the widths of the point spread function and of the filter must be from 0 to 50 mm")
        if self.method == "fbp" and self.psf_fwhm_mm:
            raise InputError("FBP cannot model resolution: leave out --psf, or use OSEM")


@dataclass(frozen=True, eq=False)
class ScatterEstimate:
    values: Scatter
    """On the sinogram's own lines, for one unit of sensitivity."""
    fraction: float
    """Of the counts that are not randoms."""
    fit: TailFit
    floor: float
    """What `even_floor` finds in the tails."""


@dataclass(frozen=True, eq=False)
class Reconstruction:
    image: np.ndarray
    """`[x, y, z]`, in counts a mm of path and a unit of sensitivity."""
    survival: np.ndarray | None = None
    scatter: ScatterEstimate | None = None
    warnings: list[str] = field(default_factory=list)
    randoms_corrected: bool = False
    """With the sinogram's own randoms, or with those found in the tails."""

    @property
    def scatter_fraction(self) -> float | None:
        return self.scatter.fraction if self.scatter else None


def reconstruct(
    sinogram: Sinogram,
    grid: Grid,
    mu_per_cm: np.ndarray | None,
    settings: Settings = Settings(),
    progress: Callable[[int, int], None] | None = None,
) -> Reconstruction:
    """With no map, there is no correction for attenuation or scatter. The grid must hold the whole patient."""
    layout, applied = sinogram.layout, sinogram.acquisition.corrections
    survival, scatter, warnings = None, None, []
    if mu_per_cm is not None:
        if "attenuation" in applied:
            raise InputError("the header says that the sinogram is already corrected for attenuation: use no map")
        survival = attenuation_factors(mu_per_cm, layout, grid)
        if settings.scatter and "scatter" not in applied:
            scatter = estimate_scatter(sinogram, grid, mu_per_cm, survival)
            if scatter.floor and sinogram.randoms is None and "randoms" not in applied:
                share = scatter.floor * np.broadcast_to(sinogram.sensitivity, layout.shape).mean() / layout.tof_bins
                warnings.append(
                    f"No randoms were given, but {share / sinogram.counts.mean():.0%} of the counts are spread evenly "
                    "over all lines, and were taken as randoms. The scanner's own estimate is more exact."
                )
                sinogram = replace(sinogram, randoms=np.float32(scatter.floor / layout.tof_bins) * sinogram.sensitivity)
                scatter = estimate_scatter(sinogram, grid, mu_per_cm, survival)
            warnings += scatter.fit.warnings + _energy_warnings(layout)
    background = scatter.values if scatter else None
    if settings.method == "fbp":
        image = _filtered_backprojection(sinogram, grid, survival, background)
    else:
        model = Osem(sinogram, grid, survival, settings.subsets, settings.psf_fwhm_mm)
        image = model.run(settings.iterations, background, progress=progress)
    image = blur(image, settings.filter_fwhm_mm, layout, grid)
    return Reconstruction(image, survival, scatter, warnings, sinogram.randoms is not None)


def estimate_scatter(sinogram: Sinogram, grid: Grid, mu_per_cm: np.ndarray, survival: np.ndarray) -> ScatterEstimate:
    """Reconstruct, simulate, fit the tails, and again. These rounds are rebinned and ignore time of flight."""
    layout, direct = sinogram.layout, rebin(sinogram.without_tof())
    survival = survival if layout.is_rebinned else average_planes(survival, layout)
    model, in_tails = Osem(direct, grid, survival, _SCATTER_SUBSETS), tails(direct, survival)
    image = scatter = None
    for _ in range(_SCATTER_ROUNDS):
        image = model.run(1, scatter, image)
        simulated = single_scatter(image, mu_per_cm, direct.layout, grid)
        fit = fit_tails(direct, simulated[:], in_tails)
        scatter = simulated.scaled(fit.scale)
    assert image is not None and scatter is not None  # noqa: PT018
    net = (direct.counts if direct.randoms is None else direct.counts - direct.randoms).sum(dtype=np.float64)
    fraction = float((scatter[:] * direct.sensitivity).sum(dtype=np.float64) / net) if net > 0 else 0.0
    floor = even_floor(direct, scatter[:], in_tails)
    if layout != direct.layout:
        scale = np.interp(layout.plane_z_mm, centred(layout.image_planes, layout.image_plane_mm), fit.scale)
        scatter = single_scatter(image, mu_per_cm, layout, grid).scaled(scale)
    if layout.tof_bins > 1:
        scatter = scatter.flattened(flat_share(sinogram, scatter, in_tails))
    return ScatterEstimate(scatter, fraction, fit, floor)


def _energy_warnings(layout: Layout) -> list[str]:
    warnings = []
    if layout.scanner.window_kev is None:
        warnings.append(
            "The header has no energy window: scatter assumes {:g} to {:g} keV.".format(*DEFAULT_WINDOW_KEV)
        )
    if layout.scanner.energy_resolution is None:
        warnings.append(f"The header has no energy resolution: scatter assumes {DEFAULT_ENERGY_RESOLUTION:.0%}.")
    return warnings


def _filtered_backprojection(
    sinogram: Sinogram, grid: Grid, survival: np.ndarray | None, scatter: Scatter | None
) -> np.ndarray:
    """Of the rebinned counts, summed over time of flight."""
    layout = sinogram.layout
    lines = rebin(sinogram.without_tof()).normalised()
    if scatter is not None:
        lines -= average_planes(scatter.without_tof()[:], layout)
    if survival is not None:
        lines /= np.maximum(average_planes(survival, layout), 1e-6)
    return fbp(lines[:, :, 0], grid, layout.beam) * field_of_view(layout, grid)
