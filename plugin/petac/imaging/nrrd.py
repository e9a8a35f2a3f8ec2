"""NRRD files, as 3D Slicer and ITK write them."""

import bz2
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from isal import igzip

from petac.errors import InputError
from petac.imaging.limits import check_unpacked_size, spatial_shape
from petac.imaging.volume import Volume

_SIGNS_TO_LPS = {
    "left-posterior-superior": (1, 1, 1),
    "lps": (1, 1, 1),
    "right-anterior-superior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "left-anterior-superior": (1, -1, 1),
    "las": (1, -1, 1),
}
_MM_PER_UNIT = {"mm": 1.0, "": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "microns": 0.001}
_UNPACKERS: dict[str, Callable[..., Any]] = {"gzip": igzip.open, "gz": igzip.open, "bzip2": bz2.open, "bz2": bz2.open}
_MAX_BYTES_PER_VOXEL = 8


def read_nrrd(path: Path) -> tuple[Volume, list[str]]:
    """The volume, and what had to be assumed about its geometry."""
    with path.open("rb") as stream:
        header = nrrd.read_header(stream)
        start = stream.tell()
    directions = header.get("space directions", np.diag(header.get("spacings", np.zeros(header["dimension"]))))
    directions = np.asarray(directions, float)
    spatial = ~np.isnan(directions).any(axis=1)  # an axis of layers or frames has no direction
    shape = spatial_shape([*header["sizes"][spatial], *[1] * (3 - spatial.sum()), *header["sizes"][~spatial]])
    if detached := header.pop("data file", None) or header.pop("datafile", None):
        if path.suffix.lower() != ".nhdr" or Path(detached).name != detached:
            raise InputError("a detached NRRD needs a .nhdr header with its data file in the same folder")
        path, start = path.with_name(detached), 0
    with path.open("rb") as stream:
        stream.seek(start)
        if unpack := _UNPACKERS.get(header["encoding"]):
            check_unpacked_size(unpack(stream), math.prod(shape) * _MAX_BYTES_PER_VOXEL)
        stream.seek(start)
        values = nrrd.read_data(header, stream).reshape(shape, order="F")
    affine, notes = _affine(header, directions[spatial][:3, :3])
    return Volume(values, affine), notes


def write_nrrd(volume: Volume, path: Path) -> None:
    """Written here because pynrrd's own gzip is several times slower, and the server sends every result this way."""
    dtype = volume.values.dtype.newbyteorder("<")
    fields = {
        "type": {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name),
        "dimension": 3,
        "space": "left-posterior-superior",
        "sizes": nrrd.format_number_list(np.array(volume.values.shape)),
        "space directions": nrrd.format_matrix(volume.affine[:3, :3].T),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "gzip",
        "space origin": nrrd.format_vector(volume.affine[:3, 3]),
    }
    with path.open("wb") as file:
        file.write("\n".join(["NRRD0004", *(f"{name}: {value}" for name, value in fields.items()), "\n"]).encode())
        with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
            stream.writelines(volume.slice_bytes(dtype))


def _affine(header: dict[str, Any], directions: np.ndarray) -> tuple[np.ndarray, list[str]]:
    unit = header.get("space units", ["mm"])[0]
    if unit not in _MM_PER_UNIT:
        raise InputError(f"the NRRD header gives lengths in {unit!r}; mm, cm or m are needed")
    affine = np.eye(4)
    axes, dimensions = directions.shape
    affine[:dimensions, :axes] = directions.T * _MM_PER_UNIT[unit]
    affine[:dimensions, 3] = np.asarray(header.get("space origin", np.zeros(3)))[:dimensions] * _MM_PER_UNIT[unit]
    signs = _SIGNS_TO_LPS.get(header.get("space", "").lower().removesuffix("-time"))
    if signs is None:
        return affine, ["The NRRD header gives no orientation. Slices were taken as axial; left and right are unknown."]
    return np.diag([*signs, 1]) @ affine, []
