"""Where a reconstruction's attenuation map comes from: a file, a CT, or the sinogram itself."""

from dataclasses import dataclass, field
from pathlib import Path

from pydicom.dataset import Dataset

from petac.ct.attenuation import USUAL_KVP, hu_to_mu
from petac.errors import InputError
from petac.imaging.ct import CtScan, read_ct, read_ct_series
from petac.imaging.dicom import ct_header
from petac.imaging.dicom.pixels import read_stack
from petac.imaging.dicom.series import DicomSeries, find_series, pick_series
from petac.imaging.files import is_volume_file
from petac.imaging.volume import Volume
from petac.jobs.recon_options import ReconOptions
from petac.learning.store import ModelStore
from petac.pet.acquisition import Acquisition
from petac.pet.mu_input import read_mu, to_per_cm
from petac.pet.rebin import rebin
from petac.pet.sinogram import Sinogram


@dataclass(frozen=True, eq=False)
class SourcedMap:
    mu: Volume
    source: str
    model: str = ""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    study: Dataset | None = None
    """The header of the DICOM series that it came from."""


def find_map(sinogram: Sinogram, options: ReconOptions, hardware: Volume | None) -> SourcedMap:
    path, unit = options.mu, options.mu_unit and options.mu_unit.lower()
    if path is None:
        from petac.mumap.predict import predict_mumap

        result = predict_mumap(rebin(sinogram), model=options.model, store=ModelStore(options.site), hardware=hardware)
        notes = [note for note in result.notes if note not in sinogram.notes]
        return SourcedMap(result.mu, "predicted from the sinogram", result.model, result.warnings, notes)
    if not path.exists():
        raise InputError(f"the attenuation map {path} does not exist")
    if unit == "hu" and is_volume_file(path):
        return _from_ct(read_ct(path), path, options)
    if is_volume_file(path) or path.suffix.lower() == ".hv":
        return SourcedMap(read_mu(path, sinogram.acquisition, unit), path.name)

    series = _pick_map(find_series(path), options.series, declared=unit not in (None, "hu"))
    _check_position(series.text("PatientPosition"), sinogram.acquisition)
    if series.modality == "CT":
        return _from_ct(read_ct_series(series), path, options)
    stack = read_stack(series)
    return SourcedMap(to_per_cm(stack.regular(stack.volume.values), path.name, unit), path.name, study=series.header)


def _pick_map(found: list[DicomSeries], wanted: str | None, declared: bool) -> DicomSeries:
    """A finished map goes before a CT. A PET/MR stores its map as an MR image, which only a declared unit reveals."""
    named = [series for series in found if wanted is None or series.is_named(wanted)]
    if maps := [s for s in named if s.modality == "PT" and s.text("Units") == "1CM"]:
        return pick_series(maps, "PT")
    modalities = {series.modality for series in named}
    if "MR" in modalities and declared:
        return pick_series(named, "MR")
    if "MR" in modalities and "CT" not in modalities:
        raise InputError("--mu names MR images: if one is an attenuation map, give its unit, such as --mu-unit 1e-4/cm")
    return pick_series(found, "CT", wanted, ct_header.objection)


def _check_position(position: str, acquisition: Acquisition) -> None:
    """A body is too symmetric for a mirrored PET to miss its map."""
    if acquisition.position_assumed and position not in ("", acquisition.position):
        raise InputError(
            f"the patient lay {position} in the series that --mu names, and nothing says how in the sinogram: "
            "add 'patient orientation' and 'patient rotation' to its header"
        )


def _from_ct(scan: CtScan, path: Path, options: ReconOptions) -> SourcedMap:
    from petac.jobs.mar import correct_scan

    study = scan.dicom.header if scan.dicom else None
    if options.mar == "none":
        kvp = scan.kvp or options.kvp or USUAL_KVP
        notes = [f"The CT is taken as {kvp:g} kVp, and is not corrected for metal."]
        return SourcedMap(
            scan.to_output(hu_to_mu(scan.hu.values, kvp)), f"the CT {path.name}", "", scan.notes, notes, study
        )
    outcome = correct_scan(scan, method=options.mar, kvp=options.kvp, store=ModelStore(options.site))
    slices = len(outcome.result.corrected_slices)
    notes = [
        *outcome.notes,
        f"{slices} slices of the CT were corrected for metal." if slices else "The CT holds no metal.",
    ]
    return SourcedMap(outcome.mu, f"the CT {path.name}", outcome.result.model, outcome.warnings, notes, study)
