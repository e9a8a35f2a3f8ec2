"""What correcting a study's CT does to its PET, from DICOM alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petac.allocator import releasing_memory
from petac.ct.attenuation import WATER_MU_PER_CM, hu_to_mu
from petac.errors import InputError
from petac.imaging.ct import CtScan, read_ct_series
from petac.imaging.dicom import ct_header
from petac.imaging.dicom.derived import write_derived
from petac.imaging.dicom.pixels import read_stack
from petac.imaging.dicom.series import DicomSeries, find_series, pick_series
from petac.imaging.dicom.stack import Stack
from petac.imaging.files import name_of, read_volume, write_volume
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.jobs.impact_report import Impact, impact_report
from petac.jobs.mar import correct_scan
from petac.jobs.mar_outcome import MarOutcome
from petac.jobs.output import Progress
from petac.learning.store import ModelStore
from petac.pet import regions, suv
from petac.pet.alignment import body_in_pet, check_alignment, check_coverage
from petac.pet.impact import Change, estimate_change, working_grid
from petac.pet.original import original_of
from petac.report.page import write_report


@dataclass(frozen=True, eq=False)
class _Pet:
    stack: Stack
    factors: np.ndarray
    unit: str
    warnings: list[str]

    def volume(self, values: np.ndarray) -> Volume:
        return self.stack.regular(values * self.factors)


@releasing_memory()
def run_impact(
    study: Path,
    folder: Path,
    progress: Progress | None = None,
    *,
    series: str | None = None,
    pet_series: str | None = None,
    mask: Path | None = None,
    metal_mask: Path | None = None,
    tof_fwhm_ps: float | None = None,
    method: str = "dli",
    kvp: float | None = None,
    material: str | None = None,
    store: ModelStore | None = None,
) -> Impact:
    """`mask` gives volumes of interest in place of those around the implants."""
    if tof_fwhm_ps and not 100 <= tof_fwhm_ps <= 1500:
        raise InputError(f"a timing resolution of {tof_fwhm_ps:g} ps is outside 100 to 1500; give 0 for none")
    ct_series, pet_choice = _pick_pair(find_series(study), series, pet_series)
    scan, pet = read_ct_series(ct_series), _read_pet(pet_choice)
    original = original_of(pet.stack.frames[0], tof_fwhm_ps)
    before = pet.volume(pet.stack.volume.values)
    labels = regions.labelled(read_volume(mask), before) if mask else None
    metal = read_volume(metal_mask) if metal_mask else None
    mar = correct_scan(
        scan, method=method, metal_mask=metal, kvp=kvp, material=material, store=store, progress=progress
    )

    coarse = resample(before, *working_grid(before))
    mu_before, mu_after, shift_mm, warnings = _maps(mar, coarse)
    if ct_series.text("FrameOfReferenceUID") != pet_choice.text("FrameOfReferenceUID"):
        warnings.append("The PET and the CT name different frames of reference, though their outlines agree.")
    change = estimate_change(coarse, mu_before, mu_after, original, progress)
    corrected = pet.stack.volume.values + _added(change, pet) / pet.factors
    after = pet.volume(corrected)
    # In air, and where a wrong map left nothing, a ratio would be boundless.
    change_pct = before.with_values(100 * (after.values - before.values) / np.maximum(before.values, change.offset))

    if labels:
        named = {f"Label {label}": region for label, region in labels.items()}
    else:
        around = regions.around_implants(mar.metal, [implant.centre_mm for implant in mar.result.implants], before)
        named = {f"Implant {number}": region for number, region in enumerate(around, start=1)}
    warnings = [*pet.warnings, *warnings, *mar.warnings]
    impact = Impact(before, after, change_pct, pet.unit, named, mar, original, shift_mm, warnings)
    write_volume(impact.before, folder / "pet-before.nii.gz")
    write_volume(impact.after, folder / "pet.nii.gz")
    write_volume(impact.change_pct, folder / "change.nii.gz")
    write_derived(corrected, pet.stack, folder / "dicom", "pet", f"{mar.method}, estimate", mar.result.model)
    write_report(impact_report(impact, name_of(study)), folder)
    return impact


def _pick_pair(found: list[DicomSeries], ct_name: str | None, pet_name: str | None) -> tuple[DicomSeries, DicomSeries]:
    pet = pick_series(found, "PT", pet_name, suv.objection, "--pet-series")
    frame = pet.text("FrameOfReferenceUID")
    same_frame = [
        s for s in found if s.modality == "CT" and s.text("FrameOfReferenceUID") == frame and not s.is_localizer
    ]
    ct = pick_series(found if ct_name else same_frame or found, "CT", ct_name, ct_header.objection)
    if ct.text("PatientID") != pet.text("PatientID"):
        raise InputError(f"series {ct} and {pet} are of different patients")
    if pet.is_correction:
        raise InputError(f"series {pet} is itself a result of petac; use the original")
    if (name := ct_header.vendor_mar(pet)) and not ct_header.vendor_mar(ct):
        raise InputError(
            f"series {pet} was corrected with the scanner's {name}, which the CT {ct} did not have: "
            "give the CT that the PET was corrected with"
        )
    return ct, pet


def _read_pet(series: DicomSeries) -> _Pet:
    stack = read_stack(series)
    if stack.volume.affine[2, 2] ** 2 < 0.99 * stack.volume.spacing_mm[2] ** 2:
        raise InputError(f"series {series} is a reformat; the PET's own axial slices are needed")
    try:
        return _Pet(stack, suv.suv_factors(stack.frames), "SUV", [])
    except InputError as error:  # the change in percent is still right
        unit = series.text("Units") or "relative"
        return _Pet(stack, np.ones(1, np.float32), unit, [f"Values are in the PET's own units ({unit}); {error}."])


def _maps(mar: MarOutcome, pet: Volume) -> tuple[np.ndarray, np.ndarray, float, list[str]]:
    """The scanner's map and the corrected one on the PET's grid, how far they are out of line, and warnings."""
    grid, scan = (pet.values.shape, pet.affine), mar.scan
    gain = np.zeros(scan.hu.values.shape, np.float32, order="F")  # the slices that stay zero are never given memory
    for k in mar.result.corrected_slices:
        gain[:, :, k] = mar.result.mu_slices.values[:, :, k] - hu_to_mu(scan.hu.values[:, :, k], mar.kvp)
    after = resample(mar.slices("mu"), *grid).values
    before = np.maximum(after - resample(scan.output_slices(gain), *grid).values, 0)
    in_ct = resample(_field_of_view(scan), *grid).values > 0.9
    body = body_in_pet(pet, after)
    shift_mm, warnings = check_alignment(pet.with_values(body), after, in_ct)
    warnings += check_coverage(pet.values, after)
    missed = body & ~in_ct
    if np.count_nonzero(missed) > 0.01 * np.count_nonzero(body):
        share = np.count_nonzero(missed) / np.count_nonzero(body)
        warnings.append(f"{share:.0%} of the PET's body lies outside the CT's field, and was taken as soft tissue.")
    filling = np.where(missed, np.maximum(WATER_MU_PER_CM - after, 0), 0)
    return before + filling, after + filling, shift_mm, warnings


def _field_of_view(scan: CtScan) -> Volume:
    """The circle that a scanner reconstructs, in every slice."""
    ct = scan.output_slices(scan.hu.values)
    x, y = (np.linspace(-1, 1, length) for length in ct.values.shape[:2])
    return ct.with_values(np.broadcast_to((np.hypot(x[:, None], y) <= 1)[..., None], ct.values.shape))


def _added(change: Change, pet: _Pet) -> np.ndarray:
    """After less before on the PET's own slices, in `pet.unit`."""
    values = pet.stack.volume.values * pet.factors
    slices = (Volume(values[:, :, k : k + 1], pet.stack.plane_affine(k)) for k in range(values.shape[2]))
    return np.concatenate([change.added_to(one) for one in slices], axis=2)
