"""Times petac through each interface, beside its peers, and prints the table of docs/speed.md."""

import argparse
import os
from operator import attrgetter
from pathlib import Path

from benchmarks.speed.jobs import SECTIONS, job_rows
from benchmarks.speed.measure import HEADINGS, apart, threads
from benchmarks.speed.osem import osem_rows
from benchmarks.speed.projectors import projector_rows

_KERNELS = {"projectors": projector_rows, "osem": osem_rows}


def main() -> None:
    sections = [*SECTIONS, *_KERNELS]
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections, help="these sections")
    parser.add_argument("--peers", type=Path, help="a Python environment that holds astra-toolbox and itk-rtk")
    parser.add_argument("--stir", type=Path, help="a conda environment that holds STIR")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for whole jobs")
    parser.add_argument("--cpu", action="store_true", help="give jobs in CPU seconds, for a machine that is busy")
    options = parser.parse_args()
    os.environ.update(threads(options.threads))

    print(*HEADINGS, sep="\n", flush=True)
    if jobs := [section for section in SECTIONS if section in options.only]:
        for row in job_rows(jobs, attrgetter("cpu_seconds" if options.cpu else "seconds")):
            print(row, flush=True)
    for section, peer in zip(_KERNELS, (options.peers, options.stir), strict=True):
        if section in options.only:
            with apart() as process:
                print(*process.submit(_KERNELS[section], peer).result(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
