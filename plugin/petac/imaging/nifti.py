"""NIfTI-1 and NIfTI-2 files, whose affines point to the patient's right, front and head (RAS)."""

import io
from pathlib import Path

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header, Nifti1Image
from nibabel.nifti2 import Nifti2Header

from petac.errors import InputError
from petac.imaging.limits import check_unpacked_size, spatial_shape
from petac.imaging.volume import Volume

_FLIP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}  # metres and microns; 0 (unknown) is read as mm
_MAX_EXTRA_BYTES = 2**26  # header extensions before the voxels, and padding after them


def read_nifti(path: Path) -> tuple[Volume, list[str]]:
    """The volume, and what had to be assumed about its geometry."""
    with _open(path, "rb") as stream:
        header = _read_header(stream)
        shape = spatial_shape(header.get_data_shape())
        affine, notes = _affine(header, shape)
        stream.seek(max(header.get_data_offset(), header.single_vox_offset))
        values = np.empty(shape, header.get_data_dtype(), order="F")
        for plane in values.T:
            if stream.readinto(plane.reshape(-1).view(np.uint8).data) < plane.nbytes:
                raise InputError("the file is truncated: it holds fewer voxels than its header declares")
        check_unpacked_size(stream, _MAX_EXTRA_BYTES)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        values = values.astype(np.float32)
        values *= slope
        values += intercept
    return Volume(values, affine), notes


def write_nifti(volume: Volume, path: Path) -> None:
    affine = _FLIP_RAS_LPS @ volume.affine
    image = Nifti1Image(volume.values, None, dtype=volume.values.dtype)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_slope_inter(1, 0)
    with _open(path, "wb") as stream:
        image.header.write_to(stream)
        stream.writelines(volume.slice_bytes(image.get_data_dtype()))


def _open(path: Path, mode: str) -> io.BufferedIOBase:
    if path.suffix.lower() == ".gz":
        return igzip.IGzipFile(path, mode, compresslevel=1, mtime=0)
    return io.BufferedReader(io.FileIO(path)) if mode == "rb" else path.open("wb")


def _read_header(stream: io.BufferedIOBase) -> Nifti1Header:
    block = stream.read(Nifti2Header.sizeof_hdr)
    for kind in (Nifti1Header, Nifti2Header):
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            break
    else:
        raise InputError("the file does not start with a NIfTI header")
    if header.get_data_dtype().kind not in "iuf":
        raise InputError("the image holds colour or complex values")
    if header.get_data_offset() > _MAX_EXTRA_BYTES:
        raise InputError("the NIfTI header is damaged: its data offset is out of range")
    return header


def _affine(header: Nifti1Header, shape: tuple[int, ...]) -> tuple[np.ndarray, list[str]]:
    pixdim = header["pixdim"]
    pixdim[0] = -1 if pixdim[0] < 0 else 1  # the standard reads 0 as 1
    pixdim[1:4] = np.abs(pixdim[1:4])
    if shape[2] == 1 and pixdim[3] == 0:
        pixdim[3] = 1
    affine, notes = header.get_best_affine(), []
    if header["sform_code"] and header["qform_code"]:
        qform = header.get_qform()
        if np.linalg.det(qform) * np.linalg.det(affine) < 0:
            raise InputError("the NIfTI header's qform and sform mirror each other, so left and right are unknown")
        if not np.allclose(qform, affine, atol=0.01):
            notes.append("The NIfTI header's qform and sform differ. The sform was used.")
    elif not header["sform_code"] and not header["qform_code"]:
        notes.append("The NIfTI header gives no orientation. Slices were taken as axial; left and right are unknown.")
    affine[:3] *= _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & 7, 1.0)
    return _FLIP_RAS_LPS @ affine, notes
