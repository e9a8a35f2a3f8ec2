"""How much of the injected activity was left at the moment that a PET slice's values refer to.

Anonymisers shift some dates and not others, so times of day are compared wherever the half-life makes that safe.
"""

import math
from datetime import datetime

import numpy as np
from pydicom.valuerep import DA, DT, TM

from petac.errors import InputError
from petac.imaging.dicom.frames import Frame

_DAY_S = 86400
_EARLY_START_S = 900  # a dynamic scan starts a little before the injection
_LONGEST_SERIES_S = 4 * 3600
_MOST_HALF_LIVES = 8
_START_TIME = "RadiopharmaceuticalStartTime"
_GE_SCAN_START, _SIEMENS_DECAY_TIME = 0x0009100D, 0x00711022


def remaining_bq(frames: list[Frame]) -> np.ndarray:
    """For each slice, the injected activity decayed to the time that Decay Correction names."""
    first = frames[0]
    drug = first.item("RadiopharmaceuticalInformationSequence")
    dose_bq = _dose_bq(drug)
    correction = first.text("DecayCorrection")
    if correction == "ADMIN":
        return np.full(len(frames), dose_bq)
    half_life_s = drug.positive("RadionuclideHalfLife")
    if correction == "START":
        times_s = [_start_s(frames, half_life_s)] * len(frames)
    elif correction == "NONE":
        times_s = [_clock_s(frame, "AcquisitionTime") + _mean_rate_delay_s(frame, half_life_s) for frame in frames]
    else:
        raise InputError(f"Decay Correction is {correction or 'missing'}; START, ADMIN or NONE is needed")
    elapsed_s = np.array([_since_injection_s(first, drug, time_s, half_life_s) for time_s in times_s])
    return dose_bq * 0.5 ** (elapsed_s / half_life_s)


def _dose_bq(drug: Frame) -> float:
    dose = drug.positive("RadionuclideTotalDose")
    if 5e3 < dose < 1e6:
        raise InputError(f"a Radionuclide Total Dose of {dose:g} is plausible neither in Bq nor in MBq")
    return dose if dose >= 1e6 else dose * 1e6


def _start_s(frames: list[Frame], half_life_s: float) -> float:
    """The time of day to which a series is corrected. Processing often resets Series Time, as may anonymisers."""
    first = frames[0]
    maker = first.text("Manufacturer").upper()
    if maker.startswith("GE") and (start := first.private(_GE_SCAN_START)):
        return _seconds(_moment(start, "GE's scan start"))
    if maker.startswith("SIEMENS") and (start := first.private(_SIEMENS_DECAY_TIME)):
        return _seconds(_moment(start, "Siemens's decay correction time"))
    series_s = _clock_s(first, "SeriesTime")
    waits_s = [_nearest(_clock_s(one, "AcquisitionTime") - series_s) for one in frames if one.text("AcquisitionTime")]
    later_day = first.text("SeriesDate") > (max(frame.text("AcquisitionDate") for frame in frames) or "9")
    if not later_day and -1 < min(waits_s, default=0) < _LONGEST_SERIES_S:
        return series_s
    # Frame Reference Time counts from the start: to the frame's beginning for GE, else to its mean count rate.
    delay_s = 0 if maker.startswith("GE") else _mean_rate_delay_s(first, half_life_s)
    return _clock_s(first, "AcquisitionTime") + delay_s - float(first.numbers("FrameReferenceTime", 1)[0]) / 1000


def _mean_rate_delay_s(frame: Frame, half_life_s: float) -> float:
    """How long after a frame begins the decaying count rate equals its mean over the frame."""
    rate = math.log(2) / half_life_s
    decays = rate * frame.positive("ActualFrameDuration") / 1000
    return math.log(decays / -math.expm1(-decays)) / rate


def _since_injection_s(first: Frame, drug: Frame, time_s: float, half_life_s: float) -> float:
    stamp = drug.text("RadiopharmaceuticalStartDateTime")
    injection = _moment(stamp, "Radiopharmaceutical Start DateTime") if len(stamp) >= len("YYYYMMDDHHMM") else None
    injection_s = _seconds(injection) if injection else _clock_s(drug, _START_TIME)
    if drug.text(_START_TIME) and abs(_nearest(_clock_s(drug, _START_TIME) - injection_s)) > 60:
        raise InputError("Radiopharmaceutical Start Time and Start DateTime give different times of day")
    elapsed_s = (time_s - injection_s + _EARLY_START_S) % _DAY_S - _EARLY_START_S
    if _MOST_HALF_LIVES * half_life_s > _DAY_S:  # the scan may be days later
        if injection is None:
            raise InputError("Radiopharmaceutical Start DateTime is missing, and this isotope lasts for days")
        source = "Acquisition" if first.text("AcquisitionDate") else "Series"
        days = first.parsed(f"{source}Date", DA).toordinal() - injection.toordinal()
        scan_s = _clock_s(first, f"{source}Time")
        elapsed_s = days * _DAY_S + scan_s + _nearest(time_s - scan_s) - injection_s
    if not -_EARLY_START_S <= elapsed_s <= _MOST_HALF_LIVES * half_life_s:
        raise InputError(f"Radiopharmaceutical Start Time lies {elapsed_s / 3600:.1f} h before the scan, or after it")
    return elapsed_s


def _nearest(difference_s: float) -> float:
    """A difference between times of day, across midnight if that is shorter."""
    return (difference_s + _DAY_S / 2) % _DAY_S - _DAY_S / 2


def _clock_s(frame: Frame, keyword: str) -> float:
    return _seconds(frame.parsed(keyword, lambda text: TM(text.replace(":", ""))))


def _moment(text: str, name: str) -> datetime:
    try:
        return DT(text)
    except ValueError:
        raise InputError(f"{name} is not a valid date and time") from None


def _seconds(time: TM | datetime) -> float:
    return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6
