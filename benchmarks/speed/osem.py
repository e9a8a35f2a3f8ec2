"""The table's rows for OSEM beside STIR: CPU seconds on one thread, from files on disk to an image on disk.

The Discovery ST, one iteration of 21 subsets with attenuation factors, to 128 x 128 x 47.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np

from benchmarks.speed.measure import Row, figure
from benchmarks.stir_tools import Stir
from petac.imaging.interfile_image import write_interfile_image
from petac.pet.layout import Layout
from petac.pet.osem import Osem
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.read import read_sinogram
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import Sinogram
from petac.pet.stir import stir_grid
from petac.pet.write import write_projections, write_sinogram

GRID = stir_grid(128, 3.195)
SPACING_MM = np.array([*GRID.pixel_mm, 3.27])


def write_scan(layout: Layout, folder: Path) -> None:
    """A 20 cm cylinder of water. Making it also loads petac's compiled kernels, which is not timed."""
    disc = np.hypot(GRID.positions_mm(0)[:, None] - 20, GRID.positions_mm(1)) < 100
    cylinder = np.repeat(disc[..., None], 47, axis=2).astype(np.float32)
    survival = attenuation_factors(0.096 * cylinder, layout, GRID)
    counts = Projector(layout, GRID).forward(0.2 * cylinder) * survival * layout.ring_pairs
    for view, rng in zip(counts, np.random.default_rng(0).spawn(len(counts)), strict=True):
        view[...] = rng.poisson(view)
    sinogram = Sinogram.of(counts, layout)
    Osem(Sinogram.of(counts[:4], replace(layout, views=4)), GRID).run(iterations=1)
    write_sinogram(sinogram, folder / "prompts.hs")
    write_projections(1 / survival, layout, sinogram.acquisition, folder / "factors.hs")
    write_interfile_image(np.ones_like(cylinder), SPACING_MM, "HFS", (0, 0), folder / "start.hv")


def petac_seconds(folder: Path) -> float:
    start = time.process_time()
    sinogram, factors = read_sinogram(folder / "prompts.hs"), read_sinogram(folder / "factors.hs").counts
    image = Osem(sinogram, GRID, np.reciprocal(factors, out=factors), subsets=21).run(iterations=1)
    write_interfile_image(image, SPACING_MM, "HFS", (0, 0), folder / "petac.hv")
    return time.process_time() - start


def osem_rows(stir: Path | None) -> list[Row]:
    """`stir` is the conda environment that holds STIR."""
    numba.config.NUMBA_NUM_THREADS = 1
    whole, rows = Layout.of(find_scanner("Discovery ST")), []
    for name, layout in (("rebinned", whole.rebinned()), ("all 576 planes", whole)):
        with tempfile.TemporaryDirectory() as scratch:
            write_scan(layout, folder := Path(scratch))
            ours, compared = petac_seconds(folder), ""
            if stir:
                _, theirs = Stir(stir, folder).osem("prompts.hs", "factors.hs", "start.hv", 1, 21)
                compared = f"STIR: {figure(theirs)} s, {theirs / ours:.0f} x"
        rows.append(Row(f"OSEM alone, Discovery ST, {name}", f"{figure(ours)} CPU s", compared=compared))
    return rows
