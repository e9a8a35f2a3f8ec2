"""A CT or a sinogram that the server offers, and where such cases come from."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from petac.errors import InputError

Kind = Literal["ct", "sinogram"]

LABELS: dict[Kind, tuple[str, ...]] = {"sinogram": ("soft_tissue", "bone"), "ct": ("metal",)}
"""In a stored label, value n is the nth name of the case's kind."""

KIND_NAMES: dict[Kind, str] = {"sinogram": "sinogram", "ct": "CT"}
MAX_ID_LENGTH = 512


@dataclass(frozen=True)
class Case:
    id: str
    """What clients call it. It may name a patient, so it is never logged, and never part of a path."""
    key: str
    """From `make_key`. Labels and results are filed under it, so it must change whenever the image does."""
    kind: Kind
    patient: str
    study_uid: str
    series_uid: str
    is_dicom: bool = False
    description: str = ""
    patient_name: str = ""
    study_date: str = ""

    @classmethod
    def from_file(cls, case_id: str, key: str, kind: Kind) -> "Case":
        """A case with no DICOM identity: it is its own patient, in a study of its own."""
        study_uid, series_uid = (f"2.25.{int(make_key(key, level), 16)}" for level in ("study", "series"))
        return cls(case_id, key, kind, case_id, study_uid, series_uid)


class Source(Protocol):
    def cases(self) -> list[Case]: ...

    def fetch(self, case: Case) -> Path:
        """The case as a local file or folder, as `petac mar` or `petac mumap` takes it."""
        ...


def make_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def is_key(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", text) is not None


def check_id(case_id: str) -> str:
    if not 0 < len(case_id) <= MAX_ID_LENGTH or not case_id.isprintable():
        raise InputError(f"a case's id must be 1 to {MAX_ID_LENGTH} printable characters")
    if re.match(r"[/\\]|[A-Za-z]:[/\\]|file:", case_id) or ".." in re.split(r"[/\\]", case_id):
        raise InputError("a case's id cannot be a path on the server, or hold '..'")
    return case_id
