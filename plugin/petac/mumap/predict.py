"""From a head's sinogram to its attenuation map."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import ndimage

from petac.errors import InputError
from petac.imaging.resample import resample, resample_labels
from petac.imaging.volume import Volume
from petac.learning.store import ModelStore
from petac.mumap.defects import open_defect
from petac.mumap.fields import positions_mm, sample
from petac.mumap.frame import GRID, PIXEL_MM, PLANE_MM, Frame, find_frame
from petac.mumap.inputs import equivalent_counts, network_inputs
from petac.mumap.loss import CLASS_MU_PER_CM
from petac.mumap.maps import HeadMaps, estimate_maps
from petac.mumap.networks import AIR, BONE, SOFT_TISSUE, MumapNetwork
from petac.mumap.screening import screen_maps, screen_scan, screen_tracer
from petac.mumap.task import MumapTask
from petac.pet.projector import attenuation_factors
from petac.pet.sinogram import Sinogram
from petac.tomo.fbp import fbp
from petac.tomo.geometry import Grid

_PIXEL_MM = 2.0
_LEAST_REACH_MM = 160.0
_LEAST_SECTION_MM2 = 5000.0  # a smaller one, as at the vertex, may rightly be labelled away
_BONE_CHANCE = 0.45  # overlap with the true bone is greatest a little under even odds


@dataclass(frozen=True)
class MumapResult:
    """All volumes share one grid: 2 mm pixels around the scanner's axis, on its rebinned planes."""

    mu: Volume
    """In 1/cm at 511 keV."""
    labels: Volume
    """0 air, 1 soft tissue, 2 bone."""
    uncertainty: Volume
    """The expected absolute error of mu, in 1/cm."""
    uncorrected: Volume
    score: float
    """The expected error over the head, in percent of its mean mu: higher is less sure."""
    equivalent_counts: float
    missing_bone_ml: float
    """The skull that time of flight showed to be missing."""
    warnings: list[str]
    notes: list[str]
    model: str


def predict_mumap(
    sinogram: Sinogram,
    *,
    model: str | None = None,
    store: ModelStore | None = None,
    hardware: Volume | None = None,
    labels: Volume | None = None,
) -> MumapResult:
    """Raises `InputError` for a scan that is not of a head, is too noisy, or is already corrected for attenuation.

    `hardware` is the mu of the head holder and the couch, which the map then includes. Where a clinician's `labels`
    differ from the model's, they win, and mu becomes that of their class.
    """
    frame = find_frame(sinogram)
    counts = equivalent_counts(frame)
    warnings, notes = screen_scan(frame, counts), list(sinogram.notes)
    loaded = (store or ModelStore()).load(MumapTask(), model)
    uncorrected = _reconstruct(frame)
    if hardware is None:
        notes.append("No hardware map was given: the map holds the patient alone, with no head holder or couch.")
    else:
        hardware = resample(hardware, uncorrected.values.shape, uncorrected.affine)
        frame = _without_hardware(frame, hardware)
    inputs = network_inputs(frame)
    maps = estimate_maps(cast(MumapNetwork, loaded.network), inputs)
    warnings += screen_maps(maps, inputs) + screen_tracer(sinogram.acquisition.radiopharmaceutical, maps, inputs)
    missing_ml = 0.0
    if frame.sinogram.layout.tof_bins > 1:
        maps, missing_ml, about_the_skull = open_defect(frame, maps)
        warnings += about_the_skull
    else:
        notes.append("Without time of flight, a missing piece of skull is mostly drawn as bone.")
    classes, mu, error = _on_grid(maps, frame, uncorrected)
    if labels is not None:
        given = checked_labels(labels, uncorrected)
        _check_complete(given, classes)
        classes, mu = given, np.where(given == classes, mu, np.array(CLASS_MU_PER_CM, np.float32)[given])
        notes.append("A submitted label was used: where it differs from the model's, mu is that of its class.")
    if hardware is not None:
        mu = np.where(classes == AIR, np.maximum(mu, hardware.values), mu)
    return MumapResult(
        mu=uncorrected.with_values(mu),
        labels=uncorrected.with_values(classes),
        uncertainty=uncorrected.with_values(error),
        uncorrected=uncorrected,
        score=maps.score,
        equivalent_counts=counts,
        missing_bone_ml=missing_ml,
        warnings=warnings,
        notes=notes,
        model=loaded.version,
    )


