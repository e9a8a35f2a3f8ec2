"""Findings and densities that a slice did not have, so that a network cannot restore it from memory."""

import numpy as np

from petac.ct.simulator.canvas import Blob, Canvas
from petac.imaging.hounsfield import AIR_HU
from petac.learning.draws import log_uniform


def disguise(patient: Canvas, rng: np.random.Generator) -> None:
    values = patient.values
    values += np.clip(values - 120, 0, 1200) * np.expm1(0.12 * patient.texture(rng, 60) + float(rng.normal(0, 0.12)))
    values += np.clip(1 - abs(values - 50) / 90, 0, 1) * rng.uniform(0, 20) * patient.texture(rng, rng.uniform(8, 50))
    tissue = patient.positions_mm[4 * np.argwhere(values[::4, ::4] > -200)]
    change = patient.blank()
    for centre_mm in rng.choice(tissue, rng.integers(12) * bool(len(tissue))):
        contrast_hu, largest_mm = [
            (rng.choice([-1, 1]) * log_uniform(rng, 15, 120), 20),  # a lesion
            (rng.uniform(150, 900), 6),  # a calcification, or an enhanced vessel
            (AIR_HU, 7),  # gas
        ][rng.choice(3, p=[0.8, 0.14, 0.06])]
        radii_mm = tuple(log_uniform(rng, 2, largest_mm) * rng.uniform(0.7, 1.3, 2))
        change.paint(Blob(centre_mm, radii_mm, rng.uniform(0, np.pi)).roughened(rng, 0.06), contrast_hu, edge_mm=1)
    values += change.values * np.clip(values / 400 + 1.5, 0, 1)
