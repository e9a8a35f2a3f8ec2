"""What a header says about a scan, beside the sinogram's geometry."""

import re
from dataclasses import dataclass, field

import numpy as np

from petac.imaging.interfile import Header, patient_position, scanner_to_patient

_CORRECTIONS = {
    "attenuation": r"atten|attn|\bac\b",
    "scatter": r"scat",
    "randoms": r"\bran|delay",
    "normalisation": r"norm",
    "decay": r"decay|decy",
}
_SIEMENS_METHODS = {
    "attenuation": "method of attenuation correction",
    "scatter": "method of scatter correction",
    "randoms": "method of random correction",
    "decay": "decay correction",
}


@dataclass(frozen=True)
class Acquisition:
    position: str = "HFS"
    """DICOM's patient position."""
    bed_mm: tuple[float, float] = (0.0, 0.0)
    """Horizontal, falling as the bed goes in, and vertical, rising as the bed goes down."""
    frames: tuple[tuple[float, float], ...] = ()
    """Start and duration, in seconds, of the frames that were summed."""
    isotope: str | None = None
    half_life_s: float | None = None
    branching: float | None = None
    corrections: frozenset[str] = frozenset()
    """Those already applied: attenuation, scatter, randoms, normalisation, decay."""
    radiopharmaceutical: str | None = None
    position_assumed: bool = field(default=False, compare=False)

    @property
    def duration_s(self) -> float | None:
        return sum(duration for _, duration in self.frames) or None

    @property
    def to_patient(self) -> np.ndarray:
        """The affine from mm in the scanner's frame to LPS."""
        return scanner_to_patient(self.position, self.bed_mm)


def read_acquisition(header: Header) -> Acquisition:
    applied = " , ".join(header.words("applied corrections"))
    corrections = {name for name, pattern in _CORRECTIONS.items() if re.search(pattern, applied)}
    corrections |= {name for name, key in _SIEMENS_METHODS.items() if header.word(key) not in ("", "none", "no")}
    frames = tuple(
        (header.number(f"image relative start time (sec)[{frame}]", 0.0), duration)
        for frame in range(1, header.count("number of time frames") + 1)
        if (duration := header.number(f"image duration (sec)[{frame}]", 0.0)) > 0
    )
    isotope = header.text("radionuclide name") or header.text("isotope name")
    return Acquisition(
        position=patient_position(header) or "HFS",
        bed_mm=header.bed_mm,
        frames=frames if len(frames) == header.count("number of time frames") else (),
        isotope=isotope if isotope.lower() not in ("", "unknown") else None,
        half_life_s=header.positive("radionuclide halflife (sec)", "isotope gamma halflife (sec)"),
        branching=header.positive("radionuclide branching factor", "isotope branching factor"),
        corrections=frozenset(corrections),
        radiopharmaceutical=header.text("radiopharmaceutical") or None,
        position_assumed=patient_position(header) is None,
    )
