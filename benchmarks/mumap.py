"""Times reading a Discovery ST sinogram and predicting its map, with the model loaded: rebinned, and all 576 planes."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from petac.mumap.predict import predict_mumap
from petac.mumap.scans import Setup, draw_case
from petac.pet.layout import Layout
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.read import read_sinogram
from petac.pet.rebin import rebin
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol
from petac.pet.sinogram import Sinogram
from petac.pet.write import write_sinogram
from petac.tomo.geometry import Grid


def write_scans(folder: Path) -> None:
    layout, grid, rng = Layout.of(find_scanner("Discovery ST")), Grid((72, 86), (3.0, 3.0)), np.random.default_rng(0)
    case = draw_case(Setup(layout, grid, Protocol()), None, "test", rng, tracer="fdg")
    counts = Projector(layout, grid).forward(case.activity) * attenuation_factors(case.mu.values, layout, grid)
    counts *= 50e6 / counts.sum()
    for view in counts:
        view[...] = rng.poisson(view)
    write_sinogram(Sinogram.of(counts, layout), folder / "3d.hs")
    write_sinogram(rebin(Sinogram.of(counts, layout)), folder / "rebinned.hs")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_scans(folder := Path(name))
        predict_mumap(read_sinogram(folder / "rebinned.hs"))
        for kind in ("rebinned", "3d"):
            wall, cpu = time.perf_counter(), time.process_time()
            predict_mumap(read_sinogram(folder / f"{kind}.hs", rebinned=True))
            print(f"{kind}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} CPU s")
    print(f"peak memory, with the simulation: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
