"""Which files are cases, and what each is made of."""

import hashlib
import lzma
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import nrrd

from petac.errors import InputError
from petac.imaging.dicom.series import DicomSeries
from petac.imaging.files import is_volume_file
from petac.imaging.interfile import Header
from petac.pet.read import HEADER_SUFFIXES
from petac.pet.stored import frame_headers
from petac.server.case import Case, Kind, make_key

ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeDecodeError)


def kind_of(file: Path) -> Kind | None:
    """None for a DICOM file, a data file, and all else that is not a case by itself."""
    if file.suffix.lower() == ".zip":
        with suppress(*ZIP_FAULTS), zipfile.ZipFile(file) as archive:
            return "sinogram" if any(name.lower().endswith(HEADER_SUFFIXES) for name in archive.namelist()) else None
        return None
    if file.suffix.lower() in HEADER_SUFFIXES:
        return "sinogram"
    return "ct" if is_volume_file(file) and not file.name.lower().endswith(".seg.nrrd") else None


def parts_of(file: Path) -> list[Path]:
    """The file, and those that it names. What is wrong with a header is left for the reader to say."""
    parts = [file]
    with suppress(InputError, nrrd.NRRDError, StopIteration, ValueError):
        if file.suffix.lower() in HEADER_SUFFIXES:
            header = Header.read(file)
            for frame in frame_headers(header) if "Multi" in header else [header]:
                parts += [Path(str(frame.file)), Path(str(frame.named_file("name of data file")))]
        elif file.suffix.lower() == ".nhdr":
            fields = nrrd.read_header(str(file))
            parts.append(file.parent / Path(fields.get("data file", fields.get("datafile", ""))).name)
    return [part for part in dict.fromkeys(parts) if part.is_file()]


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
