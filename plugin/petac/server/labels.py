"""Every label that was ever submitted. Each is a numbered folder that is written once and never changed."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from petac.errors import InputError
from petac.imaging.files import read_volume, write_volume
from petac.imaging.volume import Volume
from petac.server.case import LABELS, Case
from petac.server.site import Site, publish

FINAL = "final"
"""The tag whose latest label is the case's truth."""
ORIGINAL = "original"
"""Where MONAI Label's clients look for a model's label."""


@dataclass(frozen=True)
class Label:
    number: int
    author: str
    time: str
    path: Path
    withdrawn: bool
    """True for the entry that records a deletion. It has no file."""

    def read(self) -> Volume:
        return read_volume(self.path)


class Labels:
    def __init__(self, site: Site) -> None:
        self._site = site

    def save(self, case: Case, label: Volume | None, author: str, tag: str = FINAL) -> Label:
        """Add a label that has come from `read_label` to the history. None withdraws the current one."""
        folder = self._folder(case, tag)
        entry = {"author": author, "time": datetime.now(UTC).isoformat(timespec="seconds"), "withdrawn": label is None}
        with self._site.staging() as staged:
            if label is not None:
                write_volume(label, staged / "label.nrrd")
            (staged / "entry.json").write_text(json.dumps({**entry, "case": case.id, "names": LABELS[case.kind]}))
            while True:
                target = folder / f"{max((int(path.name) for path in _entries(folder)), default=0) + 1:06}"
                with suppress(FileExistsError):  # someone else took that number first
                    publish(staged, target)
                    return _read_entry(target)

    def latest(self, case: Case, tag: str = FINAL) -> Label | None:
        labels = [_read_entry(path) for path in _entries(self._folder(case, tag))[-1:]]
        return labels[0] if labels and not labels[0].withdrawn else None

    def history(self, case: Case, tag: str = FINAL) -> list[Label]:
        """Oldest first."""
        return [_read_entry(path) for path in _entries(self._folder(case, tag))]

    def tags(self, case: Case) -> list[str]:
        return sorted(path.name for path in (self._site.record(case) / "labels").glob("[a-z0-9]*"))

    def _folder(self, case: Case, tag: str) -> Path:
        return self._site.record(case) / "labels" / check_tag(tag)


def check_tag(tag: str) -> str:
    if not re.fullmatch("[a-z0-9][a-z0-9_-]{0,63}", tag):
        raise InputError("a label's tag must be 1 to 64 lower-case letters, digits, '-' or '_'")
    return tag


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 6))


def _read_entry(folder: Path) -> Label:
    entry = json.loads((folder / "entry.json").read_bytes())
    return Label(int(folder.name), entry["author"], entry["time"], folder / "label.nrrd", entry["withdrawn"])
