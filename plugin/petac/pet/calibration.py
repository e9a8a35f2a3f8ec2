"""From counts to Bq/mL."""

import math
import re
from dataclasses import dataclass

from petac.errors import InputError
from petac.pet.acquisition import Acquisition


@dataclass(frozen=True)
class Isotope:
    symbol: str
    element: str
    mass: int
    half_life_s: float
    branching: float
    """Positrons a decay."""


ISOTOPES = (
    Isotope("C", "carbon", 11, 1221.8, 0.9975),
    Isotope("N", "nitrogen", 13, 597.9, 0.998),
    Isotope("O", "oxygen", 15, 122.24, 0.999),
    Isotope("F", "fluorine", 18, 6586.2, 0.9686),
    Isotope("Na", "sodium", 22, 8.211e7, 0.903),
    Isotope("Cu", "copper", 64, 45723.6, 0.1752),
    Isotope("Ga", "gallium", 68, 4062.6, 0.8891),
    Isotope("Ge", "germanium", 68, 2.341e7, 0.8891),
    Isotope("Rb", "rubidium", 82, 75.45, 0.954),
    Isotope("Zr", "zirconium", 89, 282276, 0.227),
    Isotope("I", "iodine", 124, 360806, 0.227),
)


def find_isotope(name: str) -> Isotope:
    """From F-18, 18F or STIR's ^18^Fluorine."""
    letters, digits = re.sub("[^a-z]", "", name.lower()), re.sub("[^0-9]", "", name)
    for isotope in ISOTOPES:
        if digits == str(isotope.mass) and letters in (isotope.symbol.lower(), isotope.element):
            return isotope
    raise InputError(
        f"unknown isotope {name!r}: choose from {', '.join(f'{one.symbol}-{one.mass}' for one in ISOTOPES)}"
    )


@dataclass(frozen=True)
class Calibration:
    bq_per_ml: float
    """What one unit of a reconstructed image is worth, decay-corrected to the header's time zero."""
    decay_factor: float
    """The part of it that makes up for decay."""


def calibrate(
    acquisition: Acquisition, calibration: float, duration_s: float | None = None, isotope: str | None = None
) -> Calibration:
    """`calibration` is the positrons a second in a mL that give one count a second in a bin for each mm of its line.
    `duration_s` and `isotope` take the place of the header's.
    """
    if not (0 < calibration < math.inf and (duration_s is None or 0 < duration_s < math.inf)):
        raise InputError("the calibration factor and the duration must be above 0")
    frames = acquisition.frames
    if duration_s is not None:
        frames = ((frames[0][0] if frames else 0.0, duration_s),)
    if not frames:
        raise InputError("Bq/mL needs the scan's duration, which the header lacks: add --duration")
    half_life_s, branching = (None, None) if isotope else (acquisition.half_life_s, acquisition.branching)
    if not (half_life_s and branching):
        if not (name := isotope or acquisition.isotope):
            raise InputError("Bq/mL needs the isotope, which the header lacks: add --isotope")
        known = find_isotope(name)
        half_life_s, branching = half_life_s or known.half_life_s, branching or known.branching
    seconds = sum(duration for _, duration in frames)
    if "decay" in acquisition.corrections:
        return Calibration(calibration / branching / seconds, 1.0)
    if max(abs(start) for start, _ in frames) > 30 * half_life_s:
        raise InputError("the scan starts more than 30 half-lives from time zero: check the isotope and the start time")
    rate = math.log(2) / half_life_s
    decays_s = sum(-math.exp(-rate * start) * math.expm1(-rate * duration) / rate for start, duration in frames)
    return Calibration(calibration / branching / decays_s, seconds / decays_s)
