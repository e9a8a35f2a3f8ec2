"""The sample head scan, simulated from a procedural phantom."""

import numpy as np

from petac.imaging.volume import Volume
from petac.mumap.scans import Setup, draw_case
from petac.pet.layout import Layout
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol
from petac.pet.sinogram import Sinogram
from petac.tomo.geometry import Grid

SAMPLE_SEED = 2


def simulate_phantom_scan(rng: np.random.Generator) -> tuple[Sinogram, Volume]:
    """A rebinned FDG scan on a GE Discovery ST, and its true mu-map."""
    layout = Layout.of(find_scanner("Discovery ST"), span=5, max_ring_difference=12)
    setup = Setup(layout, Grid((108, 128), (2.0, 2.0), (4.0, -6.0)), Protocol(fwhm_mm=5.5))
    case = draw_case(setup, None, "test", rng, tracer="fdg")
    return setup.scan(case.activity, case.mu.values, rng), case.mu
