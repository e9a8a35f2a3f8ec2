"""How far a run has come: `progress.json` in its folder, which viewers read through the server."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from petac.atomic import write_json

RUNNING_STATES = ("preparing", "training", "judging")


@dataclass
class Progress:
    state: Literal["preparing", "training", "judging", "finished", "failed", "stopped"] = "preparing"
    start_ts: float = field(default_factory=time.time)
    step: int = 0
    fraction: float = 0.0
    cpu_seconds: float = 0.0
    """Of training; on a GPU, by the clock."""
    skipped_steps: int = 0
    """Those whose loss or gradient was not finite."""
    loss: float | None = None
    """The mean over recent steps."""
    errors: list[dict[str, Any]] = field(default_factory=list)
    """The step, loss and held-out error at each tenth of the budget."""
    version: str | None = None
    promoted: bool = False
    reason: str = ""
    """The outcome of a site's run, in words."""
    figures: dict[str, Any] = field(default_factory=dict)

    def write(self, run: Path) -> None:
        write_json(run / "progress.json", asdict(self))


def training_folder(site: Path, task_name: str) -> Path:
    return site / "training" / task_name


def training_lock(site: Path, task_name: str) -> FileLock:
    """Held for as long as the site trains that model. The system frees it when the trainer is killed."""
    return FileLock(training_folder(site, task_name) / "lock")


def read_progress(site: Path, task_name: str) -> dict[str, Any]:
    """The fields of `Progress` for the site's latest run, or nothing before its first."""
    try:
        with training_lock(site, task_name).acquire(blocking=False):
            progress = _read(site, task_name)
    except Timeout:
        return _read(site, task_name)
    if progress.get("state") in RUNNING_STATES:
        progress |= {"state": "stopped", "reason": "Training was stopped. Start it again to go on from there."}
    return progress


def _read(site: Path, task_name: str) -> dict[str, Any]:
    path = training_folder(site, task_name) / "progress.json"
    return json.loads(path.read_bytes()) if path.exists() else {}
