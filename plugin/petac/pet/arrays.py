"""Sinograms as bare NIfTI or NumPy arrays, whose geometry a scanner's name or a template header supplies."""

import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from petac.errors import InputError
from petac.imaging.interfile import Header
from petac.pet.acquisition import Acquisition, read_acquisition
from petac.pet.header import read_storage
from petac.pet.layout import Layout
from petac.pet.limits import check_size
from petac.pet.scanner import Scanner, find_scanner
from petac.pet.stored import Piece, Stored, gather

ARRAY_SUFFIXES = (".npy", ".nii", ".nii.gz")
_VIEW, _BIN, _TOF, _PLANE = range(4)


def read_array(path: Path, scanner: str | None, rebinned: bool) -> Stored:
    """Axes are told apart by their lengths; where they cannot be, `[tof, plane, view, bin]`, reversed for NIfTI."""
    if scanner is None:
        raise InputError(f"{path.name} is a bare array: name its scanner, or a template header, with --scanner")
    array = _open(path)
    shape = tuple(array.shape)
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    if np.dtype(array.dtype).kind not in "fiu" or len(axes) not in (3, 4) or 0 in shape:
        raise InputError(f"{path.name} is not a sinogram: it holds {array.dtype} of shape {shape}")
    lengths = [shape[axis] for axis in axes]

    acquisition, template = Acquisition(position_assumed=True), None
    if scanner.lower().endswith((".hs", ".hdr")):
        if not Path(scanner).is_file():
            raise InputError(f"the template header {scanner} does not exist")
        header = Header.read(Path(scanner))
        acquisition, template = read_acquisition(header), read_storage(header)
    usual = [role for role in (_TOF, _PLANE, _VIEW, _BIN) if role != _TOF or len(axes) == 4]
    usual = usual if path.suffix.lower() == ".npy" else usual[::-1]
    fits = {}
    for roles in itertools.permutations(usual):
        sized = dict(zip(roles, lengths, strict=True))
        wanted = (sized[_VIEW], sized[_BIN], sized.get(_TOF, 1), sized[_PLANE])
        candidates = [template.layout] if template else _layouts(find_scanner(scanner), wanted)
        if layout := next((layout for layout in candidates if layout.shape == wanted), None):
            fits[roles] = layout
    if not fits:
        raise InputError(f"{path.name} has shape {shape}, which does not match the planes, views and bins of {scanner}")
    if len(fits) > 1 and tuple(usual) not in fits:
        order = ", ".join(("views", "bins", "TOF bins", "planes")[role] for role in usual)
        raise InputError(f"the axes of {path.name}, of shape {shape}, are ambiguous: store it as {order}")
    roles = tuple(usual) if len(fits) > 1 else next(iter(fits))
    layout = fits[roles]
    check_size(layout, 1, rebinned, path.name)

    def pieces() -> Iterator[Piece]:
        for tof in range(layout.tof_bins):
            start = 0
            for segment in template.segments if template else layout.segments:
                picks: dict[int, int | slice] = {_TOF: tof, _PLANE: slice(start, start := start + segment.planes)}
                index: list[int | slice] = [0] * len(shape)
                for axis, role in zip(axes, roles, strict=True):
                    index[axis] = picks.get(role, slice(None))
                left = [role for role in roles if role != _TOF]
                yield tof, segment, np.asarray(array[tuple(index)]).transpose(np.argsort(left))

    try:
        values, totals = gather(pieces(), layout, rebinned, path.name)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error):
        raise InputError(f"{path.name} is truncated or damaged") from None
    return Stored(path.name, values, layout, totals, acquisition)


def _open(path: Path) -> Any:
    """Something that has a shape and can be sliced, with nothing loaded yet."""
    import nibabel

    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        return nibabel.load(path, keep_file_open=True).dataobj  # type: ignore[attr-defined]
    except (OSError, EOFError, ValueError, zlib.error, nibabel.filebasedimages.ImageFileError):
        raise InputError(f"{path.name} is empty, truncated or not an array of numbers") from None


def _layouts(scanner: Scanner, shape: tuple[int, int, int, int]) -> list[Layout]:
    """The scanner's rebinned, direct and span-1 layouts with those views, bins and time-of-flight bins."""
    views, bins, tof_bins, _ = shape
    if scanner.detectors % (2 * views) or bins > scanner.bins or scanner.tof_bins % tof_bins:
        return []
    mash = scanner.tof_bins // tof_bins if tof_bins > 1 else 0
    spans = [(2 * scanner.rings - 1, None), (1, 0), (1, None)]
    return [Layout.of(scanner, span, last, views, bins, tof_mash=mash) for span, last in spans]
