"""The table's rows for whole jobs, from files to files."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from operator import truediv
from pathlib import Path

from benchmarks.speed.interfaces import Job, Server, serving, through_command, through_library
from benchmarks.speed.measure import Cost, Row, apart, cost_of_command, figure
from petac.resources import resource

Clock = Callable[[Cost], float]
_SHORT_S = 2.0  # a shorter job is run three times, and the best counts


class Scan:
    """A function of `inputs` with its arguments. It is named, since that module loads torch."""

    def __init__(self, file: str, maker: str, *arguments: object) -> None:
        self.file, self.maker, self.arguments = file, maker, arguments

    def write(self, folder: Path) -> int:
        from benchmarks.speed import inputs

        return getattr(inputs, self.maker)(folder / self.file, *self.arguments)


@dataclass(frozen=True)
class Work:
    title: str
    job: Job
    scan: Scan
    is_tenfold: bool = False
    """Its input is ten times that of the work before it."""


_DLI, _DLP = Job("mar", {"method": "dli"}, "dli_mar"), Job("mar", {"method": "dlp"}, "dlp_mar")
_NMAR, _MUMAP = Job("mar", {"method": "nmar"}, "nmar"), Job("mumap", model="sino2mumap")
_RECON, _REBINNED_RECON = Job("recon"), Job("recon", {"rebin": True})
_TEN_SLICES, _HEAD = Scan("ten.nii.gz", "ct", 10, 10), Scan("rebinned.zip", "rebinned_sinogram")
_MCT, _VISION = Scan("mct.hs", "siemens_sinogram", "mCT"), Scan("vision.hs", "siemens_sinogram", "Vision")

SECTIONS = {
    "mar": [
        Work("DLI-MAR, one slice", _DLI, Scan("one.nii.gz", "ct", 1, 1)),
        Work("DLI-MAR, 10 slices", _DLI, _TEN_SLICES, is_tenfold=True),
        Work("DLP-MAR, 10 slices", _DLP, _TEN_SLICES),
        Work("NMAR, 10 slices", _NMAR, _TEN_SLICES),
        Work("DLI-MAR, 3 slices of 509 x 383", _DLI, Scan("odd.nii.gz", "ct", 3, 3, 509, 383)),
        Work("DLI-MAR, 3 slices of 1024 x 1024", _DLI, Scan("fine.nii.gz", "ct", 3, 3, 1024)),
    ],
    "long-ct": [
        Work("DLI-MAR, DICOM, 200 slices, 6 with metal", _DLI, Scan("short", "ct", 200, 6)),
        Work("DLI-MAR, DICOM, 2,000 slices, 60 with metal", _DLI, Scan("long", "ct", 2000, 60), is_tenfold=True),
        Work("The same with one slice missing", _DLI, Scan("gap", "ct_with_a_gap", 2000, 60)),
    ],
    "mumap": [
        Work("Mu-map, Discovery ST, rebinned", _MUMAP, _HEAD),
        Work("Mu-map, mCT with time of flight", _MUMAP, _MCT),
        Work("Mu-map, Vision with time of flight", _MUMAP, _VISION),
    ],
    "recon": [
        Work("Mu-map and OSEM, Discovery ST, rebinned", _RECON, _HEAD),
        Work("Mu-map and OSEM, Vision with time of flight, `--rebin`", _REBINNED_RECON, _VISION),
    ],
    "impact": [Work("Impact, 60 slices, 6 with metal", Job("impact"), Scan("study", "pet_ct", 60, 6))],
}
_WARM_UPS = [(_DLI, "hip.nii.gz"), (_DLP, "hip.nii.gz"), (_MUMAP, "head.zip"), (_RECON, "head.zip")]


def job_rows(sections: list[str], clock: Clock) -> Iterator[Row]:
    works = [work for section in sections for work in SECTIONS[section]]
    with tempfile.TemporaryDirectory() as scratch:
        studies = Path(shutil.copytree(resource("sample-data"), Path(scratch, "studies")))
        with apart() as maker:
            scans = dict.fromkeys(work.scan for work in works)
            sizes = {scan: maker.submit(scan.write, studies).result() for scan in scans}
        with serving(studies) as server, apart() as library:
            server.get("/datastore/?output=all")  # the server reads each case once, to know it by its content
            for job, file in _WARM_UPS:
                if any(work.job.command == job.command for work in works):
                    library.submit(through_library, job, studies / file).result()
                    if job.model:
                        server.infer(job, _case(file))
            before: list[float] = []
            for work in works:
                costs = _costs(work, studies / work.scan.file, library, server, clock)
                seconds = [clock(cost) for cost in costs]
                memory = f"{', '.join(f'{cost.peak_gb:.2f}' for cost in costs)} ({3e-9 * sizes[work.scan] + 1.5:.2f})"
                yield _row(work, seconds, before, memory)
                before = seconds
            yield Row("`petac --help`", command=f"{figure(clock(_best(lambda: cost_of_command('--help'), clock)))} s")
            yield Row("The server's start, until it answers", http=f"{figure(server.start_s)} s")
            yield Row("The slowest `/info` during those jobs", http=f"{figure(server.slowest_info_s)} s")


def _case(file: str) -> str:
    return file.partition(".")[0]


def _costs(work: Work, source: Path, library: Executor, server: Server, clock: Clock) -> list[Cost]:
    """Through the library, the command and, if it offers the job, the server."""
    called = _best(lambda: library.submit(through_library, work.job, source).result(), clock)
    served = [_best(lambda: server.infer(work.job, _case(source.name)), clock)] if work.job.model else []
    return [called, through_command(work.job, source), *served]


def _best(measure: Callable[[], Cost], clock: Clock) -> Cost:
    first = measure()
    return min(first, measure(), measure(), key=clock) if clock(first) < _SHORT_S else first


def _row(work: Work, seconds: list[float], before: list[float], memory: str) -> Row:
    library, command, *served = seconds
    http = "".join(f"{figure(one)} s, {100 * (one / library - 1):+.0f} %" for one in served)
    growth = f"at most {max(map(truediv, seconds, before)):.1f} x the row above" if work.is_tenfold else ""
    return Row(work.title, f"{figure(library)} s", f"{figure(command)} s", http, memory, growth)
