"""Simulated head scans, drawn widely enough that a real scanner is one more draw."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from petac.ct.attenuation import hu_to_mu
from petac.imaging.volume import Volume
from petac.learning.draws import log_uniform
from petac.learning.task import Split
from petac.mumap.cranium import Head, prepare_head
from petac.mumap.fields import positions_mm, step
from petac.mumap.library import Brain, load_brain, load_head, patients
from petac.mumap.phantom import foreign_object, phantom_head
from petac.mumap.subject import Subject, pose_subject
from petac.mumap.uptake import TRACERS, draw_tracer, fill_with_tracer
from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout, Segment
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol, simulate_scan
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.geometry import Grid

SCANNER_SHARES = {
    "Discovery ST": 0.4,
    "Discovery 690": 0.25,
    "Discovery MI4": 0.1,
    "mCT": 0.09,
    "mMR": 0.08,
    "Vision 600": 0.08,
}
_RING_MM = 6.54


@dataclass(frozen=True)
class Setup:
    """A scanner, and the grid around the subject in it."""

    layout: Layout
    grid: Grid
    protocol: Protocol

    @property
    def empty(self) -> Volume:
        affine = Acquisition().to_patient @ scanner_affine(self.layout, self.grid)
        return Volume(np.zeros((*self.grid.shape, self.layout.image_planes), np.float32), affine)

    def scan(self, activity: np.ndarray, mu_per_cm: np.ndarray, rng: np.random.Generator) -> Sinogram:
        return simulate_scan(activity, mu_per_cm, self.layout, self.grid, self.protocol, rng)


@dataclass(frozen=True)
class Case:
    subject: Subject
    activity: np.ndarray
    mu: Volume


def draw_setup(rng: np.random.Generator, scanner: str | None = None, *, tof: bool = False) -> Setup:
    name = scanner or str(rng.choice(list(SCANNER_SHARES), p=list(SCANNER_SHARES.values())))
    protocol = Protocol(
        counts=float(np.clip(np.exp(rng.normal(np.log(55e6), 0.9)), 3e6, 400e6)),
        fwhm_mm=rng.uniform(2.8, 6.5) if "Discovery ST" in name else rng.uniform(2, 5.7),
        scatter_fraction=rng.uniform(0.18, 0.4) if rng.random() < 0.85 else rng.uniform(0, 0.18),
        scatter_sigma_mm=rng.uniform(55, 135),
        scatter_axial_sigma_mm=rng.uniform(25, 80),
        scatter_tof_sigma_mm=log_uniform(rng, 30, 600),
        randoms_fraction=rng.uniform(0.03, 0.4) * (rng.random() < 0.4),
        efficiency_spread=rng.uniform(0, 0.06) * (rng.random() < 0.4),
        gap_every=9 * (name == "mMR"),
        calibrated=rng.random() < 0.5,
    )
    pixel_mm = rng.uniform(1.95, 2.15)
    grid = Grid((108, 128), (pixel_mm, pixel_mm), (rng.normal(0, 9), rng.normal(0, 16)))
    return Setup(_draw_layout(name, tof, rng), grid, protocol)


def _draw_layout(name: str, tof: bool, rng: np.random.Generator) -> Layout:
    """The scanner's length, radius and timing, sampled little finer than the networks' input, for speed."""
    scanner = find_scanner(name)
    rings = round(scanner.rings * scanner.ring_spacing_mm / _RING_MM)
    scanner = replace(scanner, rings=rings, ring_spacing_mm=_RING_MM)
    last = rings - 1 if rng.random() < 0.55 else int(rng.integers(1, rings))
    span = max(2 * round(last / 5) + 1, 3) if last < 25 else 2 * round(last / 7) + 1
    native_mm = scanner.radius_mm * math.pi / scanner.detectors
    bin_mm = None if native_mm > 2.2 and rng.random() < 0.7 else rng.uniform(2.2, 3.7)
    bins = round(rng.uniform(350, 420) / (bin_mm or native_mm))
    mash = math.ceil(scanner.tof_fwhm_ps / 1.5 / scanner.tof_bin_ps) if tof and scanner.tof_bins > 1 else 0
    layout = Layout.of(scanner, span, last, int(rng.integers(96, 128)), bins, bin_mm, mash)
    # A last segment of a few planes costs as much as any other, and holds next to no counts.
    kept = tuple(segment for segment in layout.segments if segment.planes > 8)
    return replace(layout, segments=kept or (Segment.whole(-1, 1, rings),))


def draw_case(
    setup: Setup,
    anatomy: Path | None,
    split: Split,
    rng: np.random.Generator,
    *,
    craniectomy: bool = False,
    tracer: str | None = None,
    patient: int | None = None,
) -> Case:
    """A head of that split, or a procedural one if there is no anatomy. `patient` counts through the split's heads."""
    if anatomy is None:
        head, brain = prepare_head(phantom_head(rng)), None
    else:
        heads, brains = patients(anatomy / "heads", split), patients(anatomy / "head-labels", split)
        head = load_head(heads[rng.integers(len(heads)) if patient is None else patient % len(heads)])
        brain = load_brain(brains[rng.integers(len(brains))]) if rng.random() < 0.62 else None
    return case_of(head, brain, setup, rng, craniectomy=craniectomy, tracer=tracer)


def case_of(
    head: Head,
    brain: Brain | None,
    setup: Setup,
    rng: np.random.Generator,
    *,
    craniectomy: bool,
    tracer: str | None = None,
) -> Case:
    subject = pose_subject(head, setup.empty, rng, craniectomy=craniectomy)
    activity = fill_with_tracer(subject, head.cavity, brain, TRACERS[tracer or draw_tracer(rng)], rng)
    return Case(subject, activity, subject.hu.with_values(hu_to_mu(subject.hu.values)))


def scan_foreign_object(setup: Setup, rng: np.random.Generator) -> Sinogram:
    return setup.scan(*foreign_object(setup.empty, rng), rng)


def head_holder(like: Volume, rng: np.random.Generator) -> np.ndarray:
    """The mu of a thin shell under the head."""
    x, y, _ = positions_mm(like.values.shape, like.affine)[..., :1]
    radius_mm = np.hypot(x - x.mean(), y - y.mean() - 22)
    return np.float32(rng.uniform(0.02, 0.1)) * step(1.5 - abs(radius_mm - 102), 2) * (y > y.mean() + 30)
