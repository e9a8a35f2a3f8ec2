"""What a time-of-flight scan itself says about the skull, whatever the activity and the scatter may be.

Attenuation dims a whole line, while activity lights only the part of it where it lies. So no activity can make up for
a wrong map (Defrise, Rezaei and Nuyts, 2012). Each slab is reconstructed with the network's map, and what is left over
is regressed on the removal of each sector of the skull, with all that is unknown beside it integrated out.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, ndimage

from petac.mumap.frame import GRID, PIXEL_MM, PLANE_MM, Frame
from petac.mumap.tilt import added_by_tilts
from petac.pet.layout import Layout, Segment
from petac.pet.osem import Osem
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.sinogram import Sinogram
from petac.tomo.geometry import Grid
from petac.tomo.projector import project

SLAB_PLANES = 3
_VIEWS, _MERGED = 72, 3  # the regression merges three views and three bins
_ROUGH_ITERATIONS, _LAST_ITERATIONS, _SUBSETS = 3, 5, 8
_ACTIVITY_CELL_MM, _MU_CELL_MM = 12.5, 30.0
_SHARED_ERROR = 0.4  # of a voxel's expected error, the rest of which cancels within a cell
_SCATTER_SIGMAS_MM, _SCATTER_TIMINGS_MM = (35.0, 90.0), (45.0, 130.0, math.inf)


@dataclass(frozen=True)
class Evidence:
    """The log likelihood of removing the shares `w[slab]` of the sectors is `w . slope - w . curvature . w / 2`."""

    slope: np.ndarray
    curvature: np.ndarray


def in_slabs(values: np.ndarray) -> np.ndarray:
    """The last axis's planes, averaged a slab at a time."""
    starts = np.arange(0, values.shape[-1], SLAB_PLANES)
    return np.add.reduceat(values, starts, -1) / np.diff(starts, append=values.shape[-1]).astype(np.float32)


def weigh_evidence(frame: Frame, mu_per_cm: np.ndarray, error_per_cm: np.ndarray, sectors: np.ndarray) -> Evidence:
    """`sectors[x, y, slab, sector]` is the mu that each sector's removal takes away."""
    measured, grid = _measure(frame)
    layout, mu, error = measured.layout, in_slabs(mu_per_cm), _SHARED_ERROR * in_slabs(error_per_cm)
    survival, shapes = attenuation_factors(mu, layout, grid), _scatter_shapes(measured)
    model, start = Osem(measured, grid, survival, _SUBSETS), 0.1 * ndimage.maximum_filter(mu > 0.02, (3, 3, 1))
    fit = partial(_fit, model, Projector(layout, grid), survival, shapes)
    activity, _, amounts = fit(measured.counts, start, _first_amounts(measured.counts, shapes), _ROUGH_ITERATIONS)
    direct = measured.counts - added_by_tilts(activity, mu, layout, grid, frame.sinogram.layout, _MERGED)
    activity, trues, amounts = fit(np.maximum(direct, 0), activity, amounts, _LAST_ITERATIONS)
    counts, coarse_trues, coarse_shapes = _merged(direct), _merged(trues), _merged(shapes)
    coarse_survival = coarse_trues.sum(2) / np.maximum(_merged(trues.sum(2) / survival[:, :, 0]), 1e-12)
    slabs, count = sectors.shape[2:]
    evidence = Evidence(np.zeros((slabs, count)), np.zeros((slabs, count, count)))
    for slab in np.flatnonzero(sectors.any((0, 1, 3))):
        removed = np.concatenate([sectors[:, :, slab], _cells(error[:, :, slab], PIXEL_MM, _MU_CELL_MM)], -1)
        # Within a merged bin, the lines with most counts say most.
        weights = trues[..., slab].sum(2, keepdims=True) + 1e-12
        gains = _merged(weights * project(removed, grid, layout.beam) / 10) / _merged(weights)
        lit = _lit_by_cells(activity[:, :, slab], layout, grid) * coarse_survival[:, :, None, slab, None]
        scatter = coarse_shapes[..., slab, :]
        expected = coarse_trues[..., slab] + scatter @ amounts[slab]
        evidence.slope[slab], evidence.curvature[slab] = _regress(
            counts[..., slab],
            expected,
            coarse_trues[..., slab, None] * gains[:, :, None],
            lit,
            scatter,
            count,
        )
    return evidence


