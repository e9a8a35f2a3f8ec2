"""Images in STIR's Interfile (.hv)."""

import math
from pathlib import Path

import numpy as np

from petac.errors import InputError
from petac.imaging.interfile import Header, header_text, patient_position, placement_entries, scanner_to_patient
from petac.imaging.limits import check_voxels
from petac.imaging.volume import Volume

_AXES = (1, 2, 3)


def read_interfile_image(path: Path, position: str = "HFS", bed_mm: tuple[float, float] = (0.0, 0.0)) -> Volume:
    """The image lies in the scanner as STIR's projectors would put it.

    `position` and `bed_mm` place it in the patient where its header does not: STIR's own images name no bed.
    """
    if not path.is_file():
        raise InputError(f"{path.name}: there is no such file")
    header = Header.read(path)
    if "SMS-MI version number" in header:
        raise header.error("Siemens's Interfile images do not say how their axes lie: export DICOM or NIfTI")
    labels = [header.word(f"matrix axis label [{axis}]") or name for axis, name in zip(_AXES, "xyz", strict=True)]
    if labels != ["x", "y", "z"] or header.integer("number of dimensions", 3) != 3:
        raise header.error("it is not an image with axes x, y and z")
    if (frames := header.count("number of time frames")) > 1:
        raise header.error(f"the file holds {frames} frames; one is needed")
    shape = [header.integer(f"matrix size [{axis}]") for axis in _AXES]
    spacing_mm = np.array([header.number(f"scaling factor (mm/pixel) [{axis}]") for axis in _AXES])
    if spacing_mm.min() <= 0:
        raise header.error("its voxel sizes must be above 0")
    try:
        check_voxels(shape)
    except InputError as error:
        raise header.error(str(error)) from None

    start, dtype = header.integer("data offset in bytes", 0), header.dtype
    size = math.prod(shape) * dtype.itemsize
    with header.data_file(start, start + size).open("rb") as stream:
        stream.seek(start)
        stored = np.frombuffer(stream.read(size), dtype).reshape(shape, order="F")
    scales = header.numbers("image scaling factor") if header.words("image scaling factor") else [1.0]
    if len(scales) not in (1, shape[2]):
        raise header.error(f"it has {len(scales)} image scaling factors for {shape[2]} planes")
    if set(scales) == {1}:
        scales = [header.positive("quantification units") or 1.0]
    with np.errstate(all="ignore"):
        values = np.multiply(stored, np.array(scales, np.float32), dtype=np.float32, order="F")
    if not np.isfinite([values.min(), values.max()]).all():
        raise header.error("the image holds NaN or infinite values")

    affine = np.diag([*spacing_mm, 1])
    defaults_mm = -(np.array(shape) // 2) * spacing_mm * (1, 1, 0)
    affine[:3, 3] = [header.number(f"first pixel offset (mm) [{axis}]", defaults_mm[axis - 1]) for axis in _AXES]
    affine[2, 3] -= (shape[2] - 1) / 2 * spacing_mm[2]  # with no offset, the middle plane is at the scanner's centre
    to_patient = scanner_to_patient(
        patient_position(header) or position, header.bed_mm if any(header.bed_mm) else bed_mm
    )
    return Volume(values, to_patient @ affine)


def write_interfile_image(
    values: np.ndarray, spacing_mm: np.ndarray, position: str, bed_mm: tuple[float, float], path: Path
) -> None:
    """`values[x, y, z]` in the scanner's frame, with the axis through pixel `n // 2` and z centred on the scanner."""
    entries = {**placement_entries(position, bed_mm), "process status": "Reconstructed", "number of dimensions": 3}
    for axis, name, length, step_mm in zip(_AXES, "xyz", values.shape, spacing_mm.tolist(), strict=True):
        entries[f"matrix axis label [{axis}]"] = name
        entries[f"!matrix size [{axis}]"] = length
        entries[f"scaling factor (mm/pixel) [{axis}]"] = step_mm
        entries[f"first pixel offset (mm) [{axis}]"] = 0 if name == "z" else -(length // 2) * step_mm
    data = path.with_suffix(".v")
    path.write_text(header_text(data.name, "Image", {**entries, "number of time frames": 1}), encoding="utf-8")
    data.write_bytes(values.astype("<f4").tobytes(order="F"))
