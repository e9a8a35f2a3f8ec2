"""What a metal artefact reduction did, for its report."""

import numpy as np
from scipy import ndimage

from petac.jobs.mar_outcome import MarOutcome
from petac.report.page import Figure, Report, Table
from petac.report.pictures import Layer, Planes, Profile, planes, profile

METHOD_NAMES = {"dli": "DLI-MAR", "dlp": "DLP-MAR", "nmar": "NMAR", "li": "Linear interpolation"}
_WINDOW_HU = (-350, 450)
_CLOSE_UP_MM = 220


def mar_report(outcome: MarOutcome, name: str) -> Report:
    result = outcome.result
    notes = [*outcome.notes, "The mu-map is in 1/cm at 511 keV. Positions are in the patient's DICOM coordinates."]
    if not result.corrected_slices:
        notes.insert(0, "No metal was found, so the CT is unchanged.")
    return Report(
        "Metal artefact reduction",
        name,
        result.model,
        outcome.warnings,
        notes,
        figures={
            "Method": METHOD_NAMES[outcome.method],
            "Metal mask": "given" if outcome.mask_given else "automatic",
            "Tube voltage, kVp": outcome.kvp,
            "Slices": result.ct.values.shape[2],
            "Slices corrected": len(result.corrected_slices),
            "Metal, mL": float(sum(implant.volume_ml for implant in result.implants)),
        },
        tables=[Table("Implants", implant_rows(outcome))],
        pictures=mar_pictures(outcome),
    )


def implant_rows(outcome: MarOutcome) -> list[dict[str, Figure]]:
    return [
        {
            "Implant": str(number),
            "Material": implant.material,
            "Material was": "estimated" if implant.estimated else "given",
            "Mu, 1/cm": implant.mu_per_cm,
            "Volume, mL": implant.volume_ml,
            **{f"{axis}, mm": round(mm) for axis, mm in zip(("Left", "Back", "Head"), implant.centre_mm, strict=True)},
        }
        for number, implant in enumerate(outcome.result.implants, start=1)
    ]


def mar_pictures(outcome: MarOutcome) -> list[Planes | Profile]:
    """The CT before and after, a profile, and the mu-map, all through the slice with the most metal."""
    before, after, metal = outcome.slices("uncorrected"), outcome.slices("ct"), outcome.slices("metal")
    centre_mm = metal_point_mm(outcome)
    mu = Layer("Mu-map", outcome.slices("mu"), (0, 0.2), "1/cm")
    if centre_mm is None:
        return [planes("The CT and its mu-map", [Layer("CT", before, _WINDOW_HU, "HU"), mu])]
    layers = [
        Layer("Before", before, _WINDOW_HU, "HU"),
        Layer("After, with the metal outlined", after, _WINDOW_HU, "HU", outline=metal),
        Layer("After minus before", after, (-400, 400), "HU", "difference", minus=before),
    ]
    wide = [Layer("Before", before, (-1050, 3200), "HU"), Layer("After", after, (-1050, 3200), "HU")]
    return [
        planes("Around the metal", layers, centre_mm, _CLOSE_UP_MM),
        profile("Profile", wide, centre_mm, _CLOSE_UP_MM),
        planes("The whole field", [*layers[:2], mu], centre_mm),
    ]


def metal_point_mm(outcome: MarOutcome) -> np.ndarray | None:
    """A point in the thick of the metal. An implant's centre may lie in the tissue between its parts."""
    metal = outcome.result.metal
    counts = {k: np.count_nonzero(metal.values[:, :, k]) for k in outcome.result.corrected_slices}
    if not any(counts.values()):
        return None
    k = max(counts, key=counts.__getitem__)
    depth = ndimage.distance_transform_edt(metal.values[:, :, k])
    return outcome.scan.position_mm(np.array([*np.unravel_index(depth.argmax(), depth.shape), k]))
