"""What a reconstruction came to, and its report."""

from dataclasses import dataclass

import numpy as np

from petac.imaging.volume import Volume
from petac.jobs.recon_map import SourcedMap
from petac.pet.calibration import Calibration
from petac.pet.osem import subset_count
from petac.pet.reconstruct import Reconstruction, Settings
from petac.pet.sinogram import Sinogram
from petac.report.page import Report
from petac.report.pictures import Layer, Planes, Profile, planes, profile


@dataclass(frozen=True, eq=False)
class ReconOutcome:
    sinogram: Sinogram
    settings: Settings
    result: Reconstruction
    pet: Volume
    uncorrected: Volume | None
    """With no correction for attenuation or scatter, if `pet` has one."""
    calibration: Calibration | None
    found: SourcedMap | None
    mu: Volume | None
    """As it was used, with the hardware."""
    warnings: list[str]
    notes: list[str]

    @property
    def method(self) -> str:
        settings, layout = self.settings, self.sinogram.layout
        if settings.method == "fbp":
            return "FBP"
        extras = " TOF" * (layout.tof_bins > 1) + " PSF" * bool(settings.psf_fwhm_mm)
        kind = "2D" if layout.is_rebinned else "3D"
        return f"OSEM {kind}{extras} {settings.iterations}i{subset_count(layout, settings.subsets)}s"

    @property
    def corrections(self) -> set[str]:
        """Ours, and those that the header lists."""
        sinogram = self.sinogram
        ours = {
            "attenuation": self.mu is not None,
            "scatter": self.result.scatter is not None,
            "randoms": self.result.randoms_corrected,
            "normalisation": sinogram.has_norm,
            "decay": self.calibration is not None,
        }
        return {name for name, applied in ours.items() if applied} | sinogram.acquisition.corrections


def recon_report(outcome: ReconOutcome, name: str) -> Report:
    pet, layout, found, scatter = outcome.pet, outcome.sinogram.layout, outcome.found, outcome.result.scatter
    unit = "Bq/mL" if outcome.calibration else "relative"
    notes = outcome.notes + (found.notes if found else [])
    if outcome.calibration:
        notes.append("Activity is decay-corrected to time zero of the header, which is usually the start of the scan.")
    else:
        notes.append("Units are relative: Bq/mL needs --calibration, the scan's duration and the isotope.")
    figures = {
        "Scanner": layout.scanner.name,
        "Counts, millions": outcome.sinogram.counts.sum(dtype=np.float64) / 1e6,
        "Method": outcome.method,
        "Corrections": ", ".join(sorted(outcome.corrections)) or "none",
        "Attenuation map": found and found.source,
        "Scatter fraction, %": scatter and 100 * scatter.fraction,
        "Scatter scale from the tails": scatter and float(scatter.fit.scale.mean()),
        "Filter FWHM, mm": outcome.settings.filter_fwhm_mm,
        "Voxel, mm": " x ".join(f"{mm:.3g}" for mm in pet.spacing_mm),
        "Units": unit,
    }
    top = _bright(pet)
    centre_mm, width_mm = _frame(outcome.mu, 0.06) if outcome.mu else _frame(pet, 0.1 * top)
    after = Layer("Corrected" if "attenuation" in outcome.corrections else "Uncorrected", pet, (0, top), unit, "pet")
    layers, curves = [after], [after]
    if outcome.uncorrected and outcome.mu:
        before = outcome.uncorrected
        layers = [
            Layer("Uncorrected", before, (0, _bright(before)), unit, "pet"),
            after,
            Layer("Difference", pet, (-top, top), unit, "difference", minus=before),
            Layer("Attenuation map", outcome.mu, (0, 0.2), "1/cm"),
        ]
        curves.append(layers[0])
    pictures: list[Planes | Profile] = [
        planes("The image", layers, centre_mm, width_mm),
        profile("From right to left", curves, centre_mm, width_mm),
    ]
    return Report(
        "PET reconstruction", name, found.model if found else "", outcome.warnings, notes, figures, (), pictures
    )


def _frame(volume: Volume, least: float) -> tuple[np.ndarray, float]:
    """The middle and the width of what lies above a level."""
    indices = np.argwhere(volume.values > least)
    if not len(indices):
        return volume.centre_mm, np.inf
    low, high = np.quantile(indices, [0.005, 0.995], axis=0)
    return volume.position_mm((low + high) / 2), 1.2 * (high - low)[:2].max() * volume.spacing_mm[0] + 30


def _bright(volume: Volume) -> float:
    """A level that only the hottest spots pass."""
    lit = volume.values[volume.values > 0.01 * np.quantile(volume.values, 0.9999)]
    return float(np.quantile(lit, 0.998)) if lit.size else 1.0
