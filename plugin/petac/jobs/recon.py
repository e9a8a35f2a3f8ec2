"""Reconstruct a sinogram, from the user's files to a result folder."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from petac.allocator import releasing_memory
from petac.errors import InputError
from petac.imaging.dicom.headers import dataset
from petac.imaging.dicom.standalone import new_study, volume_series
from petac.imaging.dicom.writing import write_instances
from petac.imaging.files import name_of, write_volume
from petac.imaging.orientation import to_lps
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.jobs.output import Progress
from petac.jobs.recon_map import SourcedMap, find_map
from petac.jobs.recon_options import MAX_SIZE, ReconOptions
from petac.jobs.recon_report import ReconOutcome, recon_report
from petac.pet.calibration import calibrate
from petac.pet.limits import MAX_LOADED_VALUES
from petac.pet.mu_input import place_mu, read_hardware
from petac.pet.osem import subset_count
from petac.pet.read import read_sinogram
from petac.pet.rebin import rebin
from petac.pet.reconstruct import reconstruct
from petac.pet.sinogram import Sinogram
from petac.pet.stir import reach_mm, stir_grid, write_stir_image
from petac.pet.write import write_projections
from petac.report.page import write_report
from petac.tomo.geometry import Grid


@releasing_memory()
def run_recon(
    source: Path, folder: Path, progress: Progress | None = None, *, options: ReconOptions | None = None
) -> ReconOutcome:
    """Read the sinogram at `source`, reconstruct it, and write every result into `folder`."""
    options = options or ReconOptions()
    rebinned = options.rebin or options.method == "fbp"
    sinogram = read_sinogram(source, options.scanner, randoms=options.randoms, norm=options.norm, rebinned=rebinned)
    outcome = reconstruct_scan(sinogram, options, progress)
    _write(outcome, options, folder, name_of(source))
    return outcome


def reconstruct_scan(sinogram: Sinogram, options: ReconOptions, progress: Progress | None = None) -> ReconOutcome:
    acquisition, notes = sinogram.acquisition, list(sinogram.notes)
    if min(sinogram.layout.views, sinogram.layout.bins) < 4:
        raise InputError("a sinogram of fewer than 4 views or bins cannot be reconstructed")
    calibration = None
    if options.calibration is not None:
        calibration = calibrate(acquisition, options.calibration, options.duration_s, options.isotope)
    hardware = read_hardware(options.hardware, acquisition) if options.hardware else None
    found = None
    if "attenuation" in acquisition.corrections:
        if options.mu or hardware or options.acf or options.uncorrected:
            raise InputError("the header says that the sinogram is already corrected for attenuation")
        notes.append("The header says that the sinogram is already corrected for attenuation, so no map is used.")
    elif not options.uncorrected:
        found = find_map(sinogram, options, hardware)

    grid, rim = _grid(sinogram, options, [volume for volume in (found and found.mu, hardware) if volume])
    mu, warnings = _placed(found, hardware, sinogram, grid) if found else (None, [])
    settings = options.settings()
    result = reconstruct(sinogram, grid, mu, settings, progress)

    def volume(image: np.ndarray) -> Volume:
        size, scale = grid.shape[0] - 2 * rim, np.float32(calibration.bq_per_ml if calibration else 1)
        return Volume(
            image[rim : rim + size, rim : rim + size] * scale, sinogram.affine(stir_grid(size, grid.pixel_mm[0]))
        )

    uncorrected = used_mu = None
    if mu is not None:
        quick = replace(settings, iterations=min(settings.iterations, 2), psf_fwhm_mm=0)
        uncorrected = volume(reconstruct(rebin(sinogram.without_tof()), grid, None, quick).image)
        used_mu = Volume(mu, sinogram.affine(grid))
    warnings += result.warnings
    if options.dicom and calibration:
        warnings.append("The DICOM series holds neither the dose nor the scan's time: compute no SUV from its header.")
    return ReconOutcome(
        sinogram, settings, result, volume(result.image), uncorrected, calibration, found, used_mu, warnings, notes
    )


def _grid(sinogram: Sinogram, options: ReconOptions, maps: list[Volume]) -> tuple[Grid, int]:
    """The image that was asked for, widened by a rim of pixels until it holds all the matter."""
    layout = sinogram.layout
    # By default the central bin, but no less than about 2 mm in a scanner for people.
    pixel_mm = options.pixel_mm or round(max(layout.central_bin_mm, layout.scanner.radius_mm / 200), 3)
    field_mm = float(abs(layout.offsets_mm).max())
    size = options.size or 2 * math.ceil(field_mm / pixel_mm) + 1
    needed_mm = max((reach_mm(one, sinogram, 0.005) for one in maps), default=field_mm)
    rim = max(math.ceil(min(needed_mm, layout.scanner.radius_mm) / pixel_mm + (1 - size) / 2), 0)
    voxels = (size + 2 * rim) ** 2 * layout.image_planes
    if size + 2 * rim > 2 * MAX_SIZE or voxels * (subset_count(layout, options.subsets) + 8) > MAX_LOADED_VALUES:
        raise InputError(f"an image of {voxels:,} voxels is too large: choose larger pixels or fewer subsets")
    return stir_grid(size + 2 * rim, pixel_mm), rim


def _placed(found: SourcedMap, hardware: Volume | None, sinogram: Sinogram, grid: Grid) -> tuple[np.ndarray, list[str]]:
    mu, warnings = place_mu(found.mu, sinogram, grid)
    if hardware:
        placed = resample(hardware, mu.shape, sinogram.affine(grid)).values
        if not placed.any():
            raise InputError("the hardware map lies outside the scanner's field of view")
        mu = np.maximum(mu, placed)  # not the sum: a CT may hold the couch already
    return mu, found.warnings + warnings


def _write(outcome: ReconOutcome, options: ReconOptions, folder: Path, name: str) -> None:
    sinogram, survival = outcome.sinogram, outcome.result.survival
    write_volume(outcome.pet, folder / "pet.nii.gz")
    if outcome.mu:
        write_volume(outcome.mu, folder / "mu.nii.gz")
    if options.interfile:
        write_stir_image(outcome.pet, sinogram, folder / "pet.hv")
        if outcome.mu:
            write_stir_image(outcome.mu, sinogram, folder / "mu.hv")
    if options.acf and survival is not None:
        write_projections(1 / np.maximum(survival, 1e-20), sinogram.layout, sinogram.acquisition, folder / "acf.hs")
    if options.dicom:
        scan_key = hashlib.sha256(sinogram.counts.sum(axis=(2, 3)).tobytes()).hexdigest()
        study = (outcome.found and outcome.found.study) or new_study(name, scan_key)
        series = volume_series(to_lps(outcome.pet), "pet", study, outcome.method, attributes=_pet_attributes(outcome))
        write_instances(series, folder / "dicom")
    write_report(recon_report(outcome, name), folder)


def _pet_attributes(outcome: ReconOutcome) -> Dataset:
    codes = {"attenuation": "ATTN", "scatter": "SCAT", "randoms": "RAN", "normalisation": "NORM", "decay": "DECY"}
    model = f", with a map by model {outcome.found.model}" if outcome.found and outcome.found.model else ""
    attributes = dataset(
        DerivationDescription=f"reconstructed by petac, method {outcome.method}{model}",
        CorrectedImage=[code for name, code in codes.items() if name in outcome.corrections],
        ReconstructionMethod=outcome.method,
    )
    if outcome.calibration:
        attributes.update(
            dataset(Units="BQML", DecayCorrection="START", DecayFactor=f"{outcome.calibration.decay_factor:.6g}")
        )
    return attributes
