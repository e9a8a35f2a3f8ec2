"""Which scans get no map, and which get one with a warning. A network paints a head over anything it is given."""

import re
from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from petac.errors import InputError
from petac.mumap.frame import BEAM, GRID, PIXEL_MM, PLANE_MM, SURVEY_PIXEL_MM, Frame
from petac.mumap.maps import HeadMaps
from petac.tomo.projector import project

LEAST_COUNTS, FEW_COUNTS = 1e6, 5e6
_SHORTEST_MM = 75.0
_HEAD_AREA_CM2 = (35.0, 420.0)
_HEAD_LENGTH_MM = 260.0
_DOUBTFUL_SCORE = 11.0
_MOST_STRAY_ML = 30.0
_USE_A_CT = "use a CT for its attenuation"
_FLUORIDE = re.compile(r"fluorid|(?:(?<![a-z])|(?<=\df))na[\W\d]*f(?![a-z])", re.IGNORECASE)
_COLD_BRAIN = 0.12  # simulated fluoride scans gave up to 0.07, and amino-acid scans, the next coldest, from 0.22
_RIM_MM, _DEEP_MM = 20.0, 30.0
_LEAST_DEEP_MM2, _TOP_PLANES = 2000.0, 14


def screen_scan(frame: Frame, equivalent_counts: float) -> list[str]:
    """Before any network runs. Gives warnings, or raises."""
    sinogram = frame.sinogram
    if "attenuation" in sinogram.acquisition.corrections:
        raise InputError("the header says that the sinogram is already corrected for attenuation: give the raw one")
    if equivalent_counts < LEAST_COUNTS:
        raise InputError(
            f"the sinogram is too noisy: it is worth {equivalent_counts / 1e6:.2g} million counts, "
            f"and a mu-map needs {LEAST_COUNTS / 1e6:g} million"
        )
    if (length_mm := frame.planes * PLANE_MM) < _SHORTEST_MM:
        raise InputError(f"the scan is {length_mm:.0f} mm long, and a mu-map needs {_SHORTEST_MM:g} mm of the head")
    totals = sinogram.counts.sum((0, 1, 2), dtype=np.float64)
    if (covered := totals @ frame.plane_shares().sum(1) / totals.sum()) < 0.8:
        raise InputError(f"the subject is not a head alone: it is more than {length_mm:.0f} mm long; {_USE_A_CT}")
    width_mm, depth_mm = np.ptp(frame.survey_mm[:, frame.outline], axis=1)
    area_cm2 = frame.outline.sum() * SURVEY_PIXEL_MM**2 / 100
    if not _HEAD_AREA_CM2[0] < area_cm2 < _HEAD_AREA_CM2[1] or max(width_mm, depth_mm) > _HEAD_LENGTH_MM:
        raise InputError(f"the subject is not a head: it is {width_mm:.0f} by {depth_mm:.0f} mm across; {_USE_A_CT}")
    warnings, millions = [], equivalent_counts / 1e6
    if equivalent_counts < FEW_COUNTS:
        warnings.append(f"The sinogram is noisy, worth {millions:.1f} million counts: the map is less exact.")
    if covered < 0.98:
        warnings.append(
            f"The map covers only the {length_mm:.0f} mm around the head, and is empty beyond: "
            f"the planes with the other {100 * (1 - covered):.0f} % of the counts are not corrected."
        )
    return warnings


