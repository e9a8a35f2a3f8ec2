"""Standardised uptake values by body weight, from a PET series in any unit that defines them."""

import re
from pathlib import Path

import numpy as np

from petac.errors import InputError
from petac.imaging.dicom.frames import Frame
from petac.imaging.dicom.pixels import read_stack
from petac.imaging.dicom.series import DicomSeries, find_series, pick_series
from petac.imaging.volume import Volume
from petac.pet.body_size import to_body_weight, weight_kg
from petac.pet.dose import remaining_bq

_PHILIPS_TO_SUV, _PHILIPS_TO_BQ_PER_ML = 0x70531000, 0x70531009
_NAMED_UNCORRECTED = re.compile(r"(?<![A-Z])(NAC|NON?[ _-]?AC|UNCORRECTED)(?![A-Z])", re.IGNORECASE)


def read_suv(path: Path, series: str | None = None) -> Volume:
    """The attenuation-corrected PET in a DICOM folder, as SUV in g/mL."""
    stack = read_stack(pick_series(find_series(path), "PT", series, objection))
    return stack.regular(stack.volume.values * suv_factors(stack.frames))


def objection(series: DicomSeries) -> str | None:
    """Why the series is not an attenuation-corrected PET, if it is not. Corrected Image alone can be wrong."""
    if "REPROJECTION" in series.text("SeriesType") or "ImageOrientationPatient" not in series.header:
        return "is a projection or a screen capture, not a stack of slices"
    if series.text("Units") == "1CM":
        return "is a mu-map"
    corrections = series.text("CorrectedImage")
    relative = series.text("Units").startswith("PROP")
    if (corrections and "ATTN" not in corrections) or (relative and _NAMED_UNCORRECTED.search(series.description)):
        return "is not corrected for attenuation"
    return None


def suv_factors(frames: list[Frame]) -> np.ndarray:
    """For each slice, the factor from its rescaled values to SUV. Refuses, naming the attribute, rather than guess."""
    try:
        return np.broadcast_to(_factors(frames), len(frames)).astype(np.float32)
    except InputError as error:
        raise InputError(f"no SUV: {error}") from None


def _factors(frames: list[Frame]) -> np.ndarray | float:
    first = frames[0]
    units = first.text("Units")
    if units == "GML":
        return to_body_weight(first, first.text("SUVType") or "BW")
    if units == "CM2ML":
        return to_body_weight(first, "BSA")
    if units == "BQML":
        return 1000 * weight_kg(first) / remaining_bq(frames)
    if units != "CNTS":
        raise InputError(f"Units is {units or 'missing'}, which is not calibrated in activity")
    if (to_suv := _philips_factors(frames, _PHILIPS_TO_SUV)).all():
        return to_suv * to_body_weight(first, first.text("SUVType") or "BW")
    if (to_bq_per_ml := _philips_factors(frames, _PHILIPS_TO_BQ_PER_ML)).all():
        return to_bq_per_ml * 1000 * weight_kg(first) / remaining_bq(frames)
    raise InputError("Units is CNTS, and Philips's scale factors (7053,1000) and (7053,1009) are missing or 0")


def _philips_factors(frames: list[Frame], tag: int) -> np.ndarray:
    """0 where the factor is absent or unusable, as Philips itself writes it."""
    try:
        factors = np.array([float(frame.private(tag) or 0) for frame in frames])
    except ValueError:
        return np.zeros(len(frames))
    return np.where(np.isfinite(factors) & (factors > 0), factors, 0)
