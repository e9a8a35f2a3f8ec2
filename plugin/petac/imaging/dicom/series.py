"""Sort the files of a folder into series, and pick the one to work on."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydicom.dataset import Dataset

from petac.errors import InputError
from petac.imaging.dicom.frames import Frame, read_frames

MANUFACTURER = "petac"
MAX_FILES = 50_000
_MODALITY_NAMES = {"PT": "PET"}
# The UID is not enough: some anonymisers give every slice the same one.
_SHARED_BY_COPIES = ("SOPInstanceUID", "ImagePositionPatient", "AcquisitionNumber", "InstanceNumber")


@dataclass(frozen=True, eq=False)
class DicomSeries:
    """`number` is the Series Number, followed by `.` and the Acquisition Number in a series of several passes."""

    frames: list[Frame]
    number: str

    @property
    def header(self) -> Dataset:
        return self.frames[0].header

    @property
    def uid(self) -> str:
        return self.text("SeriesInstanceUID")

    @property
    def modality(self) -> str:
        return self.text("Modality")

    @property
    def description(self) -> str:
        return self.text("SeriesDescription")

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(frame.path for frame in self.frames))

    @property
    def is_localizer(self) -> bool:
        return _is_localizer(self.frames[0])

    @property
    def is_result(self) -> bool:
        """Whether petac wrote it."""
        return self.text("ManufacturerModelName") == MANUFACTURER and self.text("ImageType").startswith("DERIVED")

    @property
    def is_correction(self) -> bool:
        """Whether petac made it from another series."""
        return self.is_result and "SourceImageSequence" in self.header

    def text(self, keyword: str) -> str:
        return self.frames[0].text(keyword)

    def is_named(self, name: str) -> bool:
        return name in (self.number, self.text("SeriesNumber"), self.uid, self.description)

    def __str__(self) -> str:
        kind = _MODALITY_NAMES.get(self.modality, self.modality)
        return (
            f"{self.number or self.uid} ({' '.join(filter(None, [kind, self.description]))}, {len(self.frames)} slices)"
        )


def find_series(source: Path | Iterable[Path]) -> list[DicomSeries]:
    """Every image series in some files, or in a folder and those below it. Only headers are read."""
    groups: dict[tuple[str, bool], dict[tuple[str, ...], Frame]] = defaultdict(dict)
    for count, file in enumerate(_files(source) if isinstance(source, Path) else source):
        if count == MAX_FILES:
            raise InputError(f"the folder holds more than {MAX_FILES:,} files, which is the limit")
        for frame in read_frames(file):
            identity = (str(frame.index), *map(frame.text, _SHARED_BY_COPIES))
            groups[frame.text("SeriesInstanceUID"), _is_localizer(frame)].setdefault(identity, frame)
    return [series for frames in groups.values() for series in _split_passes(list(frames.values()))]


def pick_series(
    found: list[DicomSeries],
    modality: str,
    wanted: str | None = None,
    objection: Callable[[DicomSeries], str | None] = lambda series: None,
    option: str = "--series",
) -> DicomSeries:
    """The series that `wanted` names by number, UID or description; without it, the only one that can be used."""
    kind = _MODALITY_NAMES.get(modality, modality)
    if not found:
        raise InputError("no DICOM image was found")
    named = [s for s in found if wanted is None or s.is_named(wanted)]
    if not named:
        raise InputError(f"there is no series {wanted!r}; there is {_listed(found)}")
    candidates = [series for series in named if series.modality == modality]
    if not candidates:
        raise InputError(f"no {kind} series was found, only {_listed(named)}")
    objections = {s: "is a localizer, not a stack of slices" if s.is_localizer else objection(s) for s in candidates}
    usable = [series for series in candidates if not objections[series]]
    if not usable:
        raise InputError("; ".join(f"series {series} {objections[series]}" for series in candidates[:3]))
    usable = [series for series in usable if not series.is_result] or usable
    if len(usable) > 1:
        raise InputError(f"there are {len(usable)} {kind} series; choose one with {option}: {_listed(usable)}")
    return usable[0]


def _listed(found: list[DicomSeries]) -> str:
    numbers = Counter((series.modality, series.number) for series in found)
    return ", ".join(f"{s} with UID {s.uid}" if numbers[s.modality, s.number] > 1 else str(s) for s in found[:12])


def _files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise InputError(f"{path.name}: there is no such file or folder")
    if path.is_file():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, files)


def _is_localizer(frame: Frame) -> bool:
    return "LOCALIZER" in frame.text("ImageType").upper()


def _split_passes(frames: list[Frame]) -> list[DicomSeries]:
    """Scanners may store the phases of a contrast study, each over the same positions, as one series."""
    number = frames[0].text("SeriesNumber")
    passes = defaultdict(list)
    for frame in frames:
        passes[frame.text("AcquisitionNumber")].append(frame)
    repeats = max(Counter(frame.text("ImagePositionPatient") for frame in frames).values())
    if 1 < len(passes) == repeats:
        return [DicomSeries(members, f"{number}.{acquisition}") for acquisition, members in passes.items()]
    return [DicomSeries(frames, number)]
