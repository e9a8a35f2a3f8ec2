"""A label as a viewer sends it, turned into one on the case's own grid and in petac's own numbering."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import nrrd
import numpy as np
from scipy.linalg import polar

from petac.errors import InputError
from petac.imaging.files import read_volume
from petac.imaging.orientation import reorient_like
from petac.imaging.volume import Volume
from petac.server.case import KIND_NAMES, LABELS, Kind

TOLERANCE_VOXELS = 0.05


def read_label(path: Path, image: Volume, kind: Kind, names: Sequence[str] | None = None) -> Volume:
    """Value n in the file is the nth of `names`. With none, the file is in petac's numbering already."""
    label = _read_bytes(path, image) if path.suffix == ".bin" else read_volume(path)
    # Slicer's own format names its segments, and may be cropped to them or have finer voxels.
    segments, label = _segment_names(path), reorient_like(label, image.affine)
    values = _place(_coarsened(label, image) if segments else label, image, may_be_cropped=bool(segments))
    return image.with_values(_renumber(values, segments or dict(enumerate(names or LABELS[kind], 1)), kind))


def _read_bytes(path: Path, image: Volume) -> Volume:
    if (size := path.stat().st_size) != image.values.size:
        raise InputError(f"the label has {size:,} bytes, and the case has {image.values.size:,} voxels")
    return image.with_values(np.fromfile(path, np.uint8).reshape(image.values.shape, order="F"))


def _segment_names(path: Path) -> dict[int, str]:
    fields = nrrd.read_header(str(path)) if path.suffix.lower() == ".nrrd" else {}
    segments = [match[1] for key in fields if (match := re.fullmatch(r"(Segment\d+)_Name", key))]
    values = [fields.get(f"{segment}_LabelValue", "") for segment in segments]
    if not all(value.isdecimal() for value in values):
        raise InputError("the label names its segments, but not their values")
    return {int(value): fields[f"{segment}_Name"] for value, segment in zip(values, segments, strict=True)}


def _coarsened(label: Volume, image: Volume) -> Volume:
    steps = np.maximum(np.rint(image.spacing_mm / label.spacing_mm), 1).astype(int)
    affine = label.affine @ np.diag([*steps, 1])
    affine[:3, 3] = label.position_mm((steps - 1) / 2)
    return Volume(label.values[tuple(slice(step // 2, None, step) for step in steps)], affine)


def _right_angled(image: Volume) -> Volume:
    """A tilted CT's grid as ITK writes it to NIfTI, which is how Slicer submits: the nearest one with no shear."""
    affine = image.affine.copy()
    affine[:3, :3] = polar(affine[:3, :3] / image.spacing_mm)[0] * image.spacing_mm
    return Volume(image.values, affine)


def _place(label: Volume, image: Volume, may_be_cropped: bool) -> np.ndarray:
    """Nothing is resampled, since that would hide a label that was drawn on another image."""
    shape, full = np.array(label.values.shape), np.array(image.values.shape)
    corners = np.array(list(itertools.product(*((0, size - 1) for size in shape))))
    found = image.index_of(label.position_mm(corners))
    start = np.rint(found[0]).astype(int) if may_be_cropped else np.zeros(3, int)
    if (start < 0).any() or (start + shape > full).any() or not (may_be_cropped or (shape == full).all()):
        sizes = [" x ".join(map(str, size)) for size in (shape, full)]
        raise InputError(f"the label is not on the case's grid: it has {sizes[0]} voxels, and the case {sizes[1]}")
    readings = (found, _right_angled(image).index_of(label.position_mm(corners)))
    if (miss := min(np.abs(reading - corners - start).max() for reading in readings)) > TOLERANCE_VOXELS:
        raise InputError(f"the label is not on the case's grid: its corners are up to {miss:.2f} voxels off")
    if (shape == full).all():
        return label.values
    return np.pad(label.values, list(zip(start, full - shape - start, strict=True)))


def _renumber(values: np.ndarray, names: Mapping[int, str], kind: Kind) -> np.ndarray:
    known, renumbered = LABELS[kind], np.zeros(values.shape, np.uint8, order="F")
    for value in np.unique(values[values != 0]):
        if value not in names:
            meanings = ", ".join(f"{number} {name}" for number, name in names.items())
            raise InputError(f"the label holds the value {value:g}, which has no name: it may hold 0, {meanings}")
        name = re.sub(r"[\s-]+", "_", names[value].strip().lower())
        if name not in known:
            wanted = " and ".join(known)
            raise InputError(f"a {KIND_NAMES[kind]} is labelled with {wanted}: rename or empty {names[value]!r}")
        renumbered[values == value] = known.index(name) + 1
    return renumbered