def _measure(frame: Frame) -> tuple[Sinogram, Grid]:
    """Slabs of the scan, turned as the head is but still about the scanner's axis, and the head's grid among them."""
    source = frame.sinogram.layout
    axis_mm = frame.from_scanner[:2, 3]
    on_axis = frame.to_patient.copy()
    on_axis[:2, 3] += on_axis[:2, :2] @ axis_mm
    values, tof_bin_ps = _merge_tof(frame.sinogram.normalised(), source)
    reach_mm = min(np.hypot(*axis_mm) + 150, -source.offsets_mm[0])
    bins = _MERGED * (2 * int(reach_mm / (_MERGED * PIXEL_MM)) - 1)
    layout = _stack_layout(source, math.ceil(frame.planes / SLAB_PLANES), bins, PIXEL_MM)
    layout = replace(layout, tof_bins=values.shape[2], tof_bin_ps=tof_bin_ps)
    counts = np.maximum(in_slabs(replace(frame, to_patient=on_axis).resample(values, layout.beam)), 0)
    return Sinogram.of(counts / counts.mean(), layout), replace(GRID, centre_mm=tuple(-axis_mm))


def _merge_tof(values: np.ndarray, layout: Layout) -> tuple[np.ndarray, float]:
    """Bins about a sigma wide, out to 400 mm, still symmetric about the axis."""
    group = max(int(layout.tof_sigma_mm * 1.3 / layout.tof_bin_mm), 1) if layout.tof_bins > 1 else 1
    group -= group % 2 == 0 and layout.tof_bins % 2 == 1
    count = min(layout.tof_bins // group, math.ceil(800 / max(group * layout.tof_bin_mm, 1)))
    count -= (layout.tof_bins - count * group) % 2
    first = (layout.tof_bins - count * group) // 2
    kept = values[:, :, first : first + count * group]
    return kept.reshape(*values.shape[:2], count, group, -1).sum(3), group * layout.tof_bin_ps


def _stack_layout(like: Layout, planes: int, bins: int, bin_mm: float) -> Layout:
    """Independent direct planes, with `like`'s time of flight."""
    scanner = replace(
        like.scanner, rings=planes, ring_spacing_mm=SLAB_PLANES * PLANE_MM, detectors=2 * _VIEWS, view_offset_deg=0.0
    )
    return Layout(scanner, _VIEWS, bins, (Segment(0, 0, planes),), bin_mm, like.tof_bins, like.tof_bin_ps)


def _scatter_shapes(measured: Sinogram) -> np.ndarray:
    """`[view, bin, tof, slab, shape]`: a floor, and the counts spread more or less widely in place and in time."""
    shapes = [np.ones_like(measured.counts)]
    counts = ndimage.gaussian_filter1d(measured.counts, 3, mode="nearest")
    counts -= 0.95 * counts.min(2, keepdims=True) * (counts.shape[2] > 1)
    offsets_mm = measured.layout.offsets_mm
    times_mm = np.arange(counts.shape[2]) * measured.layout.tof_bin_mm
    for sigma_mm in _SCATTER_SIGMAS_MM:
        spread = (_blurring(offsets_mm, sigma_mm) @ counts.reshape(*counts.shape[:2], -1)).reshape(counts.shape)
        shapes += [_blurring(times_mm, timing_mm) @ spread for timing_mm in _SCATTER_TIMINGS_MM]
    stacked = np.stack(shapes, -1)
    return stacked / (stacked.mean((0, 1, 2)) + 1e-12)


def _blurring(places_mm: np.ndarray, sigma_mm: float) -> np.ndarray:
    return np.exp(-np.minimum(((places_mm[:, None] - places_mm) / sigma_mm) ** 2 / 2, 30)).astype(np.float32)


def _first_amounts(counts: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    return np.outer(counts.mean((0, 1, 2)), np.full(shapes.shape[-1], 0.3 / shapes.shape[-1], np.float32))


def _fit(
    model: Osem,
    projector: Projector,
    survival: np.ndarray,
    shapes: np.ndarray,
    measured: np.ndarray,
    activity: np.ndarray,
    amounts: np.ndarray,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A likelier activity, its true counts, and likelier `[slab, shape]` amounts of scatter."""
    model.take(measured)
    counts, coarse = _merged(measured), _merged(shapes)
    for _ in range(iterations):
        activity = model.run(1, np.einsum("vbtks,ks->vbtk", shapes, amounts), activity)
        trues = projector.forward(activity) * survival
        coarse_trues = _merged(trues)
        for _ in range(5):
            ratio = counts / (coarse_trues + np.einsum("vbtks,ks->vbtk", coarse, amounts) + 1e-9)
            amounts = amounts * np.einsum("vbtks,vbtk->ks", coarse, ratio) / (coarse.sum((0, 1, 2)) + 1e-9)
    return activity, trues, amounts


def _merged(values: np.ndarray) -> np.ndarray:
    views = values.reshape(-1, _MERGED, *values.shape[1:]).mean(1)
    return views.reshape(len(views), -1, _MERGED, *values.shape[2:]).mean(2)


def _cells(image: np.ndarray, pixel_mm: float, cell_mm: float) -> np.ndarray:
    """`[x, y, cell]`: the image, split among overlapping tents, without those that hold next to nothing."""
    along = [np.arange(size, dtype=np.float32)[:, None] * np.float32(pixel_mm / cell_mm) for size in image.shape]
    x, y = (np.maximum(1 - abs(at - np.arange(math.ceil(at.max()) + 1, dtype=np.float32)), 0) for at in along)
    totals = x.T @ image @ y
    across, down = np.nonzero(totals >= 0.01 * totals.max())
    return image[..., None] * x[:, None, across] * y[None, :, down]


def _lit_by_cells(activity: np.ndarray, layout: Layout, grid: Grid) -> np.ndarray:
    """`[view, bin, tof, cell]`: the projection of each cell of the activity, on the merged lines."""
    halved = ndimage.gaussian_filter(activity, 0.8).reshape(grid.shape[0] // 2, 2, -1, 2).mean((1, 3))
    cells = _cells(halved, 2 * PIXEL_MM, _ACTIVITY_CELL_MM)
    coarse = _stack_layout(layout, cells.shape[2], layout.bins // _MERGED, _MERGED * PIXEL_MM)
    projector = Projector(coarse, Grid(halved.shape, (2 * PIXEL_MM, 2 * PIXEL_MM), grid.centre_mm))
    return projector.forward(cells, slice(_MERGED // 2, None, _MERGED))


def _regress(
    counts: np.ndarray,
    expected: np.ndarray,
    by_mu: np.ndarray,
    by_activity: np.ndarray,
    scatter: np.ndarray,
    sectors: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted least squares for the first `sectors` columns of `by_mu`. Every other column has a unit normal prior."""
    level = expected.mean() + 1e-9
    angles = (np.arange(len(counts), dtype=np.float32) * np.pi / len(counts))[:, None, None, None]
    offsets = np.linspace(-1, 1, counts.shape[1], dtype=np.float32)[:, None, None]
    turns = [np.cos(2 * angles), np.sin(2 * angles), offsets * np.cos(angles), offsets * np.sin(angles)]
    by_scatter = np.concatenate([0.3 * scatter, *(0.02 * scatter[..., 1:] * turn for turn in turns)], -1) * level
    weights = 1 / np.sqrt(expected + 0.02 * level)
    lit = by_activity.sum(-1) > 0.1 * level
    residual = (counts - expected) * weights
    # The noise is taken from the misfit, so the unit does not matter, and a poor model weakens its own evidence.
    noise = np.sqrt(np.mean(residual[lit] ** 2) + 1e-5 * level) if lit.any() else np.inf
    weights, residual = weights / noise, residual / noise
    columns = np.concatenate([by_mu[lit], by_activity[lit], by_scatter[lit]], -1) * weights[lit, None]
    curvature, slope = (columns.T @ columns).astype(float), (residual[lit] @ columns).astype(float)
    tails, count = by_scatter[~lit] * weights[~lit, None], by_scatter.shape[-1]
    curvature[-count:, -count:] += tails.T @ tails
    slope[-count:] += residual[~lit] @ tails
    wanted, rest = slice(sectors), slice(sectors, None)
    explained = linalg.solve(
        curvature[rest, rest] + np.eye(len(slope) - sectors), curvature[rest, wanted], assume_a="sym"
    )
    return slope[wanted] - slope[rest] @ explained, curvature[wanted, wanted] - curvature[wanted, rest] @ explained
