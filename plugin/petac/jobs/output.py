"""A result folder that appears whole or not at all, and never takes the place of a user's files."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from petac.errors import InputError

Progress = Callable[[int, int], None]  # steps done, steps in all

_CONTENTS = ".petac-contents.json"
_FILE_MANAGER_LITTER = {".DS_Store", "Thumbs.db"}


@contextmanager
def result_folder(target: Path, command: str, source: Path) -> Iterator[Path]:
    """A scratch folder that becomes `target` if the block succeeds.

    An earlier result of the same command on the same source is replaced, unless something in it was added or edited
    since petac wrote it.
    """
    # A path can name the patient, and results are passed on.
    origin = {"command": command, "input": hashlib.sha256(os.fsencode(source.resolve())).hexdigest()}
    _check_replaceable(target, origin)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".petac-", dir=target.parent) as scratch:
        folder, earlier = Path(scratch, "new", target.name), Path(scratch, "earlier")
        folder.mkdir(parents=True)
        yield folder
        (folder / _CONTENTS).write_text(json.dumps({**origin, "files": _contents(folder)}))
        _check_replaceable(target, origin)
        if target.exists():
            target.rename(earlier)
        try:
            folder.rename(target)
        finally:
            if earlier.exists() and not target.exists():
                earlier.rename(target)


def _contents(folder: Path) -> dict[str, list[int]]:
    """The size and the time of last change of every file."""
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {
        path.relative_to(folder).as_posix(): [path.lstat().st_size, path.lstat().st_mtime_ns]
        for path in files
        if path.name not in {_CONTENTS, *_FILE_MANAGER_LITTER}
    }


def _check_replaceable(target: Path, origin: dict[str, str]) -> None:
    if target.is_symlink() or target.is_file():
        raise InputError(f"{target} exists and is not a result folder; choose another --out")
    try:
        written = json.loads((target / _CONTENTS).read_text())
    except (FileNotFoundError, ValueError):
        written = {}
    for name, state in _contents(target).items():
        if written.get("files", {}).get(name) != state:
            lost = name
        elif others := [key for key, value in origin.items() if written.get(key) != value]:
            lost = f"the result of another {others[0]}"
        else:
            continue
        raise InputError(f"{target} holds {lost}, which would be lost; move it or choose another --out")
