"""Long jobs, one at a time, each in a process of its own: the server goes on answering, and Stop always works."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from subprocess import PIPE, Popen
from threading import Lock, Thread
from typing import Any
from uuid import uuid4

from petac.server.site import Site


def _now() -> str:
    return datetime.now().strftime("%Y-%m-%d %H:%M:%S")


@dataclass
class Job:
    """Its fields are those that MONAI Label's clients read."""

    request: dict[str, Any]
    id: str = field(default_factory=lambda: str(uuid4()))
    status: str = "RUNNING"
    """Then DONE, ERROR or STOPPED. Slicer takes anything but RUNNING for the end, so a job that waits has it too."""
    start_ts: str = field(default_factory=_now)
    asked_s: float = field(default_factory=time.time)
    end_ts: str | None = None
    details: list[str] = field(default_factory=lambda: ["Started."])
    result: dict[str, Any] | None = None


class JobQueue:
    def __init__(self, site: Site, action: str) -> None:
        self._command = [sys.executable, "-P", "-m", "petac.server.job", action, str(site.root)]
        self._last: Thread | None = None
        self._lock = Lock()
        self._process: Popen | None = None
        self.jobs: list[Job] = []

    def unfinished(self) -> list[Job]:
        return [job for job in self.jobs if job.status == "RUNNING"]

    def submit(self, request: dict[str, Any], wait: bool = False) -> Job:
        """Asking again for a job that has not ended gives that job."""
        with self._lock:
            job = next((job for job in self.unfinished() if job.request == request), None)
            if job is None:
                self.jobs.append(job := Job(request))
                self._last = Thread(target=self._run, args=(job, self._last), daemon=True)
                self._last.start()
            last = self._last
        if wait and last:
            last.join()
        return job

    def stop(self) -> Job | None:
        """End the job that runs, and drop those that wait."""
        with self._lock:
            stopped = self.unfinished()
            for job in stopped:
                job.status, job.end_ts, job.details = "STOPPED", _now(), ["Stopped."]
            if self._process and self._process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
        return stopped[0] if stopped else None

    def _run(self, job: Job, previous: Thread | None) -> None:
        if previous:
            previous.join()
        answer = {"failed": True, "reason": "The job was killed, perhaps for lack of memory."}
        with suppress(OSError, ValueError, IndexError):
            with self._lock:
                if job.status != "RUNNING":
                    return
                self._process = process = Popen(
                    self._command, stdin=PIPE, stdout=PIPE, text=True, start_new_session=True
                )
            with process:
                # Not as an argument: it may be long, and name patients to whoever lists the processes.
                print(json.dumps(job.request), file=process.stdin, flush=True)
                answer = json.loads(list(process.stdout or ())[-1])
        with self._lock:
            if job.status == "RUNNING":
                job.result, job.details, job.end_ts = answer, [str(answer["reason"])], _now()
                job.status = "ERROR" if answer.get("failed") else "DONE"
