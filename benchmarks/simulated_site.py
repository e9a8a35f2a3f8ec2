"""A site unlike the training data, made of patients left out of training, and each model's true error there.

Its PET is a Philips Gemini without time of flight. Its tracer binds in bone and leaves the brain cold, as sodium
fluoride does, or else lights both.
Its CT has few views, wide bins and a sharp kernel at 100 kVp, and its implant is a hollow steel nail beside a plate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from petac.ct.mar import correct_ct
from petac.ct.simulate import scan_with
from petac.ct.simulator import anatomy as slices
from petac.ct.simulator.canvas import Blob, Canvas, direction
from petac.ct.simulator.implants import Insert
from petac.ct.simulator.scanner import CtScanner
from petac.imaging.files import read_volume, write_volume
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.jobs.scoring import ct_uncertainty
from petac.learning.similarity import dice
from petac.learning.store import ModelStore
from petac.mumap.library import patients
from petac.mumap.loss import CLASS_EDGES_PER_CM
from petac.mumap.metrics import mu_error_pct
from petac.mumap.predict import predict_mumap, uncorrected_image
from petac.mumap.scans import Setup, draw_case
from petac.pet.layout import Layout
from petac.pet.read import read_sinogram
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol
from petac.pet.write import write_sinogram
from petac.tomo.geometry import Grid

KVP = 100
CT_SCANNER = CtScanner(geometry=(1.2, 1.25, 1.05), window="sharp", kvp=KVP, photons=1e5, scatter_share=0.06)


@dataclass(frozen=True)
class KnownCase:
    path: Path
    truth: Volume
    """The mu-map, or the CT with no metal."""
    label: Volume


def make_cases(
    make: Callable[..., KnownCase], anatomy: Path, half: int, folder: Path, count: int, seed: int
) -> list[KnownCase]:
    folder.mkdir()
    return [make(anatomy, half, folder / f"case{n}", np.random.default_rng([seed, half, n])) for n in range(count)]


def head_case(anatomy: Path, half: int, path: Path, rng: np.random.Generator, *, cold_brain: bool = True) -> KnownCase:
    """`half` is 0 or 1. The halves share no patient."""
    layout = Layout.of(
        find_scanner("Philips GeminiTF"), span=11, max_ring_difference=27, views=161, bins=101, arc_bin_mm=4.0
    )
    setup = Setup(layout, Grid((108, 128), (2.0, 2.0), tuple(rng.normal(0, 8, 2))), Protocol(counts=25e6, fwhm_mm=7.5))
    patient = 2 * int(rng.integers(len(patients(anatomy / "heads", "test")) // 2)) + half
    case = draw_case(setup, anatomy, "test", rng, tracer="amino-acid", patient=patient)
    bone = np.clip(case.subject.hu.values / 700, 0, 1)
    soft = (
        case.activity * np.where(case.subject.depth_mm > 0, 0.1, 0.35).astype(np.float32)
        if cold_brain
        else case.activity
    )
    activity = soft + np.float32(rng.uniform(1, 2.5) * np.median(case.activity[case.activity > 0])) * bone
    sinogram = setup.scan(activity, case.mu.values, rng)
    write_sinogram(sinogram, path.with_suffix(".zip"))
    image = uncorrected_image(read_sinogram(path.with_suffix(".zip"), rebinned=True))
    truth = resample(case.mu, image.values.shape, image.affine)
    return KnownCase(path.with_suffix(".zip"), truth, truth.with_values(_classes(truth.values)))


def ct_case(anatomy: Path, half: int, path: Path, rng: np.random.Generator) -> KnownCase:
    """One slice through the implant, then two clear of it. `half` is 0 or 1. The halves share no patient."""
    scans = sorted((anatomy / "body").glob("*.nii.gz"))
    scans = [scan for scan in scans if slices.split_of(scan.name.split(".")[0]) == "test"]
    folder = path.parents[1] / f"anatomy-{half}"
    if not folder.exists():
        folder.mkdir()
        for scan in np.array_split(np.array(scans), 2)[half]:
            (folder / scan.name).symlink_to(scan.resolve())
    layers = []
    for has_implant in (True, False, False):
        patient = Canvas.filled(512, 0.85, -1000)
        slices.lay_on(patient, *slices.pick_slice(folder, "test", rng), rng, spread_mm=10)
        layers.append(scan_with(patient, [_nail(patient, rng)] * has_implant, CT_SCANNER, rng, "site"))
    ct, truth, metal = (
        Volume(np.stack([getattr(layer, name) for layer in layers], -1), np.diag([0.85, 0.85, 3, 1]))
        for name in ("ct", "truth", "metal")
    )
    write_volume(ct, path.with_suffix(".nii.gz"))
    return KnownCase(path.with_suffix(".nii.gz"), truth, metal)


def _nail(patient: Canvas, rng: np.random.Generator) -> Insert:
    deep = ndimage.minimum_filter(patient.values > -200, 25)
    centre_mm, metal = rng.choice(patient.points_mm(deep)), patient.blank()
    nail, angle_rad = Blob(centre_mm, (rng.uniform(7, 11),) * 2), rng.uniform(0, 2 * np.pi)
    metal.paint(nail, 1)
    metal.paint(nail.grown(-rng.uniform(2, 3.5)), 0)
    plate = Blob(centre_mm + 16 * direction(angle_rad), (rng.uniform(9, 16), 2), angle_rad + np.pi / 2, power=4)
    metal.paint(plate, 1)
    return Insert("iron", metal.values)


def errors(model: str, case: KnownCase, store: ModelStore) -> dict[str, float]:
    """The error of the image, the share of the bone's or the metal's Dice that is lacking, and the model's doubt."""
    if model == "sino2mumap":
        mumap = predict_mumap(read_sinogram(case.path, rebinned=True), store=store)
        error = mu_error_pct(mumap.mu.values, case.truth.values)
        found, true, doubt = mumap.labels.values == 2, case.label.values == 2, mumap.score
    else:
        result = correct_ct(read_volume(case.path), model.removesuffix("_mar"), kvp=KVP, store=store)
        found, true, doubt = result.metal.values > 0, case.label.values > 0, ct_uncertainty(result)
        tissue = (case.truth.values > -500) & ~ndimage.maximum_filter(true, (5, 5, 1)) & true.any((0, 1))
        error = np.sqrt(np.mean((result.ct.values.astype(float) - case.truth.values)[tissue] ** 2))
    return {"error": float(error), "dice_lacking": 1 - dice(found, true), "uncertainty": doubt}


def _classes(mu_per_cm: np.ndarray) -> np.ndarray:
    return np.digitize(mu_per_cm, CLASS_EDGES_PER_CM).astype(np.uint8)
