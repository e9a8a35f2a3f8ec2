"""One job through the library in a warm process, the command in a cold one, and a warm server."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import requests

from benchmarks.speed.measure import Cost, cost_of, cost_of_command
from tests.server.running import free_port, running, stock_arguments


@dataclass(frozen=True)
class Job:
    command: str
    options: dict[str, str | bool] = field(default_factory=dict)
    model: str | None = None
    """The server's name for it, if it offers it."""


def through_library(job: Job, source: Path) -> Cost:
    from petac.jobs.impact import run_impact
    from petac.jobs.mar import run_mar
    from petac.jobs.mumap import run_mumap
    from petac.jobs.recon import run_recon
    from petac.jobs.recon_options import ReconOptions

    run = {"mar": run_mar, "mumap": run_mumap, "recon": run_recon, "impact": run_impact}[job.command]
    options = {"options": ReconOptions(**job.options)} if job.command == "recon" else job.options
    with tempfile.TemporaryDirectory() as out:
        return cost_of(lambda: run(source, Path(out), **options), os.getpid())


def through_command(job: Job, source: Path) -> Cost:
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in job.options.items()]
    with tempfile.TemporaryDirectory() as out:
        return cost_of_command(job.command, source, "--out", out, *flags)


@dataclass
class Server:
    url: str
    site: Path
    pid: int
    start_s: float
    slowest_info_s: float = 0.0

    def infer(self, job: Job, case: str) -> Cost:
        """Until the corrected CT or the mu-map has arrived as NIfTI, while a viewer polls /info every second."""
        for results in self.site.glob("cache/*/results"):  # or the answer would come from there
            shutil.rmtree(results)
        params = json.dumps({"result": "ct" if job.command == "mar" else "mu"})
        url = f"{self.url}/infer/{job.model}?image={case}&output=image"

        def download() -> None:
            with requests.post(url, data={"params": params}, stream=True) as answer:
                if not answer.ok:
                    raise SystemExit(f"{job.model} failed on {case}: {answer.text}")
                for _ in answer.iter_content(2**20):
                    pass

        with ThreadPoolExecutor(1) as pool:
            cost = pool.submit(cost_of, download, self.pid)
            while wait([cost], timeout=1).not_done:
                self.slowest_info_s = max(self.slowest_info_s, self.get("/info/").elapsed.total_seconds())
        return cost.result()

    def get(self, path: str) -> requests.Response:
        answer = requests.get(self.url + path)
        answer.raise_for_status()
        return answer


@contextmanager
def serving(studies: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as name:
        port, began = free_port(), time.perf_counter()
        # What `petac serve` starts, but scoring no cases in the background, which would compete with the jobs.
        command = [sys.executable, "-m", "petac.server.start", *stock_arguments(studies, Path(name), port)]
        with running(command, Path(name), port) as started:
            server = Server(started.url, started.site, started.pid, 0)
            server.get("/info/")
            server.start_s = time.perf_counter() - began
            yield server
