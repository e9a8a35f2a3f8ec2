"""Volumes in NIfTI and NRRD files, chosen by the file's suffix."""

import zlib
from gzip import BadGzipFile
from pathlib import Path

import numpy as np
from isal.isal_zlib import error as IsalError
from nibabel.spatialimages import HeaderDataError
from nrrd import NRRDError

from petac.errors import InputError
from petac.imaging.nifti import read_nifti, write_nifti
from petac.imaging.nrrd import read_nrrd, write_nrrd
from petac.imaging.volume import Volume

_NIFTI_SUFFIXES = (".nii", ".nii.gz")
_NRRD_SUFFIXES = (".nrrd", ".nhdr")
_EXTENSIONS = {".gz", ".nii", ".nrrd", ".nhdr", ".dcm", ".ima", ".zip", ".hs", ".hv", ".hdr", ".s", ".npy"}
_SIGNS_OF_DAMAGE: tuple[type[Exception], ...] = (  # type: ignore[assignment]  # isal mistypes its error
    BadGzipFile,
    IsalError,
    zlib.error,
    HeaderDataError,
    NRRDError,
    LookupError,
    ValueError,
    StopIteration,
)


def is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(_NIFTI_SUFFIXES + _NRRD_SUFFIXES) and not path.is_dir()


def name_of(path: Path) -> str:
    """A folder's name, or a file's without its extensions: `pat.1.2.nii.gz` is `pat.1.2`."""
    if path.is_dir():
        return path.resolve().name if path.name in ("", "..") else path.name
    while path.suffix.lower() in _EXTENSIONS and path.stem.strip("."):
        path = path.with_suffix("")
    return path.name


def read_volume(path: Path) -> Volume:
    """The file's finite values on three axes, in its own axis order, with each slice contiguous in memory."""
    return read_volume_with_notes(path)[0]


def read_volume_with_notes(path: Path) -> tuple[Volume, list[str]]:
    """As `read_volume`, with what had to be assumed about the geometry."""
    if not path.is_file():
        raise InputError(f"{path.name}: there is no such file")
    if not is_volume_file(path):
        raise InputError(f"{path.name}: not a NIfTI (.nii, .nii.gz) or NRRD (.nrrd, .nhdr) file")
    try:
        if path.stat().st_size == 0:
            raise InputError("the file is empty")
        with np.errstate(all="ignore"):  # whatever overflows is refused as not finite
            volume, notes = (read_nifti if path.name.lower().endswith(_NIFTI_SUFFIXES) else read_nrrd)(path)
            return _checked(volume), notes
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except EOFError as error:
        raise InputError(f"{path.name}: the file is truncated") from error
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(f"{path.name}: the file is truncated or damaged ({str(error)[:120]!r})") from error


def write_volume(volume: Volume, path: Path) -> None:
    """Keeps the values' type; a mask is stored as bytes."""
    if volume.values.dtype == bool:
        volume = volume.with_values(volume.values.view(np.uint8))
    if not path.name.lower().endswith((*_NIFTI_SUFFIXES, ".nrrd")):
        raise InputError(f"{path.name}: a volume is written as .nii, .nii.gz or .nrrd")
    (write_nrrd if path.suffix.lower() == ".nrrd" else write_nifti)(volume, path)


def _checked(volume: Volume) -> Volume:
    values = volume.values.astype(volume.values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        raise InputError("the image holds NaN or infinite values")
    if not np.isfinite(volume.affine).all() or volume.voxel_ml <= 1e-6 * volume.spacing_mm.prod():
        raise InputError("the header gives no valid voxel size or orientation")
    return volume.with_values(values)
