"""A CT as hospitals have it: a DICOM folder or file, NIfTI or NRRD."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petac.errors import InputError
from petac.imaging.dicom import ct_header
from petac.imaging.dicom.pixels import read_stack
from petac.imaging.dicom.series import DicomSeries, find_series, pick_series
from petac.imaging.dicom.stack import Stack
from petac.imaging.files import is_volume_file, read_volume_with_notes
from petac.imaging.hounsfield import AIR_HU, check_hounsfield, clear_dense_padding, compact
from petac.imaging.limits import MAX_MATRIX
from petac.imaging.orientation import axial_last, reorient_like
from petac.imaging.resample import resample_labels
from petac.imaging.slicewise import whole
from petac.imaging.volume import Volume

_MIN_MATRIX = 8
_PIXEL_RANGE_MM = (0.02, 20.0)


@dataclass(frozen=True, eq=False)
class CtScan:
    """`hu` holds the slices as acquired, along its last axis. Padding may lie below -1024, and means air."""

    hu: Volume
    kvp: float | None
    notes: list[str]
    file_affine: np.ndarray
    dicom: DicomSeries | None = None
    stack: Stack | None = None

    def volume(self) -> Volume:
        """The CT on a regular grid, where every voxel lies where the affine says."""
        return self.to_output(self.hu.values, AIR_HU)

    def to_output(self, values: np.ndarray, fill: float = 0, labels: bool = False) -> Volume:
        """A result for `hu`'s voxels on the input's own grid; only tilted or uneven DICOM slices are resampled."""
        return whole(self.output_slices(values, fill, labels))

    def output_slices(self, values: np.ndarray, fill: float = 0, labels: bool = False) -> Volume:
        """`to_output` for files and pictures, which need not hold it whole."""
        if self.stack:
            return self.stack.regular_slices(values, fill, labels)
        file_axes = np.linalg.solve(self.hu.affine[:3, :3], self.file_affine[:3, :3]).argmax(axis=0)
        return Volume(values.transpose(file_axes), self.file_affine)

    def position_mm(self, index: np.ndarray) -> np.ndarray:
        """Where one index of `hu` lies, also among uneven slices."""
        return (self.stack or self.hu).position_mm(index)

    def place_mask(self, mask: Volume) -> np.ndarray:
        """A mask on any grid as booleans for `hu`'s voxels, placed by its affine."""
        mask = reorient_like(mask.with_values(_marked(mask.values)), self.hu.affine)
        if mask.same_grid(self.hu):
            return np.asfortranarray(mask.values)
        placed = np.zeros(self.hu.values.shape, bool, order="F")
        if not mask.values.any():
            return placed
        for k in range(placed.shape[2]):
            affine = self.hu.affine.copy()
            affine[:3, 3] = self.position_mm(np.array([0, 0, k]))
            placed[:, :, k] = resample_labels(mask, (*placed.shape[:2], 1), affine).values[:, :, 0]
        indices = self.hu.index_of(mask.position_mm(np.argwhere(mask.values)))
        outside = ((indices < -1) | (indices > placed.shape)).any(axis=1).mean()
        if outside > 0.5 or not placed.any():
            raise InputError("the mask lies outside the CT: it belongs to another scan, or has lost its position")
        return placed


def read_ct(path: Path, series: str | None = None) -> CtScan:
    """`series` picks one of several DICOM series by number, UID or description."""
    if not is_volume_file(path):
        if not (found := find_series(path)):
            raise InputError("no DICOM image was found: give a DICOM folder or file, unzipped, or a NIfTI or NRRD file")
        return read_ct_series(pick_series(found, "CT", series, ct_header.objection))
    in_file, notes = read_volume_with_notes(path)
    hu = axial_last(in_file)
    _check_slices(hu.values.shape, hu.spacing_mm)
    hu = hu.with_values(compact(hu.values))
    return CtScan(hu, None, notes + _check_values(hu, None), in_file.affine)


def read_ct_series(series: DicomSeries) -> CtScan:
    if objection := ct_header.objection(series):
        raise InputError(f"series {series} {objection}")
    first = series.frames[0]
    _check_slices((int(first.positive("Columns")), int(first.positive("Rows"))), first.numbers("PixelSpacing", 2))
    stack = read_stack(series)
    notes = _check_values(stack.volume, ct_header.padding_hu(first)) + ct_header.notes(series) + _geometry_notes(stack)
    return CtScan(stack.volume, first.number("KVP") or None, notes, stack.grid[1], series, stack)


def _check_slices(shape: tuple[int, ...], spacing_mm: np.ndarray) -> None:
    (columns, rows), (finest, coarsest) = shape[:2], sorted(spacing_mm[:2])
    if max(columns, rows) > MAX_MATRIX:
        raise InputError(f"the slices have {columns} x {rows} pixels; the limit is {MAX_MATRIX} a side")
    if finest < _PIXEL_RANGE_MM[0] or coarsest > _PIXEL_RANGE_MM[1]:
        raise InputError(f"pixels of {finest:g} x {coarsest:g} mm cannot be a CT's: check the header's unit of length")
    if min(columns, rows) < _MIN_MATRIX or coarsest > 2.01 * finest:
        raise InputError(
            f"the image is not axial: across the body it has {columns} x {rows} pixels of "
            f"{spacing_mm[0]:.3g} x {spacing_mm[1]:.3g} mm, like a coronal or sagittal reformat"
        )


def _check_values(hu: Volume, padding_hu: float | None) -> list[str]:
    cleared = clear_dense_padding(hu.values, padding_hu)
    notes = ["Padding outside the field of view had the value of tissue or metal, and was set to air."] * cleared
    return notes + check_hounsfield(hu.values)


def _geometry_notes(stack: Stack) -> list[str]:
    notes = []
    resampled = "NIfTI files are resampled to a regular grid; DICOM output keeps each slice's own position."
    if stack.is_tilted:
        notes.append(f"The gantry was tilted. {resampled}")
    if stack.is_uneven:
        steps = f"{stack.steps_mm.min():.3g} to {stack.steps_mm.max():.3g} mm"
        notes.append(
            f"Slices are unevenly spaced or missing (steps of {steps}), and gaps are interpolated. {resampled}"
        )
    return notes


def _marked(values: np.ndarray) -> np.ndarray:
    if values.min() < 0 or values.max() > 255:
        raise InputError(f"the mask holds values from {values.min():g} to {values.max():g}: it is not a label image")
    return values > 0.5
