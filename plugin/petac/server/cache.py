"""Keeps the site's cache within its size. Every process notes what it uses, and the server deletes what none does."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from petac.server.case import Case
from petac.server.site import Site

_HELD = ".held"
"""An empty file in a case's folder, dated to when the case stops being in use."""


class Cache:
    def __init__(self, site: Site, hold_s: float) -> None:
        self._site = site
        self._hold_s = hold_s
        self._lock_path = site.root / "cache.lock"

    def use(self, case: Case, hold_s: float | None = None) -> Path:
        """The case's folder, from which nothing is deleted for that long."""
        folder, until_s = self._site.cache(case), time.time() + (hold_s or self._hold_s)
        with suppress(OSError), FileLock(self._lock_path):  # a full disk must not keep a case from being read
            if _held_until_s(folder) < until_s:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / _HELD).touch()
                os.utime(folder / _HELD, (until_s, until_s))
        return folder

    def trim(self, most_bytes: float) -> None:
        """Empty the cases that were used longest ago, until the rest fits and is no larger than the free space."""
        sizes = {folder: sum(map(_size_bytes, _bulk(folder))) for folder in self._site.root.glob("cache/*/")}
        total = sum(sizes.values())
        excess = total - min(most_bytes, (total + shutil.disk_usage(self._site.root).free) / 2)
        for folder in sorted(filter(sizes.get, sizes), key=_held_until_s):
            if excess <= 0:
                return
            with FileLock(self._lock_path):
                if _held_until_s(folder) > time.time():
                    continue
                # At once, so that no series is left with some of its slices; and in place, which a full disk allows.
                trash = [path.rename(path.with_name(f"{uuid4().hex}.trash")) for path in _bulk(folder)]
            for path in trash:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            excess -= sizes[folder]


def _bulk(folder: Path) -> list[Path]:
    """All but the score, which is small: without it, the case would be fetched again just to be scored."""
    return [path for path in folder.glob("[!.]*") if path.suffix != ".json"]


def _held_until_s(folder: Path) -> float:
    try:
        return (folder / _HELD).stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _size_bytes(path: Path) -> int:
    """A link into the studies folder counts as a link."""
    size = 0
    with suppress(FileNotFoundError):  # it is being removed
        for entry in (path, *path.rglob("*")):
            size += entry.lstat().st_size
    return size
