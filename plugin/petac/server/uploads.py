"""Cases that were uploaded or imported. Each is a folder of the site that is written once and never changed."""

import json
import secrets
import shutil
import zipfile
from dataclasses import asdict
from pathlib import Path

from petac.errors import InputError
from petac.imaging.dicom.ct_header import objection
from petac.imaging.dicom.series import find_series, pick_series
from petac.jobs.parts import parts_of
from petac.pet.read import ZIP_FAULTS
from petac.server.case import Case, make_key
from petac.server.errors import is_disk_full
from petac.server.formats import dicom_case, digest, kind_of
from petac.server.site import read_json

MAX_UNZIPPED_BYTES = 8 * 2**30
MAX_ZIPPED_FILES = 20_000


class Uploads:
    """A `Source`, over a folder with one subfolder for each id."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, case_id: str) -> Path:
        return self.root / make_key(case_id)

    def cases(self) -> list[Case]:
        return sorted(filter(None, map(_read_case, self.root.glob("[0-9a-f]*"))), key=lambda case: case.id)

    def find(self, case_id: str) -> Case | None:
        return _read_case(self.folder(case_id))

    def fetch(self, case: Case) -> Path:
        return entry_of(self.folder(case.id))

    def holds_same(self, case_id: str, staged: Path) -> bool:
        """Whether the staged upload has the content of the one that has its id."""
        ours, theirs = (read_json(folder / "case.json").get("digest") for folder in (self.folder(case_id), staged))
        return ours == theirs


def stage(case_id: str, source: Path, staged: Path, series: str | None = None) -> Case:
    """Copy what the case is made of into the staged folder, and describe it there."""
    files, key = staged / "files", secrets.token_hex(16)
    kind = kind_of(source) if source.is_file() else None
    if kind is not None:
        case, entry = Case.from_file(case_id, key, kind), source.name
        parts = {part: part.relative_to(source.parent) for part in parts_of(source)}
    else:
        if source.suffix.lower() == ".zip" and source.is_file():
            source = _unzip(source, staged / "unzipped")
        picked = pick_series(find_series(source), "CT", series, objection)
        case, entry = dicom_case(case_id, key, picked), "."
        parts = {part: Path(f"{number:05}.dcm") for number, part in enumerate(picked.files)}
    for part, name in parts.items():
        (files / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(part, files / name)
    (staged / "case.json").write_text(json.dumps({"case": asdict(case), "entry": entry, "digest": digest(parts)}))
    shutil.rmtree(staged / "unzipped", ignore_errors=True)
    return case


def entry_of(folder: Path) -> Path:
    return folder / "files" / read_json(folder / "case.json")["entry"]


def _read_case(folder: Path) -> Case | None:
    fields = read_json(folder / "case.json").get("case")
    return Case(**fields) if fields else None


def _unzip(source: Path, folder: Path) -> Path:
    folder.mkdir()
    try:
        with zipfile.ZipFile(source) as archive:
            members = archive.infolist()
            if len(members) > MAX_ZIPPED_FILES or sum(member.file_size for member in members) > MAX_UNZIPPED_BYTES:
                raise InputError(
                    f"{source.name} unpacks to more than {MAX_UNZIPPED_BYTES // 2**30} GB or {MAX_ZIPPED_FILES:,} files"
                )
            archive.extractall(folder)
    except ZIP_FAULTS as error:  # also names that clash or are too long
        if is_disk_full(error):
            raise
        raise InputError(f"{source.name} is damaged, encrypted or not a zip") from None
    return folder
