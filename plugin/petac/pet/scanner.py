"""Cylindrical PET scanners, and the figures of those that a header may only name."""

import re
from dataclasses import dataclass, replace

from petac.errors import InputError


@dataclass(frozen=True)
class Scanner:
    """Rings of detectors. Gaps between blocks count as detectors, as they do in a sinogram."""

    name: str
    rings: int
    detectors: int
    """In one ring."""
    radius_mm: float
    """The inner radius plus the mean depth of interaction."""
    ring_spacing_mm: float
    bins: int
    """The most bins that a view has when it is not arc-corrected."""
    bin_mm: float
    """The default width of an arc-corrected bin."""
    view_offset_deg: float = 0.0
    tof_bins: int = 1
    tof_bin_ps: float = 0.0
    tof_fwhm_ps: float = 0.0
    energy_resolution: float | None = None
    """FWHM at 511 keV, as a fraction."""
    window_kev: tuple[float, float] | None = None
    depth_mm: float = 7.0
    """The mean depth of interaction."""


_MI = Scanner("GE Discovery MI", 27, 544, 380.5, 5.52296, 415, 2.206, -4.399, 377, 13, 375.4, 0.0944, (425, 650), 9.4)
_VISION = Scanner("Siemens Vision 600", 80, 798, 417, 3.29114, 520, 1.6, 0, 264, 17.90388, 214, 0.1, (435, 585))

# Each scanner, then its other names. The geometry is STIR 6.3's; energy figures that it lacks are typical ones.
_CATALOGUE: tuple[tuple[Scanner, tuple[str, ...]], ...] = (
    (Scanner("GE Advance", 18, 672, 471.875, 8.5, 283, 1.970177, depth_mm=8.4), ("Discovery LS",)),
    (Scanner("GE Discovery ST", 24, 420, 451.5, 6.54, 249, 3.195, -4.54224, 1, 0, 0, 0.16, (375, 650), 8.4), ()),
    (Scanner("GE Discovery STE", 24, 560, 451.5, 6.54, 329, 2.397, -4.549, 1, 0, 0, 0.22, (425, 650), 8.4), ()),
    (Scanner("GE Discovery RX", 24, 630, 452.5, 6.54, 367, 2.13, -4.595, depth_mm=9.4), ()),
    (Scanner("GE Discovery 600", 24, 512, 413.35, 6.54, 339, 2.3974, -4.549, depth_mm=8.4), ()),
    (
        Scanner("GE Discovery 690", 24, 576, 414.5, 6.54, 381, 2.1306, -5.021, 55, 89, 550, 0.12, (425, 650), 9.4),
        ("Discovery 710",),
    ),
    (_MI, ("Discovery MI 3 rings", "Discovery MI3")),
    *(
        (replace(_MI, name=f"GE Discovery MI {blocks} rings", rings=9 * blocks), (f"Discovery MI{blocks}",))
        for blocks in (4, 5, 6)
    ),
    (
        Scanner("GE Signa PET/MR", 45, 448, 320.3, 5.56, 357, 2.01565, -5.23, 351, 13.02, 390, 0.105, (425, 650), 8.5),
        ("PET/MR Signa", "Signa"),
    ),
    (Scanner("Siemens mMR", 64, 504, 335, 4.0625, 344, 2.08626, 0, 1, 0, 0, 0.145, (430, 610)), ("2008",)),
    (
        Scanner("Siemens mCT", 55, 672, 428, 4.054, 400, 2.005, 0, 13, 312, 555, 0.12, (435, 650)),
        ("2011", "1104", "1094"),
    ),
    (_VISION, ("1208", "Vision")),
    (replace(_VISION, name="Siemens Quadra", rings=323), ("Vision Quadra",)),
    (Scanner("ECAT 931", 8, 512, 517, 13.5, 192, 3.129), ()),
    (Scanner("ECAT 951", 16, 512, 517, 6.75, 192, 3.12932), ()),
    (Scanner("ECAT 953", 16, 384, 389.5, 6.75, 160, 3.12932, -15), ()),
    (Scanner("ECAT 921", 24, 384, 419.5, 6.75, 192, 3.375, -15), ("ECAT EXACT", "EXACT", "ECAT 925", "ECAT ART")),
    (Scanner("ECAT 961", 24, 784, 419, 6.25, 336, 1.65, -13), ("ECAT HR",)),
    (Scanner("ECAT 962", 32, 576, 419, 4.85, 288, 2.25), ("ECAT HR+",)),
    (Scanner("ECAT 966", 48, 576, 419, 4.85, 288, 2.25), ("ECAT EXACT 3D", "EXACT 3D", "ECAT HR++")),
    (Scanner("ECAT 1080", 41, 672, 419, 4, 336, 2), ("Biograph 16", "1080")),
    (Scanner("HRRT", 104, 576, 241.765, 2.4375, 288, 1.21875), ()),
    (Scanner("Philips Allegro", 29, 644, 442.05, 6.3, 295, 4.3, depth_mm=12), ()),
    (Scanner("Philips GeminiTF", 44, 644, 458.17, 4, 322, 4, depth_mm=8), ()),
    (Scanner("PRT-1", 16, 384, 380, 6.75, 128, 3.1088), ("RPT",)),
    (Scanner("RATPET", 8, 112, 64.5, 6.25, 56, 1.65), ()),
)

SCANNERS = tuple(scanner for scanner, _ in _CATALOGUE)


def _key(name: str) -> str:
    return re.sub(r"\b(ge|siemens|biograph|philips)\b|[^a-z0-9+]", "", name.lower().replace("_", " "))


_BY_NAME = {_key(name): scanner for scanner, others in _CATALOGUE for name in (scanner.name, *others)}


def known_scanner(name: str) -> Scanner | None:
    """The scanner of that name, whatever its case and punctuation, with or without its maker."""
    return _BY_NAME.get(_key(name))


def find_scanner(name: str) -> Scanner:
    if scanner := known_scanner(name):
        return scanner
    raise InputError(f"unknown scanner {name!r}: choose from {', '.join(scanner.name for scanner in SCANNERS)}")
