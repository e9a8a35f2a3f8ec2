"""Predict a mu-map, from the user's files to a result folder."""

from pathlib import Path

import numpy as np

from petac.allocator import releasing_memory
from petac.imaging.files import name_of, write_volume
from petac.jobs.output import Progress
from petac.learning.store import ModelStore
from petac.mumap.networks import BONE, SOFT_TISSUE
from petac.mumap.predict import MumapResult, predict_mumap
from petac.pet.mu_input import read_hardware
from petac.pet.read import read_sinogram
from petac.pet.sinogram import Sinogram
from petac.pet.stir import write_stir_image
from petac.report.page import Report, write_report
from petac.report.pictures import Layer, planes, profile
from petac.tomo.threads import map_threads


@releasing_memory()
def run_mumap(
    source: Path,
    folder: Path,
    progress: Progress | None = None,
    *,
    model: str | None = None,
    scanner: str | None = None,
    randoms: Path | None = None,
    norm: Path | None = None,
    hardware: Path | None = None,
    store: ModelStore | None = None,
) -> MumapResult:
    """Read the sinogram at `source`, predict its map, and write every result into `folder`."""
    tell = progress or (lambda done, total: None)
    tell(0, 3)
    sinogram = read_sinogram(source, scanner, randoms=randoms, norm=norm, rebinned=True)
    holder = read_hardware(hardware, sinogram.acquisition) if hardware else None
    tell(1, 3)
    result = predict_mumap(sinogram, model=model, store=store, hardware=holder)
    tell(2, 3)
    steps = [
        lambda: write_report(mumap_report(result, sinogram, name_of(source)), folder),
        lambda: write_volume(result.mu, folder / "mu.nii.gz"),
        lambda: write_volume(result.uncertainty, folder / "uncertainty.nii.gz"),
        lambda: write_volume(result.labels, folder / "labels.nii.gz"),
        lambda: write_stir_image(result.mu, sinogram, folder / "mu.hv"),
    ]
    map_threads(lambda step: step(), steps)
    tell(3, 3)
    return result


def mumap_report(result: MumapResult, sinogram: Sinogram, name: str) -> Report:
    labels = result.labels
    centre_mm = labels.position_mm(np.mean(np.nonzero(labels.values), axis=1))
    brightest = float(np.percentile(result.uncorrected.values[labels.values > 0], 99.5))
    mu = Layer("Mu-map", result.mu, (0, 0.17), "1/cm")
    layers = [
        Layer("Uncorrected PET, with the head outlined", result.uncorrected, (0, brightest), "", "pet", outline=labels),
        mu,
        Layer("Air, soft tissue and bone", labels, (0, 2), colours="labels"),
        Layer("Expected error", result.uncertainty, (0, 0.03), "1/cm", "heat"),
    ]
    return Report(
        "Mu-map from the sinogram",
        name,
        result.model,
        result.warnings,
        [*result.notes, "The mu-map is in 1/cm at 511 keV. The model was trained and validated on simulated scans."],
        figures={
            "Scanner": sinogram.layout.scanner.name,
            "Time of flight": "yes" if sinogram.layout.tof_bins > 1 else "no",
            "Equivalent counts, millions": result.equivalent_counts / 1e6,
            "Expected error in a voxel, %": result.score,
            "Soft tissue, mL": float((labels.values == SOFT_TISSUE).sum() * labels.voxel_ml),
            "Skull found missing, mL": result.missing_bone_ml if sinogram.layout.tof_bins > 1 else None,
            "Bone, mL": float((labels.values == BONE).sum() * labels.voxel_ml),
        },
        pictures=[
            planes("The scan and its mu-map", layers, centre_mm, 280),
            profile("From right to left", [mu], centre_mm, 280),
        ],
    )
