"""What a CT's header says about whether, and how safely, it can be corrected."""

import re

import numpy as np

from petac.imaging.dicom.frames import Frame
from petac.imaging.dicom.pixels import rescale_of, slice_axes
from petac.imaging.dicom.series import DicomSeries

_MIN_AXIAL_COSINE = 0.8  # gantries tilt by up to 30 degrees
_NOT_HU_IMAGE_TYPES = re.compile(
    r"PERFUSION|RCB[FV]|\bMTT\b|\bTTP\b|EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_(SPECIFIC|FRAC)"
)
_VENDOR_MAR = re.compile(
    r"(?<![A-Z])(?<!NO[ _-])(?<!NON[ _-])(?<!WITHOUT )(I-?MAR|O-?MAR|SEMAR|SMART ?MAR|MARS?)(?![A-Z])", re.IGNORECASE
)
_MONOENERGETIC = re.compile(r"(?<![A-Z])(VMI|MONO ?E?)(?![A-Z])|\d ?KEV", re.IGNORECASE)
_PROCESSING_FIELDS = ("ImageType", "SeriesDescription", "ConvolutionKernel", "ImageComments", "DerivationDescription")
_NO_CONTRAST = {"", "NO", "NONE", "N", "0"}


def objection(series: DicomSeries) -> str | None:
    """Why the series is not an axial CT in HU, if it is not."""
    first = series.frames[0]
    if not first.text("ImageOrientationPatient"):
        return "has no Image Orientation (Patient), like a screen capture or a dose report"
    unit, image_type = first.text("RescaleType").upper(), first.text("ImageType")
    if _NOT_HU_IMAGE_TYPES.search(image_type) or not (unit in ("", "US") or unit.startswith(("HU", "HOUN"))):
        return f"is not in Hounsfield units (image type {image_type}, unit {unit or 'not given'})"
    normal = np.abs(slice_axes(first)[2])
    if normal[2] < _MIN_AXIAL_COSINE:
        return f"is {('a sagittal', 'a coronal', 'an oblique')[normal.argmax()]} reformat, not axial"
    return None


def padding_hu(frame: Frame) -> float | None:
    stored = frame.get("PixelPaddingValue")
    if isinstance(stored, bytes):
        stored = int.from_bytes(stored, "little")
    if not isinstance(stored, int):
        return None
    stored %= 2**16  # writers confuse the signed and the unsigned form
    if frame.number("PixelRepresentation") and stored >= 2**15:
        stored -= 2**16
    slope, intercept = rescale_of(frame)
    return stored * slope + intercept


def vendor_mar(series: DicomSeries) -> str | None:
    """The name of the scanner's own metal artefact reduction, if a CT had it or a PET was corrected with it."""
    found = _VENDOR_MAR.search(" ".join(map(series.text, (*_PROCESSING_FIELDS, "AttenuationCorrectionMethod"))))
    return found and found[1]


def notes(series: DicomSeries) -> list[str]:
    found, processing = [], " ".join(map(series.text, _PROCESSING_FIELDS))
    if series.is_correction:
        found.append("This series is itself a result of petac. Correct the original instead.")
    elif name := vendor_mar(series):
        found.append(
            f"The header says that the scanner's own metal artefact reduction ({name}) was applied. "
            "The models were trained on uncorrected images: use the series without it if there is one. "
            "Only petac impact needs the very series that the PET was corrected with."
        )
    if _MONOENERGETIC.search(processing):
        found.append(
            "The header names a virtual monoenergetic image, whose HU do not follow the tube voltage, so bone's mu "
            "is wrong unless it is near 70 keV: use the conventional series if there is one."
        )
    if (agent := series.text("ContrastBolusAgent")).upper() not in _NO_CONTRAST:
        found.append(f"The header names a contrast agent ({agent}). Iodine raises the mu-map where it is dense.")
    if series.text("LossyImageCompression") == "01":
        found.append("The images went through lossy compression, which changes HU values.")
    return found