def uncorrected_image(sinogram: Sinogram) -> Volume:
    """The PET with no correction for attenuation or scatter, on the grid that `predict_mumap` uses."""
    return _reconstruct(find_frame(sinogram))


def _grid(frame: Frame) -> Grid:
    """Centred on the axis with a voxel on it, as STIR needs, and wide enough for the head wherever it lies."""
    reach_mm = abs(np.linalg.inv(frame.from_scanner)[:2, 3]).max() + max(GRID.shape) * PIXEL_MM / 2
    return Grid.square(2 * math.ceil(max(reach_mm, _LEAST_REACH_MM) / _PIXEL_MM) + 1, _PIXEL_MM)


def _reconstruct(frame: Frame) -> Volume:
    flat, grid = frame.sinogram.without_tof(), _grid(frame)
    values = flat.normalised()[:, :, 0]
    values = ndimage.gaussian_filter(values, (0, 1.7 / flat.layout.central_bin_mm, 2.0 / flat.layout.image_plane_mm))
    return Volume(np.maximum(fbp(values, grid, flat.layout.beam, "hann"), 0), flat.affine(grid))


def _without_hardware(frame: Frame, hardware: Volume) -> Frame:
    if not hardware.values.any():
        raise InputError("the hardware map is empty or lies outside the scan: check its position")
    sinogram = frame.sinogram
    survival = attenuation_factors(hardware.values, sinogram.layout, _grid(frame))
    return replace(frame, sinogram=replace(sinogram, sensitivity=sinogram.sensitivity * survival))


def _on_grid(maps: HeadMaps, frame: Frame, like: Volume) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels, mu and its error. Chances are interpolated, so that labels have smooth edges on any grid."""
    points = positions_mm(like.values.shape, np.linalg.inv(frame.to_patient) @ like.affine)
    reach_mm = np.array([*GRID.shape, frame.planes + 1]) * (PIXEL_MM, PIXEL_MM, PLANE_MM) / 2
    inside = np.all([abs(along) <= reach for along, reach in zip(points, reach_mm, strict=True)], axis=0)
    affine, points = np.linalg.inv(frame.to_patient) @ frame.affine, points[:, inside]
    fields = np.zeros((4, *inside.shape), np.float32)
    for field, values in zip(
        fields, (1 - maps.chances[AIR], maps.chances[BONE], maps.mu_per_cm, maps.error_per_cm), strict=True
    ):
        field[inside] = sample(Volume(values, affine), points)
    tissue, bone, mu, error = fields
    return np.select([bone > _BONE_CHANCE, tissue > 0.5], [BONE, SOFT_TISSUE], AIR).astype(np.uint8), mu, error


def checked_labels(labels: Volume, like: Volume) -> np.ndarray:
    if not np.isin(labels.values, (AIR, SOFT_TISSUE, BONE)).all():
        raise InputError("a tissue label may hold only 0 for air, 1 for soft tissue and 2 for bone")
    given = resample_labels(labels, like.values.shape, like.affine).values.astype(np.uint8)
    if not given.any():
        raise InputError("the tissue label is empty or lies outside the scan")
    return given


def _check_complete(given: np.ndarray, seen: np.ndarray) -> None:
    """What is left unpainted would become air, and take the head out of the map."""
    area, painted = (seen != AIR).sum((0, 1)), ((seen != AIR) & (given != AIR)).sum((0, 1))
    if lacking := np.count_nonzero((area * _PIXEL_MM**2 > _LEAST_SECTION_MM2) & (painted < 0.7 * area)):
        raise InputError(
            f"the tissue label leaves much of the head as air, in {lacking} planes: "
            "label both soft tissue and bone in every plane, starting from the model's label"
        )
