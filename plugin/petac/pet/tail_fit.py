"""Scale simulated scatter to the counts on lines that miss the patient, where nothing else is left."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac.pet.rebin import image_planes_of
from petac.pet.scatter import Scatter
from petac.pet.sinogram import Sinogram

MAX_SCALE = 3.0
"""Multiple scatter, and activity outside the scanner, add much less than this to single scatter."""
_LEAST_SURVIVAL = 1 / 1.1  # lets a thin couch pass
_MARGIN_MM = 12.0
_SMOOTHING_MM = 10.0
_LEAST_SHARE = 0.01
_LEAST_FLOOR = 0.1  # of the tails; less may be multiple scatter, which is flatter than single
_LEAST_SLOPE = 0.1  # the spread of scatter over the tails, against its mean, that tells it from a floor


@dataclass(frozen=True, eq=False)
class TailFit:
    scale: np.ndarray
    """For each plane."""
    warnings: list[str]


def tails(sinogram: Sinogram, survival: np.ndarray) -> np.ndarray:
    """The lines that stay a margin away from the outline in the map."""
    layout = sinogram.layout
    across, along = (2 * round(_MARGIN_MM / mm) + 1 for mm in (layout.central_bin_mm, 2 * layout.image_plane_mm))
    return ndimage.minimum_filter(survival > _LEAST_SURVIVAL, (1, max(across, 3), 1, along))


def fit_tails(sinogram: Sinogram, scatter: np.ndarray, in_tails: np.ndarray) -> TailFit:
    """For a rebinned sinogram without time of flight. Activity outside the scanner makes the scale drift along z."""
    net = sinogram.counts if sinogram.randoms is None else sinogram.counts - sinogram.randoms
    simulated = scatter * sinogram.sensitivity
    measured_tails, simulated_tails, simulated_all = (
        ndimage.gaussian_filter1d(
            values.sum(axis=(0, 1, 2), dtype=np.float64), _SMOOTHING_MM / sinogram.layout.image_plane_mm
        )
        for values in (net * (in_tails & (sinogram.sensitivity > 0)), simulated * in_tails, simulated)
    )
    usable = simulated_tails > _LEAST_SHARE * simulated_all
    if not usable.any():
        warning = "No line misses the attenuation map, so there are no tails to fit: scatter is as simulated."
        return TailFit(np.ones(len(usable), np.float32), [warning])
    planes = np.arange(len(usable))
    scale = np.interp(planes, planes[usable], measured_tails[usable] / simulated_tails[usable])
    warnings = []
    if not usable.all():
        warnings.append(f"{np.sum(~usable)} planes have no tails to fit scatter to, and take their neighbours' scale.")
    if scale.max() > MAX_SCALE:
        warnings.append(
            f"The scatter scale, up to {scale.max():.3g}, is clamped to {MAX_SCALE:g} in {np.sum(scale > MAX_SCALE)} "
            "planes: look for randoms that were not given, or activity outside the attenuation map."
        )
    if scale.min() <= 0.05:
        warnings.append(
            f"The tails of {np.sum(scale <= 0.05)} planes are empty, so the scatter scale is clamped at or near "
            "0 there: the sinogram may be free of scatter already."
        )
    return TailFit(np.clip(scale, 0, MAX_SCALE).astype(np.float32), warnings)


def even_floor(sinogram: Sinogram, scatter: np.ndarray, in_tails: np.ndarray) -> float:
    """The counts for a unit of sensitivity that do not fall away from the patient as scatter does, or else 0.

    They are randoms that nobody gave, and would multiply the scatter under the patient if it were scaled to them.
    """
    weights = np.broadcast_to(sinogram.sensitivity, scatter.shape) * in_tails
    if not (total := weights.sum(dtype=np.float64)):
        return 0.0
    # Each plane has a scatter scale of its own, but they differ little enough to be taken together.
    seen, counts, simulated = (
        part.sum((2, 3), dtype=np.float64).ravel()
        for part in (weights, sinogram.counts * (weights > 0), scatter * weights)
    )
    mean_counts, mean_scatter = counts.sum() / total, simulated.sum() / total
    apart = simulated / np.maximum(seen, 1e-12) - mean_scatter
    if (variance := seen @ apart**2 / total) <= (_LEAST_SLOPE * mean_scatter) ** 2:
        return 0.0
    floor = mean_counts - max(counts @ apart / total / variance, 0) * mean_scatter
    return float(floor) if floor > _LEAST_FLOOR * mean_counts > 0 else 0.0


def flat_share(sinogram: Sinogram, scatter: Scatter, in_tails: np.ndarray) -> float:
    """How much of the tails is spread evenly over time of flight, and not as single scatter is.

    Leftover randoms are, and so is the scatter of a simulator that does not time it. `in_tails` is rebinned.
    """
    layout = sinogram.layout
    measured, simulated = np.zeros((2, layout.tof_bins))
    direct = np.r_[tuple(image_planes_of(segment, layout) for segment in layout.segment_planes)]
    randoms = np.broadcast_to(np.float32(0) if sinogram.randoms is None else sinogram.randoms, layout.shape)
    sensitivity = np.broadcast_to(sinogram.sensitivity, (layout.views, *sinogram.sensitivity.shape[1:]))
    for view, counts in enumerate(sinogram.counts):
        used = (in_tails[view][..., direct] & (sensitivity[view] > 0)).astype(np.float32)
        measured += np.einsum("btp,btp->t", counts - randoms[view], used)
        simulated += np.einsum("btp,btp->t", scatter[view], sensitivity[view] * used)
    if measured.sum() <= 0 or np.ptp(simulated) <= 0:
        return 0.0
    peak, measured_peak = (profile / profile.mean() - 1 for profile in (simulated, measured))
    return float(np.clip(1 - peak @ measured_peak / (peak @ peak), 0, 1))
