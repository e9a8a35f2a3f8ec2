"""CT scans with metal, together with their truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import ndimage

from petac.ct.attenuation import WATER_MU_PER_CM, hu_to_mu
from petac.ct.materials import METALS
from petac.ct.simulator import anatomy, implants, phantoms
from petac.ct.simulator.canvas import Blob, Canvas
from petac.ct.simulator.disguise import disguise
from petac.ct.simulator.implants import CONTRAST, Insert
from petac.ct.simulator.jaws import draw_jaw
from petac.ct.simulator.scanner import CtScanner
from petac.imaging.volume import Volume
from petac.learning.task import Split

SITE_ODDS = {"dental": 0.22, "joint": 0.28, "spine": 0.28, "small": 0.08, "port": 0.04, "contrast": 0.1}
_IODINE_HU_PER_G_PER_ML = 24000
_DENSE_IODINE_G_PER_ML = 0.012


@dataclass(frozen=True, eq=False)
class SimulatedSlice:
    ct: np.ndarray
    truth: np.ndarray
    """The same scan with tissue in the metal's place."""
    metal: np.ndarray
    contrast: np.ndarray
    mu_per_cm: np.ndarray
    """The true map at 511 keV, with the metal."""
    pixel_mm: float
    kvp: int
    site: str
    material: str


def scan_with(
    patient: Canvas, inserts: list[Insert], scanner: CtScanner, rng: np.random.Generator, site: str
) -> SimulatedSlice:
    ct, truth = scanner.scan(patient, inserts, rng)
    mu, filled, iodine = hu_to_mu(truth, scanner.kvp), np.zeros(ct.shape), np.zeros(ct.shape)
    metals = [insert for insert in inserts if insert.material != CONTRAST]
    for insert in inserts:
        if insert.material == CONTRAST:
            iodine += insert.cover
        else:
            mu += insert.cover * insert.thickness_share * (METALS[insert.material].mu_per_cm - WATER_MU_PER_CM)
            filled += insert.cover
    if iodine.any():
        enhanced = truth + _IODINE_HU_PER_G_PER_ML * ndimage.gaussian_filter(iodine, 0.6)
        truth = np.minimum(enhanced, scanner.ceiling_hu).astype(np.int16)
    material = metals[0].material if metals else "none"
    return SimulatedSlice(
        ct, truth, filled >= 0.5, iodine > _DENSE_IODINE_G_PER_ML, mu, patient.pixel_mm, scanner.kvp, site, material
    )


def simulate_slice(folder: Path | None, split: Split, rng: np.random.Generator, size: int = 512) -> SimulatedSlice:
    """A random scanner, implant and patient: from the anatomy folder, or procedural if there is none."""
    site = str(rng.choice(list(SITE_ODDS), p=list(SITE_ODDS.values())))
    if split == "train" and rng.random() < 0.06:
        folder = None
    if site == "dental":
        patient = Canvas.filled(
            size, rng.choice([rng.uniform(0.42, 0.7), rng.uniform(0.7, 1.37), 0.98]) * 512 / size, -1000
        )
        if folder is None:
            phantoms.draw_head(patient, rng)
        else:
            anatomy.lay_on(patient, *anatomy.pick_slice(folder / "heads", split, rng), rng, spread_mm=10)
        teeth = draw_jaw(patient, rng)
        # Some mouths have no metal, so that enamel alone is seen too.
        inserts = implants.dental(patient, teeth, rng) if rng.random() < 0.9 else []
        if rng.random() < 0.3:
            phantoms.draw_arms(patient, rng)
    else:
        patient = Canvas.filled(
            size, (rng.uniform(0.58, 1.02) if rng.random() < 0.88 else rng.uniform(1, 1.4)) * 512 / size, -1000
        )
        if folder is None:
            (phantoms.draw_pelvis if site == "joint" else phantoms.draw_trunk)(patient, rng)
        else:
            pick = anatomy.pick_lungless_slice if site == "joint" else anatomy.pick_slice
            anatomy.lay_on(patient, *pick(folder / "body", split, rng), rng, spread_mm=14)
        inserts = implants.BODY_SITES[site](patient, rng)
        if site != "contrast" and len(inserts) == 1 and rng.random() < 0.1:
            inserts += implants.contrast(patient, rng)
    if split == "train":
        disguise(patient, rng)
    if rng.random() < 0.6:
        phantoms.draw_couch(patient, rng)
    ndimage.gaussian_filter(patient.values, rng.uniform(0, 0.9), output=patient.values)
    return scan_with(patient, inserts, CtScanner.random(rng), rng, site)


@dataclass(frozen=True)
class SimulatedCt:
    ct: Volume
    truth: Volume
    metal: Volume
    mu: Volume


def simulate_phantom(
    site: Literal["dental", "hip", "spine"],
    rng: np.random.Generator,
    *,
    size: int = 512,
    slices: int = 1,
    clear_slices: int = 0,
    material: str | None = None,
    scanner: CtScanner = CtScanner(),  # noqa: B008
) -> SimulatedCt:
    """A procedural patient with metal in `slices` slices, and `clear_slices` without it at either end."""
    patient = Canvas.filled(size, (300 if site == "dental" else 440) / size, -1000)
    if site == "dental":
        phantoms.draw_head(patient, rng)
        inserts = implants.dental(patient, draw_jaw(patient, rng), rng)
    elif site == "hip":
        phantoms.draw_pelvis(patient, rng)
        head = patient.blank()
        head.paint(Blob((87, -4), (rng.uniform(14, 20),) * 2), 1)
        inserts = [Insert("cocr", head.values)]
    else:
        phantoms.draw_trunk(patient, rng)
        inserts = implants.spine(patient, rng)
    inserts = [Insert(material or insert.material, insert.cover, insert.thickness_share) for insert in inserts]
    phantoms.draw_couch(patient, rng)
    layers: list[list[Insert]] = [[]] * clear_slices + [inserts] * slices + [[]] * clear_slices
    scans = [scan_with(patient, layer, scanner, rng, site) for layer in layers]
    affine = np.diag([patient.pixel_mm, patient.pixel_mm, 3.0, 1.0])
    affine[:2, 3] = patient.positions_mm[0]
    fields = ("ct", "truth", "metal", "mu_per_cm")
    return SimulatedCt(*(Volume(np.stack([getattr(scan, name) for scan in scans], -1), affine) for name in fields))
