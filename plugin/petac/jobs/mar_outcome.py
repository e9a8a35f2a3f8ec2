"""A corrected CT together with the scan that it came from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from petac.ct.mar import MarResult
from petac.imaging.ct import CtScan
from petac.imaging.hounsfield import AIR_HU
from petac.imaging.slicewise import whole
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
        return whole(self.slices("ct"))

    @cached_property
    def metal(self) -> Volume:
        return whole(self.slices("metal"))

    @cached_property
    def mu(self) -> Volume:
        return whole(self.slices("mu"))

    def slices(self, name: Literal["uncorrected", "ct", "metal", "mu"]) -> Volume:
        """For files and pictures, which need not hold it whole."""
        result = self.result
        volume = {"uncorrected": self.scan.hu, "ct": result.ct, "metal": result.metal, "mu": result.mu_slices}[name]
        fill = AIR_HU if name in ("uncorrected", "ct") else 0
        return self.scan.output_slices(volume.values, fill, labels=name == "metal")
