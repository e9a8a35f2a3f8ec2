"""One job over many inputs on a Dask cluster whose workers see the same files."""

import glob
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from petac.errors import InputError
from petac.jobs.output import result_folder
from petac.jobs.parts import parts_of
from petac.jobs.summary import Row
from petac.jobs.tasks import TRAINABLE
from petac.learning.store import ModelStore

_RECORD = ".petac-cohort.json"
_CONNECT_SECONDS = 10
_FILES_BY_NAME = (".safetensors", ".hs", ".hdr")  # in options that take a name or a file


def run_cohort(job: partial, cases: Mapping[Path, Path], scheduler: str) -> Iterator[Row]:
    """Call `job(source, folder, progress)` for each source and its result folder, and yield rows as they finish.

    A result made from the same files, options and weights is kept, so a stopped cohort goes on where it was.
    """
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask: install petac with its `cluster` extra.") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}.") from error
    # Workers have working folders of their own.
    options = {name: _absolute(value) for name, value in job.keywords.items()}
    job = partial(job.func, *job.args, **options)
    with client:
        futures = {
            client.submit(_run_case, job, source.absolute(), target.absolute(), pure=False): Row(source, target)
            for source, target in cases.items()
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                yield futures[future]._replace(warnings=future.result())
            except KilledWorker:
                yield futures[future]._replace(error="it stopped its workers, which may have too little memory")
            except Exception as error:
                yield futures[future].failed(error)


def _absolute(option: Any) -> Any:
    if isinstance(option, str) and option.endswith(_FILES_BY_NAME):
        return str(Path(option).absolute())
    return option.absolute() if isinstance(option, Path) else option


def _run_case(job: partial, source: Path, target: Path) -> list[str]:
    if not source.exists():
        raise InputError("the worker sees no such file or folder")
    fingerprint = _fingerprint(job, source)
    if (target / _RECORD).exists():
        record = json.loads((target / _RECORD).read_bytes())
        if record["fingerprint"] == fingerprint and all((target / name).exists() for name in record["files"]):
            return record["warnings"]
    for unfinished in target.parent.glob(f".petac-*/new/{glob.escape(target.name)}"):
        if not (unfinished.parents[1] / "earlier").exists():  # What a killed worker left of this case.
            shutil.rmtree(unfinished.parents[1], ignore_errors=True)
    with result_folder(target, job.func.__module__, source) as folder:
        warnings = list(job(source, folder, lambda done, total: None) or [])
        files = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        (folder / _RECORD).write_text(json.dumps({"fingerprint": fingerprint, "warnings": warnings, "files": files}))
    return warnings


def _fingerprint(job: partial, source: Path) -> str:
    store = ModelStore(job.keywords.get("site"))
    weights = [(store.path(name), ModelStore().versions(name)) for name in TRAINABLE]
    options = {name: _state(value) for name, value in sorted(job.keywords.items()) if name != "site"}
    parts = (version("petac"), weights, job.func.__module__, job.func.__name__, job.args, options, _state(source))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _state(value: Any) -> Any:
    """For a path, the size and date of all that it stands for: a folder's files, or a header and its data."""
    if isinstance(value, str) and value.endswith(_FILES_BY_NAME):
        value = Path(value)
    if not isinstance(value, Path):
        return value
    paths = value.rglob("*") if value.is_dir() else parts_of(value)
    return value, sorted((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file())
