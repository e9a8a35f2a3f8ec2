"""Correct a CT for metal, from the user's files to a result folder."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from petac.allocator import releasing_memory
from petac.ct.attenuation import USUAL_KVP, check_kvp
from petac.ct.mar import Implant, correct_ct
from petac.ct.nmar import BRIGHT_HU
from petac.imaging.ct import CtScan, read_ct
from petac.imaging.dicom.derived import write_derived
from petac.imaging.files import name_of, read_volume, write_volume
from petac.imaging.hounsfield import ceiling_hu, restore_padding
from petac.imaging.volume import Volume
from petac.jobs.mar_outcome import MarOutcome
from petac.jobs.mar_report import mar_report
from petac.jobs.output import Progress
from petac.learning.store import ModelStore
from petac.report.page import write_report
from petac.tomo.threads import map_threads


@releasing_memory()
def run_mar(
    source: Path,
    folder: Path,
    progress: Progress | None = None,
    *,
    method: str = "dli",
    metal_mask: Path | None = None,
    series: str | None = None,
    kvp: float | None = None,
    material: str | None = None,
    store: ModelStore | None = None,
    mu_dicom: bool = False,
) -> MarOutcome:
    """Read the CT at `source`, correct it, and write every result into `folder`."""
    mask = read_volume(metal_mask) if metal_mask else None
    scan = read_ct(source, series)
    outcome = correct_scan(
        scan, method=method, metal_mask=mask, kvp=kvp, material=material, store=store, progress=progress
    )
    write_mar(outcome, folder, name_of(source), mu_dicom)
    return outcome


def correct_scan(
    scan: CtScan,
    *,
    method: str = "dli",
    metal_mask: Volume | None = None,
    kvp: float | None = None,
    material: str | None = None,
    store: ModelStore | None = None,
    progress: Progress | None = None,
) -> MarOutcome:
    """`metal_mask` may lie on any grid. `kvp` is used where the scan does not give its own."""
    if kvp is not None:
        check_kvp(kvp)
    used_kvp, notes = scan.kvp or kvp or USUAL_KVP, []
    if not (scan.kvp or kvp):
        notes.append(f"The file gives no tube voltage, so {USUAL_KVP:g} kVp was assumed. Give another with --kvp.")
    elif kvp and kvp != used_kvp:
        scan = replace(scan, notes=[*scan.notes, f"The header's {used_kvp:g} kVp was used, not the {kvp:g} given."])
    if scan.hu.values.max() < BRIGHT_HU and (ceiling := ceiling_hu(scan.hu.values)):
        clipped = f"The CT was clipped at {ceiling:g} HU, which hides any metal: use the scanner's own images."
        scan = replace(scan, notes=[*scan.notes, clipped])
    mask = scan.place_mask(metal_mask) if metal_mask else None
    result = correct_ct(
        scan.hu, method, metal_mask=mask, kvp=used_kvp, material=material, store=store, progress=progress
    )
    for k in result.corrected_slices:
        restore_padding(result.ct.values[:, :, k], scan.hu.values[:, :, k])
    result = replace(result, implants=[_placed(implant, scan) for implant in result.implants])
    return MarOutcome(scan, result, method, used_kvp, mask is not None, notes)


def write_mar(outcome: MarOutcome, folder: Path, name: str, mu_dicom: bool = False) -> None:
    result, stack = outcome.result, outcome.scan.stack
    steps = [
        lambda: write_volume(outcome.slices("mu"), folder / "mu.nii.gz"),
        lambda: write_volume(outcome.slices("ct"), folder / "ct.nii.gz"),
        lambda: write_volume(outcome.slices("metal"), folder / "metal.nii.gz"),
        lambda: write_report(mar_report(outcome, name), folder),
    ]
    if stack:
        derive = partial(write_derived, source=stack, method=outcome.method, model=result.model)
        steps.insert(0, lambda: derive(result.ct.values, folder=folder / "dicom", kind="ct"))
        if mu_dicom:
            steps.append(lambda: derive(result.mu_slices.values, folder=folder / "dicom-mu", kind="mu"))
    list(map_threads(lambda step: step(), steps))  # compression releases the interpreter's lock


def _placed(implant: Implant, scan: CtScan) -> Implant:
    """Among uneven slices, the affine gives only the mean step."""
    if not (scan.stack and scan.stack.is_uneven):
        return implant
    index, steps_mm = scan.hu.index_of(implant.centre_mm), scan.stack.steps_mm
    step_mm = np.interp(index[2], np.arange(len(steps_mm)) + 0.5, steps_mm)
    centre_mm = tuple(scan.position_mm(index).tolist())
    return replace(implant, centre_mm=centre_mm, volume_ml=float(implant.volume_ml * step_mm / steps_mm.mean()))
