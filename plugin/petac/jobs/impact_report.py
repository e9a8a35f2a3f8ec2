"""A PET before and after its CT was corrected, and the report on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from petac.imaging.volume import Volume
from petac.jobs.mar_outcome import MarOutcome
from petac.jobs.mar_report import METHOD_NAMES, implant_rows, mar_pictures, metal_point_mm
from petac.pet.impact import Original
from petac.pet.regions import MARGIN_MM, Region
from petac.report.page import Figure, Report, Table
from petac.report.pictures import Layer, planes, profile

_ESTIMATE = (
    "This is an estimate from the images alone, not a reconstruction of the raw data. It assumes that the PET was "
    "corrected for attenuation with this CT as it stands. A region's maximum is much less certain than its mean."
)


@dataclass(frozen=True, eq=False)
class Impact:
    before: Volume
    after: Volume
    change_pct: Volume
    unit: str
    regions: dict[str, Region]
    mar: MarOutcome
    original: Original
    shift_mm: float
    warnings: list[str]


def impact_report(impact: Impact, name: str) -> Report:
    mar, unit = impact.mar, impact.unit
    rows = [_row(label, region, impact) for label, region in impact.regions.items() if len(region[0])]
    notes = [f"{label} holds no voxel of the PET." for label, region in impact.regions.items() if not len(region[0])]
    if not (changed := bool(mar.result.corrected_slices)):
        notes.append("No metal was found, so the PET is unchanged.")
    notes += [f"An implant's region is all that lies within {MARGIN_MM:g} mm of its metal. SUV is by body weight."]

    centre_mm = _focus_mm(impact)
    plane = impact.before.values[:, :, round(impact.before.index_of(centre_mm)[2])]
    window = (0.0, 1.5 * float(np.percentile(plane[plane >= plane.mean()], 98)))
    layers = [
        Layer("PET before", impact.before, window, unit, "pet"),
        Layer("PET after", impact.after, window, unit, "pet"),
        Layer("Change", impact.change_pct, (-30, 30), "%", "difference"),
    ]
    return Report(
        "Estimated effect on PET",
        name,
        mar.result.model,
        [_ESTIMATE, *impact.warnings],
        notes + mar.notes,
        figures={
            "Method": METHOD_NAMES[mar.method],
            "CT slices corrected": len(mar.result.corrected_slices),
            "Time of flight, ps": impact.original.tof_fwhm_ps or None,
            "Scatter": "estimated again" if impact.original.scatter else "not corrected",
            "PET to CT shift, mm": round(impact.shift_mm),
            "Largest change of a region's mean, %": max(
                (row["Mean change, %"] or 0 for row in rows), key=abs, default=None if changed else 0.0
            ),
        },
        tables=[Table("Regions", rows), Table("Implants", implant_rows(mar))],
        pictures=[
            planes("PET", layers, centre_mm, 450),
            profile("Profile", layers[:2], centre_mm, 450),
            mar_pictures(mar)[0],
        ],
    )


def _row(label: str, region: Region, impact: Impact) -> dict[str, Any]:
    row: dict[str, Figure] = {"Region": label, "Volume, mL": len(region[0]) * impact.before.voxel_ml}
    for name, statistic in (("mean", np.mean), ("max", np.max)):
        before, after = (float(statistic(pet.values[region])) for pet in (impact.before, impact.after))
        row[f"{impact.unit} {name} before"], row[f"{impact.unit} {name} after"] = before, after
        row[f"{name.capitalize()} change, %"] = round(100 * (after / before - 1), 2) if before > 0 else None
    return row


def _focus_mm(impact: Impact) -> np.ndarray:
    """The thick of the metal; if the PET does not reach it, the PET's own middle."""
    point_mm = metal_point_mm(impact.mar)
    if point_mm is not None and 0 <= round(impact.before.index_of(point_mm)[2]) < impact.before.values.shape[2]:
        return point_mm
    return impact.before.centre_mm
