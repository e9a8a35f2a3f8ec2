"""The folder that holds all that a site makes, and the way things get into it: whole, or not at all."""

import errno
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from petac.atomic import flush, make_parents, write_json
from petac.errors import InputError
from petac.server.case import Case, make_key

FORMAT = 1
MARKER = "site.json"
DAY_S = 24 * 3600


class Site:
    def __init__(self, root: Path, studies: str | None = None) -> None:
        """Open the folder. Given the studies that it serves, make it if need be."""
        self.root = root.resolve()
        recorded = self._read_marker()
        if studies is None and recorded is None:
            raise InputError(f"{root} is not a site folder: it has no {MARKER}")
        self.studies = studies or str(recorded)
        if recorded is None:
            self._claim()
        if self.studies != recorded:
            write_json(self.root / MARKER, {"format": FORMAT, "studies": self.studies})

    def _claim(self) -> None:
        """petac deletes old files in the site's `tmp` and `cache`, so they must not be somebody else's."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = {path.name for path in self.root.glob("[!.]*")} - {"lost+found"}
        if names and MARKER not in names:
            raise InputError(f"{self.root} holds files, but no {MARKER}: name a new or empty folder as the site")
        with suppress(PermissionError):  # a mounted volume that is another user's
            self.root.chmod(0o700)

    def _read_marker(self) -> str | None:
        try:
            marker = json.loads((self.root / MARKER).read_bytes())
            found, studies = marker["format"], marker.get("studies", "")
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.root / MARKER} is damaged: restore it from a backup") from None
        if found != FORMAT:
            raise InputError(f"{self.root} is a site folder of format {found}, and this petac reads format {FORMAT}")
        return studies

    def record(self, case: Case) -> Path:
        """Where people's work on a case is kept."""
        return self.root / "cases" / case.key

    def cache(self, case: Case) -> Path:
        """Where everything that can be computed again is kept."""
        return self.root / "cache" / case.key

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder on the site's own disk, which is deleted unless the block publishes it."""
        (self.root / "tmp").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.root / "tmp"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def making(self, target: Path) -> Iterator[Path]:
        """An empty folder that becomes the target, unless another thread or process has made that meanwhile."""
        with self.staging() as staged:
            yield staged
            with suppress(FileExistsError):
                publish(staged, target)

    def sweep(self) -> None:
        """Delete what a killed process left half written. Anything younger may belong to a job that still runs."""
        for folder in older_than(DAY_S, self.root / "tmp"):
            shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, target: Path) -> None:
    """Move a file or folder into place, so that it is whole even after a power cut.

    A file replaces the target. A folder never does: it raises FileExistsError, so of two writers exactly one wins.
    """
    flush([*staged.rglob("*"), staged])
    changed = make_parents(target)
    try:
        staged.replace(target)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            raise FileExistsError(errno.EEXIST, "already published") from error
        raise
    flush(changed)


def read_json(path: Path) -> dict[str, Any]:
    """The file's content, or nothing if it has not been written yet."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        raise InputError(f"the site's {path.name} is damaged: restore it from a backup") from None


def older_than(age_s: float, folder: Path) -> list[Path]:
    found = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):  # another thread took it away
            if path.stat().st_mtime < time.time() - age_s:
                found.append(path)
    return found


def is_url(studies: str) -> bool:
    return studies.startswith(("http://", "https://"))


def open_site(studies: str, root: Path | None = None) -> Site:
    """By default the site lies in the studies folder, so that the two are moved and backed up together."""
    studies = studies.rstrip("/") if is_url(studies) else str(Path(studies).resolve())
    if root is None:
        inside, apart = Path(studies) / "petac-site", user_data_path("petac") / "sites" / make_key(studies)
        fits_inside = not is_url(studies) and os.access(studies, os.W_OK) and not apart.exists()
        root = inside if fits_inside or inside.exists() else apart
    if root.resolve() == Path(studies):
        raise InputError("the site folder cannot be the studies folder itself: name a folder inside it, or another")
    return Site(root, studies)
