"""Interfile headers, loose or in a zip, and the data files that they name."""

import math
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import cast

import numpy as np

from petac.errors import InputError

MAX_HEADER_BYTES = 1 << 20
MAX_DATA_SETS = 4096

File = Path | zipfile.Path

# Rows are the patient's left, back and head, in the scanner's x, y and z.
_POSITIONS = {
    "HFS": ((1, 0, 0), (0, 1, 0), (0, 0, -1)),
    "HFP": ((-1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "FFS": ((-1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "FFP": ((1, 0, 0), (0, -1, 0), (0, 0, 1)),
    "HFDR": ((0, -1, 0), (1, 0, 0), (0, 0, -1)),
    "HFDL": ((0, 1, 0), (-1, 0, 0), (0, 0, -1)),
    "FFDR": ((0, -1, 0), (-1, 0, 0), (0, 0, 1)),
    "FFDL": ((0, 1, 0), (1, 0, 0), (0, 0, 1)),
}
_ORIENTATIONS = {"HF": "head_in", "FF": "feet_in"}
_ROTATIONS = {"S": "supine", "P": "prone", "DR": "right", "DL": "left"}
_FORMATS = {"float": "f", "shortfloat": "f", "longfloat": "f", "signedinteger": "i", "unsignedinteger": "u"}


def _key(name: str) -> str:
    """Case, spaces, `_`, `!` and `%` mean nothing, and a key with no index is that key's first."""
    return re.sub(r"[\s_!%\ufeff]", "", name.lower()).removesuffix("[1]")


@dataclass(frozen=True)
class Header:
    file: File
    entries: dict[str, str]

    @classmethod
    def read(cls, file: File) -> "Header":
        with file.open("rb") as stream:
            content = stream.read(MAX_HEADER_BYTES + 1)
        if not content.strip():
            raise InputError(f"{file.name} is empty")
        entries: dict[str, str] = {}
        for line in re.sub(r"\\[ \t]*\r?\n", "", content.decode("utf-8", "replace")).splitlines():
            name, separator, value = line.partition(";")[0].partition(":=")
            if separator:
                entries[_key(name)] = value.strip()
        if not {"interfile", "multi"} & entries.keys():
            raise InputError(
                f"{file.name} is not an Interfile header: it has no line '!INTERFILE :=' in UTF-8 or ASCII"
            )
        if len(content) > MAX_HEADER_BYTES:
            raise InputError(f"{file.name} is larger than the limit of 1 MB for a header")
        return cls(file, entries)

    def __contains__(self, name: str) -> bool:
        return _key(name) in self.entries

    def text(self, name: str) -> str:
        return self.entries.get(_key(name), "")

    def word(self, name: str) -> str:
        """A value from a fixed list, in the form in which keys are compared."""
        return _key(self.text(name))

    def words(self, name: str) -> list[str]:
        return [word for item in self.text(name).strip("{}").lower().split(",") if (word := item.strip())]

    def numbers(self, name: str) -> list[float]:
        if not self.words(name):
            raise self.error(f"'{name}' is missing")
        try:
            numbers = [float(word) for word in self.words(name)]
        except ValueError:
            numbers = [math.nan]
        if not all(abs(number) < 1e30 for number in numbers):
            raise self.error(f"'{name}' must be a number, not {self.text(name)[:40]!r}")
        return numbers

    def number(self, name: str, default: float | None = None) -> float:
        if default is not None and not self.words(name):
            return default
        first, *others = self.numbers(name)
        if others:
            raise self.error(f"'{name}' must be one number, with a decimal point, not {self.text(name)[:40]!r}")
        return first

    def positive(self, *names: str) -> float | None:
        """The first of these that is known: STIR writes 0 or -1 for what is not."""
        return next((number for name in names if (number := self.number(name, 0.0)) > 0), None)

    def integers(self, name: str) -> list[int]:
        numbers = self.numbers(name)
        if not all(number.is_integer() for number in numbers):
            raise self.error(f"'{name}' must be a whole number, not {self.text(name)[:40]!r}")
        return [int(number) for number in numbers]

    def integer(self, name: str, default: int | None = None) -> int:
        self.number(name, default)
        return default if default is not None and not self.words(name) else self.integers(name)[0]

    def count(self, name: str) -> int:
        """How many frames or data sets there are."""
        count = max(self.integer(name, 1), 1)
        if count > MAX_DATA_SETS:
            raise self.error(f"'{name}' is {count}, above the limit of {MAX_DATA_SETS}")
        return count

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.file.name}: {cause}")

    @property
    def bed_mm(self) -> tuple[float, float]:
        horizontal, vertical = (
            self.number(f"start {way} bed position (mm)", 0.0) for way in ("horizontal", "vertical")
        )
        return horizontal, vertical

    @property
    def dtype(self) -> np.dtype:
        """Big-endian unless it says otherwise, as the standard has it."""
        order = {"": ">", "bigendian": ">", "littleendian": "<"}.get(self.word("imagedata byte order"))
        if order is None:
            raise self.error(f"unknown byte order {self.text('imagedata byte order')!r}")
        kind, size = _FORMATS.get(self.word("number format")), self.integer("number of bytes per pixel")
        if kind is None or size not in ((4, 8) if kind == "f" else (1, 2, 4, 8)):
            raise self.error(f"cannot read number format {self.text('number format')!r} of {size} bytes")
        return np.dtype(f"{order}{kind}{size}")

    def named_file(self, name: str) -> File:
        """The file that a key names. It is never outside the header's folder: such a path stands for its last part."""
        named = PureWindowsPath(self.text(name))
        if not named.name:
            raise self.error(f"'{name}' is missing")
        inside = not named.anchor and ".." not in named.parts
        for parts in [named.parts] * inside + [(named.name,)] * (named.name != ".."):
            if (file := cast(File, self.file.parent).joinpath(*parts)).is_file():
                return file
        raise self.error(f"its data file {named.name} is missing: it must lie beside the header")

    def data_file(self, start: int, end: int) -> File:
        """The data file, once it is known to hold bytes `start` to `end`, and no more unless it skips some too."""
        file = self.named_file("name of data file")
        if file.name == self.file.name:
            raise self.error("it is a template with no data: it names itself as its data file")
        size = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
        if start < 0:
            raise self.error("a data offset is negative")
        if size < end:
            raise self.error(f"{file.name} is {'truncated' if size else 'empty'}: it has {size:,} bytes of {end:,}")
        if size > end and not start:
            raise self.error(f"{file.name} does not match its header: it has {size:,} bytes, not {end:,}")
        return file


def patient_position(header: Header) -> str | None:
    """DICOM's code for how the patient lay, from Siemens's one key or STIR's two; None if the header does not say."""
    orientation, rotation = header.word("patient orientation"), header.word("patient rotation")
    if orientation.upper() in _POSITIONS:
        return orientation.upper()
    if {orientation, rotation} <= {"", "unknown", "other"}:
        return None
    code = ""
    for word, choices in ((orientation, _ORIENTATIONS), (rotation, _ROTATIONS)):
        codes = [code for code, name in choices.items() if word in (_key(name), "", "unknown", "other")]
        if not codes:
            raise header.error(f"unknown patient position {word!r}: expected {' or '.join(choices.values())}")
        code += codes[0]
    return code


def scanner_to_patient(position: str, bed_mm: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """The affine from mm in the scanner's frame, which is STIR's, to LPS."""
    affine = np.eye(4)
    affine[:3, :3] = _POSITIONS[position]
    affine[:3, 3] = affine[:3, :3] @ (0, -bed_mm[1], -bed_mm[0])
    return affine


def placement_entries(position: str, bed_mm: tuple[float, float]) -> dict[str, object]:
    return {
        "patient orientation": _ORIENTATIONS[position[:2]],
        "patient rotation": _ROTATIONS[position[2:]],
        "start vertical bed position (mm)": bed_mm[1],
        "start horizontal bed position (mm)": bed_mm[0],
    }


def header_text(data_name: str, data_type: str, entries: dict[str, object]) -> str:
    """A header for little-endian float32 data, as STIR reads it. STIR needs some keys before others."""
    if re.search(r"[;\r\n]|:=", data_name):
        raise InputError(f"an Interfile header cannot name the file {data_name!r}")
    lines = {
        "!INTERFILE": "",
        "!imaging modality": "PT",
        "name of data file": data_name,
        "!version of keys": "STIR6.0",
        "!GENERAL DATA": "",
        "!GENERAL IMAGE DATA": "",
        "!type of data": "PET",
        "imagedata byte order": "LITTLEENDIAN",
        "!PET STUDY (General)": "",
        "!PET data type": data_type,
        "!number format": "float",
        "!number of bytes per pixel": 4,
        **entries,
        "!END OF INTERFILE": "",
    }
    return "".join(f"{name} := {_value_text(value)}\n" for name, value in lines.items() if value is not None)


def _value_text(value: object) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(_value_text, value)) + "}"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
