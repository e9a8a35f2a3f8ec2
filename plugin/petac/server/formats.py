"""Which files are cases, and how each is known by its content."""

import hashlib
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from petac.imaging.dicom.series import DicomSeries
from petac.imaging.files import is_volume_file
from petac.pet.read import HEADER_SUFFIXES, ZIP_FAULTS
from petac.server.case import Case, Kind, make_key


def kind_of(file: Path) -> Kind | None:
    """None for a DICOM file, a data file, and all else that is not a case by itself."""
    if file.suffix.lower() == ".zip":
        with suppress(*ZIP_FAULTS), zipfile.ZipFile(file) as archive:
            return "sinogram" if any(name.lower().endswith(HEADER_SUFFIXES) for name in archive.namelist()) else None
        return None
    if file.suffix.lower() in HEADER_SUFFIXES:
        return "sinogram"
    return "ct" if is_volume_file(file) and not file.name.lower().endswith(".seg.nrrd") else None


def checksum_of(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def digest(files: Iterable[Path]) -> str:
    """Of the files' contents, whatever their names and order."""
    return make_key(*sorted(map(checksum_of, files)))


def dicom_case(case_id: str, key: str, series: DicomSeries) -> Case:
    study_uid, patient, name, date = (
        str(series.header.get(tag) or "") for tag in ("StudyInstanceUID", "PatientID", "PatientName", "StudyDate")
    )
    patient = patient or study_uid or case_id
    return Case(case_id, key, "ct", patient, study_uid, series.uid, True, series.description, name, date)
