"""Training examples from a clinic, which never has a scan free of artefacts to compare with.

A corrected mask teaches the mask. The scan's metal-free slices become patients for the simulator, with the site's
own anatomy, and the masks become their implants, in a scanner that is fitted to the real artefact.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from scipy import ndimage

from petac.ct.examples import labelled_example, simulated_example
from petac.ct.frame import Frame
from petac.ct.inference import look_closely
from petac.ct.nmar import BRIGHT_HU
from petac.ct.scanner_fit import Fit, fit_scanner
from petac.ct.simulate import scan_with
from petac.ct.simulator import implants
from petac.ct.simulator.anatomy import lay_on
from petac.ct.simulator.canvas import Canvas, turn_and_stretch
from petac.ct.simulator.disguise import disguise
from petac.ct.simulator.implants import Insert
from petac.ct.simulator.scanner import CtScanner
from petac.ct.tasks import DliTask
from petac.errors import InputError
from petac.imaging.ct import read_ct
from petac.imaging.hounsfield import AIR_HU
from petac.learning.rehearsal import for_rehearsal
from petac.learning.store import ModelStore
from petac.learning.task import Example, SiteCase

_LEAST_TISSUE_MM2 = 3000
_LEAST_METAL_HU = 1000
_OTHER_IMPLANTS = ("joint", "joint", "spine", "spine", "port", "small")
_MOST_NOISE_HU = 12
"""On top of the slice's own."""
_UNFITTED_SHARE = 0.1
"""A fit is to one slice, and the patient's other implants may be of another metal."""


def site_examples(case: SiteCase, rng: np.random.Generator, with_masks: bool) -> Iterator[Example]:
    """Labelled slices, if wanted, in turn with simulated ones and those for rehearsal, for as long as any lasts."""
    scan = read_ct(case.source)
    values, frame = scan.hu.values, Frame.around(scan.hu.values.shape, scan.hu.spacing_mm)
    mask = scan.place_mask(case.label) if case.label else np.zeros(values.shape, bool)
    if mask.any() and np.median(values[mask]) < _LEAST_METAL_HU:
        raise InputError("most of the metal label lies on soft tissue or air")

    def framed(k: int) -> np.ndarray:
        return frame.enter(np.maximum(values[:, :, k], -1024), AIR_HU)

    def outline(k: int) -> np.ndarray:
        return frame.enter(mask[:, :, k], 0)

    def labelled_slice(k: int) -> Example:
        return labelled_example(framed(k), outline(k) > 0.5, frame.pixel_mm, rng)

    def patient() -> Canvas:
        canvas = Canvas.filled(frame.size, frame.pixel_mm, AIR_HU)
        lay_on(canvas, np.maximum(framed(rng.choice(clean)), AIR_HU), frame.pixel_mm, rng, spread_mm=10)
        disguise(canvas, rng)
        return canvas

    area, bright = mask.sum((0, 1)), values.max((0, 1)) >= BRIGHT_HU
    in_patient = (
        np.array([(plane > -500).sum() for plane in values.T]) * np.prod(scan.hu.spacing_mm[:2]) > _LEAST_TISSUE_MM2
    )
    labelled = rng.permutation(np.flatnonzero(((area > 0) | bright) & in_patient & bool(case.label and with_masks)))
    clean, marked = np.flatnonzero(in_patient & (area == 0) & ~bright), np.flatnonzero(in_patient & (area > 0))
    if not len(clean):
        yield from map(labelled_slice, labelled)
        return
    most_metal = max(marked, key=area.__getitem__, default=None)
    fit = None if most_metal is None else _fit(labelled_slice(most_metal), outline(most_metal))
    for number in count():
        if number < len(labelled):
            yield labelled_slice(labelled[number])
        if fit:
            yield _like_the_sites(patient(), outline(rng.choice(marked)), fit.varied(rng), rng)
        else:
            yield _with_any_scanner(patient(), rng)
        if number % 2 == 0:
            yield for_rehearsal(_with_any_scanner(patient(), rng))


def _fit(example: Example, outline: np.ndarray) -> Fit:
    tissue = look_closely(ModelStore().load(DliTask()).network, example).hu
    return fit_scanner(example["ct"], Canvas(np.maximum(tissue, AIR_HU), float(example["pixel_mm"])), _cover(outline))


def _like_the_sites(patient: Canvas, outline: np.ndarray, fit: Fit, rng: np.random.Generator) -> Example:
    """With the implant turned, resized, perhaps mirrored, and moved to anywhere in the tissue."""
    matrix = turn_and_stretch(rng.uniform(0, 2 * np.pi), rng.uniform(0.87, 1.15, 2), rng)
    depth = ndimage.uniform_filter((patient.values > -200) * np.float32(1), 25)
    place, pivot = rng.choice(np.argwhere(depth >= 0.9 * depth.max())), rng.choice(np.argwhere(outline > 0))
    cover = _steepened(ndimage.affine_transform(_cover(outline), matrix, pivot - matrix @ place, order=1), 1.3)
    inserts, scanner = [Insert(fit.material, cover)], fit.scanner
    if rng.random() < _UNFITTED_SHARE:
        inserts, scanner = implants.shaped_like(Canvas(cover, patient.pixel_mm), rng), CtScanner.random(rng)
    scanner = replace(scanner, noise_hu=rng.uniform(0, _MOST_NOISE_HU))
    return simulated_example(scan_with(patient, inserts, scanner, rng, "site"), rng)


def _with_any_scanner(patient: Canvas, rng: np.random.Generator) -> Example:
    inserts = implants.BODY_SITES[rng.choice(_OTHER_IMPLANTS)](patient, rng)
    return simulated_example(scan_with(patient, inserts, CtScanner.random(rng), rng, "site"), rng)


def _cover(outline: np.ndarray) -> np.ndarray:
    """A mask without its pixels' steps, which would throw streaks that the implant does not."""
    return np.maximum(_steepened(ndimage.gaussian_filter(outline, 0.8), 2.1), outline / 2)


def _steepened(cover: np.ndarray, factor: float) -> np.ndarray:
    return np.clip(0.5 + factor * (cover - 0.5), 0, 1)
