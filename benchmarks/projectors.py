"""CPU seconds a slice to project 512 x 512 to 1000 x 920 and to reconstruct it, beside ASTRA.

ASTRA is not a dependency of petac: `pip install astra-toolbox` to include it.
"""

import time
from collections.abc import Callable
from importlib.util import find_spec

import numba
import numpy as np

from petac.tomo.fbp import fbp
from petac.tomo.geometry import FanBeam, Grid, ParallelBeam
from petac.tomo.projector import project

SIZE, VIEWS, BINS, BIN_MM = 512, 1000, 920, 0.79
GRID = Grid.square(SIZE, 1.0)
BEAMS = {"parallel": ParallelBeam.even(VIEWS, BINS, BIN_MM), "fan": FanBeam(VIEWS, BINS, 1.2e-3, 700.0)}


def best(work: Callable[[], object], clock: Callable[[], float] = time.process_time, repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        start = clock()
        work()
        seconds.append(clock() - start)
    return min(seconds)


def petac(name: str, slices: int, clock: Callable[[], float] = time.process_time) -> tuple[float, float]:
    image, beam = np.random.default_rng(0).random((SIZE, SIZE, slices), np.float32), BEAMS[name]
    sinogram = project(image, GRID, beam)
    return best(lambda: project(image, GRID, beam), clock) / slices, best(
        lambda: fbp(sinogram, GRID, beam), clock
    ) / slices


def astra_parallel(image: np.ndarray) -> tuple[float, float]:
    import astra

    rays = astra.create_proj_geom("parallel", BIN_MM, BINS, np.array(BEAMS["parallel"].angles_rad))
    projector = astra.create_projector("linear", rays, astra.create_vol_geom(SIZE, SIZE))
    _, sinogram = astra.create_sino(image, projector)
    return best(lambda: astra.create_sino(image, projector)), best(
        lambda: astra.create_reconstruction("FBP", projector, sinogram)
    )


def main() -> None:
    numba.config.NUMBA_NUM_THREADS = 1
    for name in BEAMS:
        for slices in (1, 32):
            print(
                "petac, {}, {} slices: project {:.4f}, FBP {:.4f}".format(name, slices, *petac(name, slices)),
                flush=True,
            )
    numba.config.NUMBA_NUM_THREADS = 2
    print(
        "petac on 2 threads, by the clock: project {:.4f}, FBP {:.4f}".format(*petac("parallel", 32, time.perf_counter))
    )
    image = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    if find_spec("astra"):
        print("ASTRA, parallel: project {:.2f}, FBP {:.2f}".format(*astra_parallel(image)))


if __name__ == "__main__":
    main()
