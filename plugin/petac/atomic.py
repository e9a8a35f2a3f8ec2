"""Files that a reader sees whole or not at all, whenever the writer is killed."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file to write, which takes the path's place once it is complete. If `durable`, it survives a power cut."""
    changed = make_parents(path)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if durable:
            flush([partial])
        partial.replace(path)
        if durable:
            flush(changed)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def make_parents(path: Path) -> list[Path]:
    """Make the folders above the path. Returns those that must be flushed for its name to survive a power cut."""
    made = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    return [entry.parent for entry in (path, *made)]


def flush(paths: Iterable[Path]) -> None:
    """Wait until these files, or these folders' lists of names, are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
