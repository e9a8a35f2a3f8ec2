"""What a header leaves unsaid about sensitivity and randoms, decided from the data."""

import numpy as np
from scipy import ndimage

from petac.errors import InputError
from petac.pet.layout import Layout
from petac.pet.stored import Stored

_GAP_FACTOR = 1e4
"""A normalisation value this far from the usual one marks a gap."""
_CLEAR_VOTES = 40.0
"""More than the noise of counts gives."""
_PRIOR_VOTES = 3.0
"""Counts are mostly sums."""


def holds_sums(plane_totals: np.ndarray, values: np.ndarray, layout: Layout) -> bool:
    """Whether planes hold the sum of their ring pairs, and not the mean.

    Activity is smooth along the axis, while the number of ring pairs zigzags or has a peak. So each plane votes on
    whether the totals are smoother as they are, or divided by the ring pairs. Fourth differences are blind to the
    activity's own curvature, but where there are few counts only second differences stand clear of the noise.
    """
    pairs = layout.ring_pairs
    if layout.is_rebinned and not _whole(values[0]) and _whole(values[0] * pairs):
        return False
    if _whole(values[0]) and values[0].min() < 0:  # prompts less delayeds, as measured
        return True
    votes = _votes_for_sums(plane_totals, layout, order=4)
    if abs(votes) < _CLEAR_VOTES and _whole(values[0]):
        votes = _votes_for_sums(plane_totals, layout, order=2) + _PRIOR_VOTES
    return votes >= 0


def _votes_for_sums(plane_totals: np.ndarray, layout: Layout, order: int) -> float:
    votes, pairs = 0.0, layout.ring_pairs
    for planes in layout.segment_planes.values():
        totals = plane_totals[planes]
        if len(totals) > order:
            weight = np.sqrt(np.lib.stride_tricks.sliding_window_view(np.maximum(totals, 0), order + 1).min(axis=1))
            seen, expected = (np.diff(np.log(np.maximum(row, 1e-30)), order) for row in (totals, pairs[planes]))
            votes += float(weight @ (abs(seen) - abs(seen - expected)))
    return votes


def are_counts(values: np.ndarray) -> bool:
    """Measured, and not an estimate: whole numbers that vary."""
    return _whole(values[0]) and bool(np.ptp(values[0]))


def _whole(values: np.ndarray) -> bool:
    """Large floats are all whole, and tiny ones all but 0, so neither counts."""
    telling = values[(abs(values) > 0) & (abs(values) < 1e4)]
    return bool(telling.size and np.all(abs(telling - np.rint(telling)) < 1e-6 * abs(telling)))


def efficiencies(norm: Stored, counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """The efficiencies in a normalisation sinogram, and whether it held them as such.

    STIR's files hold 1 / efficiency and SIRF's often the efficiency: only one of the two smooths the counts.
    """
    values = norm.values
    if values.min() < 0 or not values.any():
        raise InputError(f"{norm.name} is not a normalisation sinogram: it is negative or all zero")
    sample = values[:: max(len(values) // 8, 1)]
    positive = sample[(sample > 0) & (sample < 1e19)]
    usual = np.median(positive) if positive.size else values.max()
    live = (values > usual / _GAP_FACTOR) & (values < usual * _GAP_FACTOR)
    direct = np.where(live, values, np.float32(0))
    inverse = np.divide(1, values, out=np.zeros_like(values), where=live)
    totals = counts.sum(axis=(2, 3), dtype=np.float64)
    is_direct = _roughness(totals, direct) < 0.98 * _roughness(totals, inverse)
    return (direct if is_direct else inverse), is_direct


def _roughness(totals: np.ndarray, efficiency: np.ndarray) -> float:
    summed = efficiency.sum(axis=(2, 3), dtype=np.float64)
    with np.errstate(all="ignore"):
        logs = np.log(totals / summed)
        bends = [
            abs(np.diff(logs, 2, axis=axis)) * np.sqrt(totals.take(range(1, n - 1), axis))
            for axis, n in enumerate(logs.shape)
        ]
    return float(sum(bend[np.isfinite(bend)].sum() for bend in bends))


def live_bins(counts: np.ndarray) -> np.ndarray | None:
    """`[view, bin]`, false in the gaps between blocks: bins that are empty in every plane, between busy ones."""
    totals = abs(counts.sum(axis=(2, 3)))
    busy = ndimage.grey_closing(np.pad(totals, ((0, 0), (4, 4))), size=(1, 5))[:, 4:-4] > 20
    gaps = busy & (totals == 0)
    return ~gaps if gaps.sum() > 0.02 * busy.sum() and busy.mean() > 0.2 else None


def smooth_delayeds(delayeds: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """Expected randoms: a smooth level times the detectors' pattern, so that the delayeds add no noise."""
    pattern = sensitivity.mean(axis=2, keepdims=True)
    delayeds = delayeds.sum(axis=2, keepdims=True)
    level, weight = (ndimage.uniform_filter(values, (9, 9, 1, 1)) for values in (delayeds, pattern))
    return np.maximum(level, 0) * np.divide(pattern, weight, out=np.zeros_like(weight), where=pattern > 0)
