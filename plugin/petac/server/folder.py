"""The cases in a studies folder, at any depth. Nothing in it is ever written to."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from petac.atomic import write_json
from petac.errors import InputError
from petac.imaging.dicom.ct_header import objection
from petac.imaging.dicom.series import find_series
from petac.imaging.files import name_of
from petac.jobs.parts import parts_of
from petac.server.case import Case, make_key
from petac.server.errors import ConflictError, SourceError
from petac.server.formats import dicom_case, digest, kind_of
from petac.server.site import MARKER, Site, read_json


@dataclass(frozen=True)
class Found:
    case: Case
    files: list[Path]
    """Its own file comes first."""
    stamp: str


class FolderSource:
    """`cases` is called by one thread at a time."""

    def __init__(self, root: Path, site: Site) -> None:
        self._root = root
        self._site = site
        self._found: dict[str, Found] = {}
        self._memory_path = site.root / "cache" / "studies.json"
        self._memory: dict[str, Any] = {}
        self._recalled: dict[str, Any] = {}

    def cases(self) -> list[Case]:
        if not self._root.is_dir():
            raise SourceError("the studies folder cannot be reached")
        if not self._memory:
            with suppress(ValueError):
                self._memory = read_json(self._memory_path)
        self._recalled = {}
        found: dict[str, Found] = {}
        for folder, files in self._walk():
            for one in [*self._single_files(files), *self._series(folder, files)]:
                found.setdefault(one.case.key, one)  # a copy of a series is the same case
        if self._recalled != self._memory:
            self._memory = self._recalled
            with suppress(OSError):  # a full disk must not hide the cases
                write_json(self._memory_path, self._memory, durable=False)
        self._found = found
        uses = Counter(one.case.id for one in found.values())
        return [one.case if uses[one.case.id] == 1 else self._with_long_id(one) for one in found.values()]

    def has_changed(self, case: Case) -> bool:
        """Since it was listed, which in a large folder may be half a minute ago."""
        found = self._found.get(case.key)
        return found is None or found.stamp != _stamp(found.files)

    def fetch(self, case: Case) -> Path:
        if self.has_changed(case):
            raise ConflictError("the case's files have changed or gone: open it again")
        files = self._found[case.key].files
        if not case.is_dicom:
            return files[0]
        # Its folder may hold other series too, so the case gets a folder of links to its own files.
        links = self._site.cache(case) / f"dicom-{make_key(files)}"
        if not links.exists():
            with self._site.making(links) as staged:
                for file in files:
                    (staged / file.name).symlink_to(file)
        return links

    def _walk(self) -> Iterator[tuple[Path, list[Path]]]:
        seen = set()
        for name, folders, files in os.walk(self._root, followlinks=True):
            folder = Path(name)
            # The `labels` folder is where MONAI Label's own datastore keeps its masks.
            if MARKER in files or folder == self._root / "labels" or (real := folder.resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(child for child in folders if not child.startswith((".", "__MACOSX")))
            yield folder, [folder / file for file in sorted(files) if not file.startswith(".")]

    def _single_files(self, files: list[Path]) -> Iterator[Found]:
        for file in files:
            with suppress(OSError):  # it is being moved, or is not ours to read
                if (kind := kind_of(file)) and (parts := parts_of(file)):
                    relative = file.relative_to(self._root)
                    stamp, name = _stamp(parts), _printable(relative.with_name(name_of(file)))
                    key = make_key(relative.as_posix(), self._remembered(f"digest {stamp}", digest, parts))
                    yield Found(Case.from_file(name, key, kind), parts, stamp)

    def _series(self, folder: Path, files: list[Path]) -> Iterator[Found]:
        name = _printable(folder.relative_to(self._root) if folder != self._root else Path(folder.name))
        with suppress(OSError):
            for fields, names, stamp in self._remembered(f"series {_stamp(files)}", _describe_ct_series, files):
                yield Found(Case(**{**fields, "id": name}), [folder / file for file in names], stamp)

    def _remembered(self, question: str, answer: Callable[[Sequence[Path]], Any], files: Sequence[Path]) -> Any:
        """Files are read again only once they have changed."""
        self._recalled[question] = self._memory[question] if question in self._memory else answer(files)
        return self._recalled[question]

    def _with_long_id(self, found: Found) -> Case:
        case, relative = found.case, found.files[0].relative_to(self._root)
        return replace(case, id=f"{case.id}/{case.series_uid}" if case.is_dicom else _printable(relative))


def _stamp(files: Sequence[Path]) -> str:
    """It changes whenever a file does, even if a copy kept the file's size and time."""
    stats = []
    for file in files:
        with suppress(FileNotFoundError):
            stat = file.stat()
            stats.append((str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return make_key(stats)


def _describe_ct_series(files: Sequence[Path]) -> list[Any]:
    files = [file for file in files if file.is_file()]
    try:
        found = [
            (dicom_case("", digest(series.files), series), series.files)
            for series in find_series(files)
            if series.modality == "CT" and not (series.is_localizer or series.is_result or objection(series))
        ]
    except InputError:  # listed all the same, so that opening it tells the user which file is damaged
        found = [(replace(Case.from_file("", digest(files), "ct"), is_dicom=True), files)]
    return [[asdict(case), [file.name for file in parts], _stamp(parts)] for case, parts in found]


def _printable(path: Path) -> str:
    return "".join(character if character.isprintable() else "_" for character in path.as_posix())
