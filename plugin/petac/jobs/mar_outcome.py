"""A corrected CT together with the scan that it came from."""

from dataclasses import dataclass
from functools import cached_property

from petac.ct.mar import MarResult
from petac.imaging.ct import CtScan
from petac.imaging.hounsfield import AIR_HU
from petac.imaging.volume import Volume


@dataclass(frozen=True, eq=False)
class MarOutcome:
    """`result` lies on the slices as acquired; `ct`, `metal` and `mu` are the same on the input's own grid."""

    scan: CtScan
    result: MarResult
    method: str
    kvp: float
    mask_given: bool
    notes: list[str]

    @property
    def warnings(self) -> list[str]:
        return [*self.scan.notes, *self.result.warnings]

    @cached_property
    def ct(self) -> Volume:
        return self.scan.to_output(self.result.ct.values, AIR_HU)

    @cached_property
    def metal(self) -> Volume:
        return self.scan.to_output(self.result.metal.values, labels=True)

    @cached_property
    def mu(self) -> Volume:
        return self.scan.to_output(self.result.mu.values)

    @cached_property
    def mu_slices(self) -> Volume:
        """`mu` for files and pictures, which need not hold it whole."""
        return self.scan.to_output(self.result.mu_slices.values)
