"""How a layout's lines are cut into slabs and put together again: the tables of the CPU's and the GPU's projector."""

import math
from functools import lru_cache

import numpy as np
from scipy import ndimage, special

from petac.pet.kernels import Rays, Tilts, Width
from petac.pet.layout import Layout, chord_mm
from petac.pet.rebin import image_planes_of
from petac.tomo.geometry import Grid, ParallelBeam, centred
from petac.tomo.lanes import LANES
from petac.tomo.rays import BORDER, ray_bundles


def beam_of(layout: Layout, views: slice) -> ParallelBeam:
    return ParallelBeam(layout.beam.angles_rad[views], layout.beam.offsets_mm)


def through_rings(image: np.ndarray, layout: Layout) -> np.ndarray:
    """A single ring pair sees a tube one ring thick: two image planes. This is its own adjoint."""
    if layout.is_rebinned or any(segment.step == 1 for segment in layout.segments):
        return image
    return ndimage.correlate1d(image, [0.25, 0.5, 0.25], axis=-1, output=np.float32, mode="nearest")


def lane_width(layout: Layout) -> Width:
    """A power of two: LLVM makes slow code for other lengths."""
    return (0,) * (LANES if layout.image_planes <= LANES else 4 * LANES)


def tilts_of(layout: Layout, grid: Grid) -> Tilts:
    plane_mm = layout.image_plane_mm
    rise_planes = np.array([segment.mean_difference for segment in layout.segments])
    rise_planes *= layout.scanner.ring_spacing_mm / plane_mm
    reach_mm = math.hypot(*(abs(grid.positions_mm(axis)).max() + 2 * grid.pixel_mm[axis] for axis in (0, 1)))
    # Across a slab, the steepest line climbs half a plane, and time of flight changes by half its sigma.
    diameter_mm, steepest = 2 * layout.scanner.radius_mm, abs(rise_planes).max()
    slab_mm = min(diameter_mm / (2 * steepest + 1), layout.tof_sigma_mm / 2 if layout.tof_bins > 1 else math.inf)
    slab_mm = max(slab_mm, *grid.pixel_mm)
    centres_mm = centred(2 * math.ceil(reach_mm / slab_mm) + 1, slab_mm)
    weights = tof_weights(layout, centres_mm, slab_mm**2 / 12)
    used = weights > 0
    tof_slabs = np.stack([used.argmax(axis=1), used.argmax(axis=1) + used.sum(axis=1)], axis=1)
    segments = [
        (planes.start, (lanes := image_planes_of(segment, layout)).start, lanes.step, segment.planes)
        for segment, planes in layout.segment_planes.items()
    ]
    shortest_mm = chord_mm(layout.scanner.radius_mm, layout.offsets_mm).min()
    margin = LANES * math.ceil((steepest * centres_mm[-1] / shortest_mm + 2) / LANES)
    lanes_used = len(lane_width(layout)) * math.ceil(layout.image_planes / len(lane_width(layout)))
    return Tilts(
        centres_mm.astype(np.float32),
        weights,
        tof_slabs,
        rise_planes.astype(np.float32),
        np.array(segments),
        plane_mm,
        lanes_used,
        margin,
    )


def slab_rays(layout: Layout, grid: Grid, tilts: Tilts, beam: ParallelBeam) -> list[Rays]:
    slab_mm = float(tilts.slab_mm[1] - tilts.slab_mm[0])
    return _slab_rays(grid, beam, layout.scanner.radius_mm, len(tilts.slab_mm), slab_mm)


@lru_cache(maxsize=128)
def _slab_rays(grid: Grid, beam: ParallelBeam, radius_mm: float, slabs: int, slab_mm: float) -> list[Rays]:
    bundles = []
    for along, bundle in enumerate(ray_bundles(grid, beam)):
        angles, offsets = (values.ravel()[bundle.table[:, 0]] for values in beam.rays())
        normal, direction = (np.cos(angles), np.sin(angles)), (np.sin(angles), -np.cos(angles))
        first_mm = grid.positions_mm(along)[0] - BORDER * grid.pixel_mm[along]
        origin = (first_mm - offsets * normal[along]) / direction[along] / slab_mm + slabs / 2
        change = grid.pixel_mm[along] / direction[along] / slab_mm
        chords = chord_mm(radius_mm, offsets).astype(np.float32)
        bundles.append(Rays(bundle.table, bundle.step_mm, bundle.strides, np.stack([origin, change], axis=1), chords))
    return bundles


def tof_weights(layout: Layout, u_mm: np.ndarray, own_variance_mm2: float = 0.0) -> np.ndarray:
    """`[tof, position]`: the share of the events at each u that each bin records.

    `own_variance_mm2` is the blur that sampling at those positions has already added.
    """
    if layout.tof_bins == 1:
        return np.ones((1, len(u_mm)), np.float32)
    sigma_mm = math.sqrt(max(layout.tof_sigma_mm**2 - own_variance_mm2, layout.tof_sigma_mm**2 / 4))
    edges_mm = centred(layout.tof_bins + 1, layout.tof_bin_mm)
    weights = np.diff(special.ndtr((edges_mm[:, None] - u_mm) / sigma_mm), axis=0)
    kept = np.where(weights > 1e-3 * weights.max(), weights, 0)
    return (kept * weights.sum(axis=0) / np.maximum(kept.sum(axis=0), 1e-30)).astype(np.float32)
