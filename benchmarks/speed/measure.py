"""Time and peak memory, and the row of the table that shows them. The peaks come from Linux's /proc."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

THREAD_VARIABLES = (
    *("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_gb: float


@dataclass(frozen=True)
class Row:
    work: str
    library: str = ""
    command: str = ""
    http: str = ""
    memory: str = ""
    compared: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(astuple(self))} |"


HEADINGS = Row("Work", "Library", "Command", "HTTP", "Peak GB (limit)", "Compared"), Row(*["---"] * 6)


def figure(value: float) -> str:
    """Two digits, or all that lie before the point."""
    return f"{value:.0f}" if value >= 9.95 else f"{value:#.2g}"


def threads(count: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, str(count))


def apart() -> ProcessPoolExecutor:
    """A fresh process. A child's peak memory starts from its parent's, so the parent does no work itself."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def cost_of(work: Callable[[], object], pid: int) -> Cost:
    """The time of `work`, and the most that process `pid` held meanwhile."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets the peak so far
    start, cpu_start = time.perf_counter(), _cpu_seconds(pid)
    work()
    seconds = time.perf_counter() - start
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return Cost(seconds, _cpu_seconds(pid) - cpu_start, int(peak_kib) * 1024e-9)


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cost_of_command(*arguments: object) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "petac", *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"petac {arguments[0]} failed:\n{log.read()}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024e-9)


def least_seconds(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    seconds = []
    for _ in range(3):
        start = clock()
        work()
        seconds.append(clock() - start)
    return min(seconds)
