"""Where each bin of a sinogram lies in the scanner.

The frame is STIR's, from the scanner's centre: for a patient head first and supine, x is left, y is back and z is
towards the feet. A point lies at s = x cos(phi) + y sin(phi), and along that line at u = x sin(phi) - y cos(phi).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from petac.errors import InputError
from petac.pet.scanner import Scanner
from petac.tomo.geometry import ParallelBeam

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
_MM_PER_PS = 0.299792458 / 2


def chord_mm(radius_mm: float, offsets_mm: np.ndarray) -> np.ndarray:
    """From detector to detector in x and y; never so short that a line grazing the ring would run along the axis."""
    return 2 * np.sqrt(np.maximum(radius_mm**2 - offsets_mm**2, (radius_mm / 3) ** 2))


@dataclass(frozen=True)
class Segment:
    """Planes of one tilt, centred on the scanner: a ring apart for one ring difference, and half that for several."""

    min_difference: int
    max_difference: int
    planes: int

    @classmethod
    def whole(cls, min_difference: int, max_difference: int, rings: int) -> "Segment":
        """With every plane that those ring differences reach."""
        least = max(min_difference, -max_difference, 0)
        planes = rings - least if min_difference == max_difference else 2 * (rings - least) - 1
        return cls(min_difference, max_difference, planes)

    @property
    def mean_difference(self) -> float:
        return (self.min_difference + self.max_difference) / 2

    @property
    def step(self) -> int:
        """From plane to plane, in half rings."""
        return 2 if self.min_difference == self.max_difference else 1

    @property
    def half_rings(self) -> np.ndarray:
        """Each plane's distance from the scanner's centre."""
        return (np.arange(self.planes) - (self.planes - 1) / 2) * self.step


@dataclass(frozen=True)
class Layout:
    """The axes of an array `[view, bin, tof, plane]`, whose planes are those of all segments, end to end."""

    scanner: Scanner
    views: int
    bins: int
    segments: tuple[Segment, ...]
    arc_bin_mm: float | None = None
    """The width of arc-corrected bins; None for the uneven bins that the detectors give."""
    tof_bins: int = 1
    tof_bin_ps: float = 0.0

    def __post_init__(self) -> None:
        scanner = self.scanner
        if min(self.views, self.bins, self.tof_bins, len(self.segments), scanner.rings, scanner.detectors) < 1:
            raise InputError("the sinogram's views, bins, segments, rings and detectors must each be at least 1")
        if not (scanner.radius_mm > 0 and scanner.ring_spacing_mm > 0):
            raise InputError("the scanner's diameter and distance between rings must be above 0")
        reach = self.bins // 2 * (self.arc_bin_mm / scanner.radius_mm if self.arc_bin_mm else 2 / scanner.detectors)
        if not 0 <= reach < (1.001 if self.arc_bin_mm else 1):  # SimPET's bins span the whole ring
            raise InputError(f"{self.bins} bins do not fit inside the scanner's ring")
        if self.tof_bins > 1 and not (self.tof_bin_ps > 0 and scanner.tof_fwhm_ps > 0):
            raise InputError("a time-of-flight sinogram needs its bin width and timing resolution")
        if not any(segment.mean_difference == 0 for segment in self.segments):
            raise InputError("the sinogram has no direct segment (mean ring difference 0)")
        for segment in self.segments:
            low, high = segment.min_difference, segment.max_difference
            whole = Segment.whole(low, high, scanner.rings).planes
            if low > high or not 0 < segment.planes <= whole or (whole - segment.planes) % 2:
                raise InputError(
                    f"{segment.planes} planes do not match ring differences {low} to {high} of {scanner.rings} rings"
                )

    @classmethod
    def of(
        cls,
        scanner: Scanner,
        span: int = 1,
        max_ring_difference: int | None = None,
        views: int | None = None,
        bins: int | None = None,
        arc_bin_mm: float | None = None,
        tof_mash: int = 0,
    ) -> "Layout":
        """The scanner's own sampling, but for what is given. `tof_mash` 0 means no time of flight."""
        last = scanner.rings - 1 if max_ring_difference is None else max_ring_difference
        direct = min(span // 2, last)
        ranges = [(low, min(low + span - 1, last)) for low in range(direct + 1, last + 1, span)]
        ranges = [*((-high, -low) for low, high in reversed(ranges)), (-direct, direct), *ranges]
        segments = tuple(Segment.whole(low, high, scanner.rings) for low, high in ranges)
        tof_bins = max(scanner.tof_bins // tof_mash, 1) if tof_mash else 1
        tof_bin_ps = scanner.tof_bin_ps * tof_mash if tof_bins > 1 else 0.0
        views, bins = views or scanner.detectors // 2, bins or scanner.bins
        return cls(scanner, views, bins, segments, arc_bin_mm, tof_bins, tof_bin_ps)

    @property
    def planes(self) -> int:
        return sum(segment.planes for segment in self.segments)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.views, self.bins, self.tof_bins, self.planes

    @property
    def angles_rad(self) -> np.ndarray:
        """A view that merges several of the scanner's lies at their mean angle."""
        mash, rest = divmod(self.scanner.detectors, 2 * self.views)
        mash = 1 if rest else mash
        first = math.radians(self.scanner.view_offset_deg) + (mash - 1) * math.pi / self.scanner.detectors
        return first + np.arange(self.views) * math.pi / self.views

    @property
    def offsets_mm(self) -> np.ndarray:
        steps = np.arange(self.bins) - self.bins // 2
        if self.arc_bin_mm:
            return steps * self.arc_bin_mm
        return self.scanner.radius_mm * np.sin(steps * math.pi / self.scanner.detectors)

    @property
    def central_bin_mm(self) -> float:
        return self.arc_bin_mm or self.scanner.radius_mm * math.sin(math.pi / self.scanner.detectors)

    @cached_property
    def beam(self) -> ParallelBeam:
        return ParallelBeam(tuple(self.angles_rad.tolist()), tuple(self.offsets_mm.tolist()))

    @property
    def segment_planes(self) -> dict[Segment, slice]:
        """Where each segment lies on the plane axis."""
        ends = np.cumsum([segment.planes for segment in self.segments]).tolist()
        return {segment: slice(end - segment.planes, end) for segment, end in zip(self.segments, ends, strict=True)}

    @property
    def plane_z_mm(self) -> np.ndarray:
        """Where each plane crosses the middle of its lines."""
        return np.concatenate([segment.half_rings for segment in self.segments]) * self.scanner.ring_spacing_mm / 2

    @property
    def ring_pairs(self) -> np.ndarray:
        """How many pairs of rings feed each plane."""
        pairs = []
        for segment in self.segments:
            reach = self.scanner.rings - 1 - abs(segment.half_rings)[:, None]
            differences = np.arange(1 - self.scanner.rings, self.scanner.rings)
            chosen = abs(differences[(segment.min_difference <= differences) & (differences <= segment.max_difference)])
            pairs.append(((chosen <= reach) & ((reach - chosen) % 2 == 0)).sum(axis=1))
        return np.concatenate(pairs).astype(np.float32)

    @property
    def is_rebinned(self) -> bool:
        return len(self.segments) == 1

    def rebinned(self) -> "Layout":
        """What single-slice rebinning makes of this layout."""
        if self.is_rebinned:
            return self
        last = max(max(-segment.min_difference, segment.max_difference) for segment in self.segments)
        return replace(self, segments=(Segment.whole(-last, last, self.scanner.rings),))

    def without_tof(self) -> "Layout":
        return replace(self, tof_bins=1, tof_bin_ps=0.0)

    @property
    def image_planes(self) -> int:
        """Images have the rebinned planes."""
        return self.segments[0].planes if self.is_rebinned else 2 * self.scanner.rings - 1

    @property
    def image_plane_mm(self) -> float:
        return self.scanner.ring_spacing_mm / 2 * (self.segments[0].step if self.is_rebinned else 1)

    @property
    def tof_bin_mm(self) -> float:
        return self.tof_bin_ps * _MM_PER_PS

    @property
    def tof_sigma_mm(self) -> float:
        return self.scanner.tof_fwhm_ps * _MM_PER_PS / FWHM_PER_SIGMA

    @property
    def tof_centres_mm(self) -> np.ndarray:
        """Each time-of-flight bin's u."""
        return (np.arange(self.tof_bins) - (self.tof_bins - 1) / 2) * self.tof_bin_mm
