"""What a PET's header says of its reconstruction."""

import re

from petac.imaging.dicom.frames import Frame
from petac.pet.impact import Original
from petac.pet.scanner import find_scanner

_USUAL_TOF_PS = 500.0
# Siemens writes "PSF+TOF 2i21s", GE "VPFX" or "QCFX", and Philips "BLOB-OS-TF".
_TOF = re.compile(r"(?<!NO)(?<!NO[ _N-])(?<!NON[ _-])TOF|VPFX|QCFX|-TF\b")
_SCANNERS_BY_MODEL = {
    r"VISION|QUADRA": "Vision",
    r"MCT|HORIZON": "mCT",
    r"DISCOVERY (690|710|MI DR)": "Discovery 690",
    r"DISCOVERY MI": "Discovery MI",
    r"SIGNA": "Signa",
}


def original_of(frame: Frame, tof_fwhm_ps: float | None = None) -> Original:
    """`tof_fwhm_ps` overrides the header; 0 means no time of flight."""
    method, corrections = frame.text("ReconstructionMethod"), frame.text("CorrectedImage")
    steps = re.search(r"(\d+)i(\d+)s", method)
    window = frame.item("EnergyWindowRangeSequence")
    low, high = window.number("EnergyWindowLowerLimit"), window.number("EnergyWindowUpperLimit")
    return Original(
        _tof_fwhm_ps(frame) if tof_fwhm_ps is None else tof_fwhm_ps,
        int(steps[1]) * int(steps[2]) if steps else Original.updates,
        not corrections or "SCAT" in corrections,
        (low, high) if low and high and 200 < low < 511 < high else None,
    )


def _tof_fwhm_ps(frame: Frame) -> float:
    named = frame.text("ReconstructionMethod") or frame.text("SeriesDescription")
    if frame.text("TimeOfFlightInformationUsed") != "TRUE" and not _TOF.search(named.upper()):
        return 0.0
    model = frame.text("ManufacturerModelName").upper()
    known = (name for pattern, name in _SCANNERS_BY_MODEL.items() if re.search(pattern, model))
    return next((find_scanner(name).tof_fwhm_ps for name in known), _USUAL_TOF_PS)
