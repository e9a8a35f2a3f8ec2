"""One slice's header, whether the slice has a file of its own or is a frame of a multi-frame file."""

import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pydicom
from pydicom.datadict import dictionary_description
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from petac.errors import InputError
from petac.imaging.limits import MAX_AXIS, MAX_VOXELS

# Real headers break DICOM's rules on lengths and characters all the time, and the complaints quote patients' data.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE

Value = TypeVar("Value")

_MAX_FILE_BYTES = 2 * MAX_VOXELS + 2**26
_MAX_DEFLATED_BYTES = 2**29
_SUFFIXES = (".dcm", ".ima")
_STACKS = ("CT", "PT", "MR")
_FIRST_TAGS_WITHOUT_PREAMBLE = tuple(bytes([group, 0, element, 0]) for group in (2, 8) for element in (0, 1, 5, 8, 22))
_FUNCTIONAL_GROUPS = (
    "PixelMeasuresSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelValueTransformationSequence",
    "FrameVOILUTSequence",
    "CTXRayDetailsSequence",
    "CTReconstructionSequence",
)


@dataclass(frozen=True, eq=False)
class Frame:
    """`header` holds the slice's attributes under the names that a single-slice file uses."""

    path: Path
    index: int
    header: Dataset

    def get(self, keyword: str) -> Any:
        """An attribute's value or None. pydicom parses it only now, so this is where a damaged one shows."""
        try:
            return self.header.get(keyword)
        except Exception as error:
            raise InputError(f"{self.path.name}: {dictionary_description(keyword)} is damaged") from error

    def parsed(self, keyword: str, parse: Callable[[str], Value]) -> Value:
        """An attribute that has to be there, read from its text by a function that raises ValueError."""
        with suppress(ValueError):
            if text := self.text(keyword):
                return parse(text)
        raise InputError(f"{self.path.name}: {dictionary_description(keyword)} {Tag(keyword)} is missing or not valid")

    def numbers(self, keyword: str, count: int) -> np.ndarray:
        return self.parsed(keyword, lambda text: np.asarray_chkfinite(text.split("\\"), float).reshape(count))

    def positive(self, keyword: str) -> float:
        if (value := float(self.numbers(keyword, 1)[0])) <= 0:
            raise InputError(f"{self.path.name}: {dictionary_description(keyword)} {Tag(keyword)} is {value:g}")
        return value

    def number(self, keyword: str) -> float | None:
        """A numeric attribute that may be absent or empty."""
        return None if self.get(keyword) in (None, "") else float(self.numbers(keyword, 1)[0])

    def text(self, keyword: str) -> str:
        """An attribute as text, with backslashes between several values; empty if absent."""
        value = self.get(keyword)
        if isinstance(value, pydicom.multival.MultiValue):
            return "\\".join(map(str, value))
        return "" if value is None else str(value).strip()

    def private(self, tag: int) -> str:
        """A vendor's text attribute, which comes as bytes from a file that does not name its type; empty if absent."""
        with blaming(self.path):
            value = self.header[tag].value if tag in self.header else None
        return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip("\0 ")

    def item(self, keyword: str) -> "Frame":
        """The first item of a sequence, to be read as this header is."""
        return Frame(self.path, self.index, (self.get(keyword) or [Dataset()])[0])


def read_frames(path: Path) -> list[Frame]:
    """The headers of a file's slices; none for a file that is not a DICOM image."""
    with path.open("rb") as file:
        start = file.read(1024)
    if start[128:132] != b"DICM" and not start.startswith(_FIRST_TAGS_WITHOUT_PREAMBLE):
        if _is_named_like_a_slice(path) and (path.suffix.lower() in _SUFFIXES or len(start) < 132):
            raise InputError(f"{path.name}: the file is {'truncated or not DICOM' if start else 'empty'}")
        return []
    with blaming(path):
        if DeflatedExplicitVRLittleEndian.encode() in start:
            _check_deflated_size(path)
        header = read_file(path, stop_before_pixels=True)
        if not all(header.get(keyword) for keyword in ("SeriesInstanceUID", "BitsAllocated")):
            kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
            if not kind or len(header) == 0 or "Image Storage" in kind.name:
                raise InputError(f"{path.name}: the file is truncated: its header is incomplete")
            return []
        # A segmentation has a frame for each organ in each slice, so many thousands, and is only ever listed.
        if "PerFrameFunctionalGroupsSequence" not in header or header.get("Modality") not in _STACKS:
            return [Frame(path, 0, header)]
        if len(header.PerFrameFunctionalGroupsSequence) > MAX_AXIS:
            raise InputError(f"{path.name}: the file has more than {MAX_AXIS:,} frames, which is the limit")
        return [Frame(path, index, flat) for index, flat in enumerate(_flatten(header))]


def read_file(path: Path, stop_before_pixels: bool = False) -> Dataset:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path.name}: the file is larger than the limit of {_MAX_FILE_BYTES:,} bytes")
    dataset = pydicom.dcmread(path, force=True, stop_before_pixels=stop_before_pixels)
    dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)  # DICOM's default, for bare data sets
    return dataset


@contextmanager
def quiet_parser() -> Iterator[None]:
    """Silence pydicom's warnings about the oddities that it copes with."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file when the parser or a decoder fails on it, which they do with errors of every type."""
    try:
        with quiet_parser():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path.name}: the file is truncated or damaged ({str(error)[:120]!r})") from error


def _is_named_like_a_slice(path: Path) -> bool:
    """Exports also hold viewers, notes and marker files, but slices end in .dcm or in a number."""
    return path.suffix.lower() in _SUFFIXES or path.name[-1].isdigit()


def _check_deflated_size(path: Path) -> None:
    """pydicom inflates such a file whole, even to read its header."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    with path.open("rb") as file:
        file.seek(144 + pydicom.filereader.read_file_meta_info(path).FileMetaInformationGroupLength)
        while chunk := file.read(2**14):
            size += len(inflater.decompress(chunk))
            if size > _MAX_DEFLATED_BYTES:
                raise InputError(
                    f"{path.name}: the file unpacks to more than the limit of {_MAX_DEFLATED_BYTES:,} bytes"
                )


def _flatten(header: Dataset) -> Iterator[Dataset]:
    per_frame = header.PerFrameFunctionalGroupsSequence
    shared = header.get("SharedFunctionalGroupsSequence") or []
    common = {element.tag: element for element in header if not element.keyword.endswith("FunctionalGroupsSequence")}
    for own in per_frame:
        flat = Dataset(dict(common))
        for groups in (*shared, own):
            for keyword in _FUNCTIONAL_GROUPS:
                for item in (groups.get(keyword) or [])[:1]:
                    flat.update({element.tag: element for element in item})
        yield flat
