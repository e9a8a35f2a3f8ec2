"""A volume as the DICOM series that the viewer shows. It is made in memory and never stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, SecondaryCaptureImageStorage
from pydicom.valuerep import DSfloat

from petac.imaging.orientation import to_lps
from petac.imaging.volume import Volume

INT16 = np.iinfo(np.int16)


@dataclass(frozen=True)
class Look:
    """How a quantity is shown. OHIF's windows are whole numbers, so `scale` brings small values up to `unit`."""

    title: str
    unit: str
    window: tuple[float, float]
    scale: float = 1.0
    modality: str = "OT"


class Series:
    def __init__(self, volume: Volume, look: Look, uid: str, number: int, study: Dataset) -> None:
        upright = to_lps(volume)  # so that a prone, feet-first or NIfTI case looks like any other
        self._affine = upright.affine
        self._pixels, slope, intercept = _store(upright.values, look.scale)
        self._uid = uid
        self.nbytes = self._pixels.nbytes

        header = Dataset()
        header.update(study)
        header.SOPClassUID = CTImageStorage if look.modality == "CT" else SecondaryCaptureImageStorage
        header.Modality = look.modality
        header.SeriesInstanceUID, header.SeriesNumber = uid, number
        header.SeriesDescription, header.RescaleType = look.title, look.unit
        header.FrameOfReferenceUID = f"{study.StudyInstanceUID}.0"
        spacing_mm = upright.spacing_mm
        header.ImageOrientationPatient = _decimals((upright.affine[:3, :2] / spacing_mm[:2]).T.ravel())
        header.PixelSpacing = _decimals(spacing_mm[1::-1])
        header.SliceThickness, header.RescaleSlope, header.RescaleIntercept = _decimals(
            [spacing_mm[2], slope, intercept]
        )
        low, high = look.window
        header.WindowCenter, header.WindowWidth = _decimals([(low + high) / 2, high - low])
        header.Rows, header.Columns = self._pixels.shape[1:]
        header.SamplesPerPixel, header.PhotometricInterpretation = 1, "MONOCHROME2"
        header.BitsAllocated, header.BitsStored, header.HighBit, header.PixelRepresentation = 16, 16, 15, 1
        self._header = header.to_json_dict()

    def __len__(self) -> int:
        return len(self._pixels)

    def metadata(self) -> list[dict[str, Any]]:
        """Each slice's header as DICOM JSON. Slices are numbered from 1, and a slice's UID ends in its number."""
        return [self._header | self._placing(number).to_json_dict() for number in range(1, len(self) + 1)]

    def frame(self, number: int) -> bytes:
        return self._pixels[number - 1].tobytes()

    def _placing(self, number: int) -> Dataset:
        placing = Dataset()
        placing.SOPInstanceUID, placing.InstanceNumber = f"{self._uid}.{number}", number
        placing.ImagePositionPatient = _decimals(self._affine[:3] @ (0, 0, number - 1, 1))
        return placing


def _store(values: np.ndarray, scale: float) -> tuple[np.ndarray, float, float]:
    """16-bit pixels by slice, row and column, with their slope and intercept."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "iu" and scale == 1 and INT16.min <= low and high <= INT16.max:
        return np.ascontiguousarray(values.T, "<i2"), 1.0, 0.0
    step = (high - low) / 65_000 or 1e-6
    pixels = np.empty(values.shape[::-1], "<i2")
    for plane, source in zip(pixels, values.T, strict=True):
        plane[:] = np.rint((source.astype(np.float64) - low) / step) - 32_500
    # Cornerstone drops the fractions of a slice whose least and greatest values are whole: a hair's offset prevents it.
    return pixels, step * scale, (low + step * 32_500.01) * scale


def _decimals(numbers: Any) -> list[DSfloat]:
    return [DSfloat(float(number), auto_format=True) for number in numbers]
