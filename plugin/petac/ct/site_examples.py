"""Training examples from a clinic, which never has a scan free of artefacts to compare with.

A corrected mask teaches the mask. The scan's metal-free slices become patients for the simulator, with the site's
own anatomy, kernel and noise, and the masks become their implants.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from petac.ct.examples import labelled_example, simulated_example
from petac.ct.frame import Frame
from petac.ct.nmar import BRIGHT_HU
from petac.ct.simulate import scan_with
from petac.ct.simulator import implants
from petac.ct.simulator.canvas import Canvas
from petac.ct.simulator.scanner import CtScanner
from petac.errors import InputError
from petac.imaging.hounsfield import AIR_HU
from petac.learning.task import Example, SiteCase

_LEAST_TISSUE_MM2 = 3000
_LEAST_METAL_HU = 1000


def site_examples(case: SiteCase, rng: np.random.Generator, with_masks: bool) -> Iterator[Example]:
    """Labelled slices, if wanted, in turn with simulated ones, for as long as either lasts."""
    from petac.imaging.ct import read_ct

    scan = read_ct(case.source)
    values, frame = scan.hu.values, Frame.around(scan.hu.values.shape, scan.hu.spacing_mm)
    mask = scan.place_mask(case.label) if case.label else np.zeros(values.shape, bool)
    if mask.any() and np.median(values[mask]) < _LEAST_METAL_HU:
        raise InputError("most of the metal label lies on soft tissue or air")

    def framed(k: int) -> np.ndarray:
        return frame.enter(np.maximum(values[:, :, k], -1024), AIR_HU)

    marked, bright = mask.any((0, 1)), values.max((0, 1)) >= BRIGHT_HU
    in_patient = (
        np.array([(plane > -500).sum() for plane in values.T]) * np.prod(scan.hu.spacing_mm[:2]) > _LEAST_TISSUE_MM2
    )
    labelled = rng.permutation(np.flatnonzero((marked | bright) & in_patient & bool(case.label and with_masks)))
    clean = np.flatnonzero(in_patient & ~marked & ~bright)
    for number in count() if len(clean) else range(len(labelled)):
        if number < len(labelled):
            k = labelled[number]
            yield labelled_example(framed(k), frame.enter(mask[:, :, k], 0) > 0.5, frame.pixel_mm, rng)
        if len(clean):
            patient = Canvas(np.maximum(framed(rng.choice(clean)), AIR_HU), frame.pixel_mm)
            if marked.any() and rng.random() < 0.6:
                outline = Canvas(frame.enter(mask[:, :, rng.choice(np.flatnonzero(marked))], 0), frame.pixel_mm)
                inserts = implants.shaped_like(outline, rng)
            else:
                inserts = (implants.joint if rng.random() < 0.5 else implants.spine)(patient, rng)
            yield simulated_example(scan_with(patient, inserts, CtScanner.random(rng), rng, "site"), rng)
