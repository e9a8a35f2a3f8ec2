"""What a user may ask of a reconstruction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from petac.errors import InputError
from petac.pet.mu_input import PER_CM
from petac.pet.reconstruct import Settings

MAX_SIZE = 1024


@dataclass(frozen=True)
class ReconOptions:
    """As `petac recon` takes them."""

    mu: Path | None = None
    """A map or a CT; with neither, the map is predicted."""
    mu_unit: str | None = None
    series: str | None = None
    kvp: float | None = None
    mar: str = "dli"
    model: str | None = None
    site: Path | None = None
    hardware: Path | None = None
    uncorrected: bool = False
    scatter: bool = True
    randoms: Path | None = None
    norm: Path | None = None
    scanner: str | None = None
    rebin: bool = False
    method: Literal["osem", "fbp"] = "osem"
    iterations: int = Settings.iterations
    subsets: int = Settings.subsets
    psf_mm: float = 0.0
    smooth_mm: float = 0.0
    pixel_mm: float | None = None
    size: int | None = None
    calibration: float | None = None
    duration_s: float | None = None
    isotope: str | None = None
    dicom: bool = False
    interfile: bool = False
    acf: bool = False

    def __post_init__(self) -> None:
        self.settings()
        if self.uncorrected and (self.mu or self.hardware or self.acf):
            raise InputError("--uncorrected uses no attenuation map, so it cannot go with --mu, --hardware or --acf")
        if self.uncorrected and self.calibration is not None:
            raise InputError("an uncorrected image cannot be in Bq/mL: leave out --calibration")
        if self.model and (self.mu or self.uncorrected):
            raise InputError("--model predicts the map, so it cannot go with --mu or --uncorrected")
        if not self.mu and (self.mu_unit or self.series or self.kvp):
            raise InputError("--mu-unit, --series and --kvp need --mu")
        if self.mu_unit and self.mu_unit.lower() not in (*PER_CM, "hu"):
            raise InputError(f"unknown unit {self.mu_unit!r}: choose from {', '.join(PER_CM)} and hu")
        if self.calibration is None and (self.duration_s is not None or self.isotope):
            raise InputError("--duration and --isotope need --calibration")
        if self.pixel_mm is not None and not 0.1 <= self.pixel_mm <= 50:
            raise InputError("--pixel must be from 0.1 to 50 mm")
        if self.size is not None and not 2 <= self.size <= MAX_SIZE:
            raise InputError(f"--size must be from 2 to {MAX_SIZE}")

    def settings(self) -> Settings:
        return Settings(self.method, self.iterations, self.subsets, self.psf_mm, self.smooth_mm, self.scatter)