def screen_maps(maps: HeadMaps, inputs: Mapping[str, np.ndarray]) -> list[str]:
    """With the network's answer. Gives warnings, or raises."""
    if maps.foreign > 0.7 or maps.tissue.mean() < 0.02:
        raise InputError(f"the subject is not a head, by the look of its uncorrected image; {_USE_A_CT}")
    areas = maps.tissue.sum((0, 1))
    areas = areas[areas > 0.2 * areas.max()]
    if np.mean(abs(areas / np.median(areas) - 1) < 0.03) > 0.8:
        raise InputError(f"the subject is not a head: its width is the same all along, like a cylinder's; {_USE_A_CT}")
    if attenuation_seen(inputs["sinogram"].astype(np.float32), maps.mu_per_cm) < 0.35:
        raise InputError("the sinogram shows no attenuation, so it is already corrected for it: give the raw one")
    warnings = []
    if maps.foreign > 0.2:
        warnings.append("The scan is unlike the heads that the model learnt from: check the map before you use it.")
    if maps.stray_ml > _MOST_STRAY_ML:
        warnings.append(
            f"The map leaves out {maps.stray_ml:.0f} mL beside the head that may be tissue, such as a hand."
        )
    if maps.score > _DOUBTFUL_SCORE:
        warnings.append(f"The model is unsure: it expects to be {maps.score:.0f} % off in the average voxel.")
    if (maps.tissue[[0, -1]].sum() + maps.tissue[:, -1].sum()) * PIXEL_MM * PLANE_MM > 1500:
        width_mm, depth_mm = np.multiply(GRID.shape, PIXEL_MM)
        warnings.append(
            f"The patient reaches past the {width_mm:.0f} by {depth_mm:.0f} mm that the map covers, as shoulders do: "
            "those planes are undercorrected."
        )
    return warnings


def screen_tracer(radiopharmaceutical: str | None, maps: HeadMaps, inputs: Mapping[str, np.ndarray]) -> list[str]:
    """Warns of a tracer that binds in bone. The networks are sure of their wrong skull, so nothing else would."""
    wrong = "the skull in the map is likely wrong: use a CT, or a model that has learnt that tracer at your site."
    if _FLUORIDE.search(radiopharmaceutical or ""):
        return [f"The header names fluoride as the tracer. It binds in bone, so {wrong}"]
    if brain_against_rim(inputs["images"][1].astype(np.float32) ** 2, maps.tissue) < _COLD_BRAIN:
        return [
            "The brain holds far less tracer than the skull and scalp. "
            f"If the tracer binds in bone, as sodium fluoride does, {wrong}"
        ]
    return []


def brain_against_rim(uncorrected: np.ndarray, tissue: np.ndarray) -> float:
    """The uptake deep in the top of the head, over that near its skin. It needs only the outline to be right."""
    solids = (ndimage.binary_fill_holes(plane) for plane in np.moveaxis(tissue, 2, 0))
    depth_mm = np.stack([ndimage.distance_transform_edt(solid, PIXEL_MM) for solid in solids], -1)
    planes = np.flatnonzero((depth_mm > _DEEP_MM).sum((0, 1)) * PIXEL_MM**2 > _LEAST_DEEP_MM2)[-_TOP_PLANES:]
    if not planes.size:
        return np.inf
    uptake, depth_mm = uncorrected[..., planes], depth_mm[..., planes]
    rim = np.percentile(uptake[(depth_mm > 0) & (depth_mm <= _RIM_MM)], 75)
    return float(np.median(uptake[depth_mm > _DEEP_MM]) / max(rim, 1e-6))


def attenuation_seen(sinogram: np.ndarray, mu_per_cm: np.ndarray) -> float:
    """About 1 if the counts are attenuated as the map says, and 0 if not at all.

    Without attenuation every view of a plane holds the same total. With it, views along the head's length hold less.
    """
    corrected = sinogram * np.exp(project(mu_per_cm, GRID, BEAM) / 10)
    totals = ndimage.uniform_filter(
        np.stack([sinogram.sum(1), corrected.sum(1)]), (1, 7, 5), mode=("wrap", "wrap", "reflect")
    )
    weights = np.maximum(totals[0].mean(0), 0) ** 2
    measured, levelled = totals / np.maximum(totals.mean(1, keepdims=True), 1e-6) - 1
    expected = measured - levelled
    # Where the map is too round to tell, the answer leans to 1.
    doubt = 0.005**2 * weights.sum()
    return float(((measured * expected).mean(0) @ weights + doubt) / ((expected**2).mean(0) @ weights + doubt))
