"""The table's rows for projection and FBP, beside ASTRA and RTK."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numba
import numpy as np

from benchmarks.speed.measure import Row, figure, least_seconds, threads
from petac.tomo.fbp import fbp
from petac.tomo.geometry import Beam, FanBeam, Grid, ParallelBeam
from petac.tomo.projector import project

_SIZE, _VIEWS, _BINS, _BIN_MM = 512, 1000, 920, 0.79
_STACK = 32
_PARALLEL = ParallelBeam.even(_VIEWS, _BINS, _BIN_MM)
_OTHERS = {
    "fan beam": (_SIZE, FanBeam(_VIEWS, _BINS, 1.2e-3, 700.0)),
    "509 x 509, 997 views": (509, ParallelBeam.even(997, 915, _BIN_MM)),
    "1024 x 1024, 1840 bins": (1024, ParallelBeam.even(_VIEWS, 2 * _BINS, _BIN_MM)),
}


def projector_rows(peers: Path | None) -> list[Row]:
    """`peers` is a Python environment that holds astra-toolbox and itk-rtk."""
    timed = dict(_peer_seconds(peers, name) for name in ("ASTRA", "RTK")) if peers else {}
    rows = []
    for slices in (_STACK, 1):
        ours = _seconds(_SIZE, _PARALLEL, slices)
        for step, work in enumerate(("Projection", "FBP")):
            compared = [f"{name}: {figure(its[step])} s, {its[step] / ours[step]:.0f} x" for name, its in timed.items()]
            title = f"{work}, {'one slice' if slices == 1 else f'a stack of {slices}'}"
            rows.append(Row(title, f"{figure(ours[step])} CPU s a slice", compared="; ".join(compared)))
    for name, (size, beam) in _OTHERS.items():
        both = " and ".join(map(figure, _seconds(size, beam, 16)))
        rows.append(Row(f"Projection and FBP, a stack of 16, {name}", f"{both} CPU s a slice"))
    one, two = (_seconds(_SIZE, _PARALLEL, _STACK, count, time.perf_counter) for count in (1, 2))
    gains = " and ".join(f"{gain:.2f}" for gain in np.divide(one, two))
    return [*rows, Row(f"Projection and FBP, a stack of {_STACK}, 2 threads", compared=f"{gains} x as fast as 1")]


def _seconds(
    size: int, beam: Beam, slices: int, thread_count: int = 1, clock: Callable[[], float] = time.process_time
) -> list[float]:
    """For one slice: to project, and to reconstruct."""
    numba.config.NUMBA_NUM_THREADS = thread_count
    grid, image = Grid.square(size, 1.0), np.random.default_rng(0).random((size, size, slices), np.float32)
    steps = partial(project, image, grid, beam), partial(fbp, project(image, grid, beam), grid, beam)
    return [least_seconds(step, clock) / slices for step in steps]


def _peer_seconds(peers: Path, name: str) -> tuple[str, list[float]]:
    command = [peers / "bin/python", "-P", Path(__file__).with_name("peers.py"), name.lower()]
    command += map(str, (_SIZE, _VIEWS, _BINS, _BIN_MM))
    printed = subprocess.check_output(command, env=os.environ | threads(1), text=True)
    version, *seconds = json.loads(printed.splitlines()[-1])
    return f"{name} {'.'.join(version.split('.')[:2])}", seconds
