"""A series' pixels as one array of real values."""

from collections import defaultdict

import numpy as np
from pydicom.dataset import Dataset
from pydicom.encaps import generate_pixel_data_frame
from pydicom.pixel_data_handlers.util import get_expected_length, pixel_dtype

from petac.errors import InputError
from petac.imaging.dicom.codestream import decode
from petac.imaging.dicom.frames import Frame, blaming, read_file
from petac.imaging.dicom.series import DicomSeries
from petac.imaging.dicom.stack import Stack
from petac.imaging.limits import check_voxels
from petac.imaging.volume import Volume

_JPEG_FAMILY = "1.2.840.10008.1.2.4."
_SHARED_BY_ALL_SLICES = {
    "Rows": (1, "size"),
    "Columns": (1, "size"),
    "PixelSpacing": (2, "pixel spacing"),
    "ImageOrientationPatient": (6, "orientation"),
}


def read_stack(series: DicomSeries) -> Stack:
    """The slices in order along their normal, each rescaled by its own slope and intercept. Nothing is resampled."""
    _check_alike(series)
    first = series.frames[0]
    shape = (int(first.header.Columns), int(first.header.Rows), len(series.frames))
    check_voxels(shape)
    axes = slice_axes(first)
    origins_mm = np.array([frame.numbers("ImagePositionPatient", 3) for frame in series.frames])
    order = np.argsort(origins_mm @ axes[2])
    frames, origins_mm = [series.frames[index] for index in order], origins_mm[order]
    if len(repeats := np.flatnonzero(np.diff(origins_mm @ axes[2]) < 0.01)):
        names = " and ".join(frame.path.name for frame in frames[repeats[0] : repeats[0] + 2])
        raise InputError(f"{names} lie at the same position: series {series} holds several phases or time frames")
    row_mm, column_mm = first.numbers("PixelSpacing", 2)
    if min(row_mm, column_mm) <= 0:
        raise InputError(f"{first.path.name}: Pixel Spacing is not positive")
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes[0] * column_mm, axes[1] * row_mm, axes[2], origins_mm[0]])
    if len(frames) > 1:
        affine[:3, 2] = (origins_mm[-1] - origins_mm[0]) / (len(frames) - 1)
    else:
        affine[:3, 2] *= abs(first.number("SliceThickness") or 1.0)
    return Stack(Volume(_read_values(frames, shape), affine), origins_mm, frames)


def slice_axes(frame: Frame) -> np.ndarray:
    """Unit vectors along a row, down a column, and normal to the slice."""
    along, down = frame.numbers("ImageOrientationPatient", 6).reshape(2, 3)
    axes = np.array([along, down, np.cross(along, down)])
    if not np.allclose(axes @ axes.T, np.eye(3), atol=0.01):
        raise InputError(f"{frame.path.name}: Image Orientation (Patient) is not two unit vectors at a right angle")
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


def rescale_of(frame: Frame) -> tuple[float, float]:
    """Slope and intercept."""
    slope = frame.positive("RescaleSlope") if frame.text("RescaleSlope") else 1.0
    return slope, frame.number("RescaleIntercept") or 0.0


def _check_alike(series: DicomSeries) -> None:
    first = series.frames[0]
    for keyword, (count, what) in _SHARED_BY_ALL_SLICES.items():
        values = np.array([frame.numbers(keyword, count) for frame in series.frames])
        if len(odd := np.flatnonzero(np.abs(values - values[0]).max(axis=1) > 1e-3)):
            raise InputError(f"{first.path.name} and {series.frames[odd[0]].path.name} of one series differ in {what}")
    for frame in series.frames:
        if frame.text("PatientID") != first.text("PatientID"):
            raise InputError(f"{first.path.name} and {frame.path.name} of one series are of different patients")
        if first.text("RescaleIntercept"):
            frame.numbers("RescaleIntercept", 1)
        if (frame.number("SamplesPerPixel") or 1) != 1:
            raise InputError(f"{frame.path.name}: the image is in colour")


def _read_values(frames: list[Frame], shape: tuple[int, int, int]) -> np.ndarray:
    """int16 for as long as every slice fits it, which halves the memory of nearly every CT; else float32."""
    values: np.ndarray = np.zeros(shape, np.int16, order="F")
    by_file = defaultdict(list)
    for k, frame in enumerate(frames):
        by_file[frame.path].append((k, frame))
    for members in by_file.values():
        stored = _stored_values(members[0][1], len(members))
        for k, frame in members:
            slope, intercept = rescale_of(frame)
            plane = (stored[frame.index] * np.float32(slope) + np.float32(intercept)).T
            if not np.isfinite([low := plane.min(), high := plane.max()]).all():
                raise InputError(f"{frame.path.name}: the image holds NaN or infinite values")
            whole = slope.is_integer() and intercept.is_integer() and stored.dtype.kind != "f"
            if values.dtype == np.int16 and not (whole and low >= -(2**15) and high < 2**15):
                values = values.astype(np.float32)
            values[:, :, k] = plane
    return values


def _stored_values(frame: Frame, count: int) -> np.ndarray:
    """[frame, row, column] of the frame's file, without whatever lies in the bits above Bits Stored."""
    name = frame.path.name
    if (declared := frame.number("NumberOfFrames") or 1) != count:
        raise InputError(f"{name}: the file has {declared:.0f} frames, and a position for {count}")
    with blaming(frame.path):
        dataset = read_file(frame.path)
        pixels = dataset.get("PixelData") or dataset.get("FloatPixelData")
        if not pixels:
            raise InputError(f"{name}: the file is truncated: its pixels are missing")
        syntax, expected = dataset.file_meta.TransferSyntaxUID, get_expected_length(dataset)
        if not syntax.is_compressed and len(pixels) < expected:
            raise InputError(f"{name}: the file is truncated: it holds {len(pixels)} of {expected} bytes of pixels")
        if syntax.startswith(_JPEG_FAMILY):
            stored = _decoded(dataset, count)
        else:
            stored = dataset.pixel_array if syntax.is_compressed or len(pixels) < expected + dataset.Columns else None
        if stored is None:
            raise InputError(f"{name}: its pixels do not match the size that its header declares")
        stored = stored.reshape(count, dataset.Rows, dataset.Columns)
        if stored.dtype.kind != "f" and (spare_bits := dataset.BitsAllocated - dataset.BitsStored):
            return stored << spare_bits >> spare_bits
        return stored


def _decoded(dataset: Dataset, count: int) -> np.ndarray | None:
    stored = np.empty((count, dataset.Rows, dataset.Columns), pixel_dtype(dataset))
    for plane, frame in zip(stored, generate_pixel_data_frame(dataset.PixelData, count), strict=True):
        samples = decode(frame, dataset.Rows, dataset.Columns)
        if samples is None or samples.itemsize > stored.itemsize:
            return None
        plane[...] = samples  # JPEG knows no sign, so this is where the header's comes in
    return stored
