"""Line integrals through an image `[x, y, z]` along a layout's lines, and their exact adjoint."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import ndimage, special

from petac.pet.kernels import Rays, Tilts, project_rays
from petac.pet.layout import Layout, chord_mm
from petac.pet.rebin import image_planes_of
from petac.tomo.batches import lane_buffer
from petac.tomo.geometry import Grid, ParallelBeam, centred
from petac.tomo.lanes import LANES
from petac.tomo.projector import backproject, project
from petac.tomo.rays import BORDER, bordered, ray_bundles
from petac.tomo.threads import map_threads, shares, thread_count

ALL_VIEWS = slice(None)
_INSIDE = (slice(BORDER, -BORDER),) * 2


@dataclass(frozen=True)
class Projector:
    """Images are `[x, y, layout.image_planes]` in the scanner's frame; sinograms are in their unit times mm.

    Each plane is one ring pair's worth, and time-of-flight bins add up to the whole line.
    """

    layout: Layout
    grid: Grid

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return *self.grid.shape, self.layout.image_planes

    def forward(self, image: np.ndarray, views: slice = ALL_VIEWS) -> np.ndarray:
        if image.shape != self.image_shape:
            raise ValueError(f"the projector takes images of {self.image_shape}, not {image.shape}")
        beam = self._beam(views)
        if self._is_planar:
            return project(image, self.grid, beam)[:, :, None]
        buffer = self._image_buffer()
        buffer[_INSIDE][..., : image.shape[2]] = self._through_rings(image)
        sinogram = np.zeros((*beam.shape, *self.layout.shape[2:]), np.float32)
        self._run([buffer] * thread_count(), sinogram, beam, adjoint=False)
        return sinogram

    def adjoint(self, sinogram: np.ndarray, views: slice = ALL_VIEWS) -> np.ndarray:
        beam = self._beam(views)
        if sinogram.shape != (shape := (*beam.shape, *self.layout.shape[2:])):
            raise ValueError(f"the projector takes sinograms of {shape}, not {sinogram.shape}")
        if self._is_planar:
            return backproject(sinogram[:, :, 0], self.grid, beam)
        buffers = [self._image_buffer() for _ in range(thread_count())]
        self._run(buffers, np.require(sinogram, np.float32, ["C", "W"]), beam, adjoint=True)
        first, *others = (buffer[_INSIDE][..., : self.layout.image_planes] for buffer in buffers)
        return self._through_rings(sum(others, first))

    @property
    def _is_planar(self) -> bool:
        return self.layout.is_rebinned and self.layout.tof_bins == 1

    def _beam(self, views: slice) -> ParallelBeam:
        return ParallelBeam(self.layout.beam.angles_rad[views], self.layout.beam.offsets_mm)

    def _through_rings(self, image: np.ndarray) -> np.ndarray:
        """A single ring pair sees a tube one ring thick: two image planes. This is its own adjoint."""
        if self.layout.is_rebinned or any(segment.step == 1 for segment in self.layout.segments):
            return image
        return ndimage.correlate1d(image, [0.25, 0.5, 0.25], axis=2, output=np.float32, mode="nearest")

    @cached_property
    def _width(self) -> tuple[int, ...]:
        """A power of two: LLVM makes slow code for other lengths."""
        return (0,) * (LANES if self.layout.image_planes <= LANES else 4 * LANES)

    @cached_property
    def _tilts(self) -> Tilts:
        layout, plane_mm = self.layout, self.layout.image_plane_mm
        rise_planes = np.array([segment.mean_difference for segment in layout.segments])
        rise_planes *= layout.scanner.ring_spacing_mm / plane_mm
        reach_mm = math.hypot(
            *(abs(self.grid.positions_mm(axis)).max() + 2 * self.grid.pixel_mm[axis] for axis in (0, 1))
        )
        # Across a slab, the steepest line climbs half a plane, and time of flight changes by half its sigma.
        diameter_mm, steepest = 2 * layout.scanner.radius_mm, abs(rise_planes).max()
        slab_mm = min(diameter_mm / (2 * steepest + 1), layout.tof_sigma_mm / 2 if layout.tof_bins > 1 else math.inf)
        slab_mm = max(slab_mm, *self.grid.pixel_mm)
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
        lanes_used = len(self._width) * math.ceil(layout.image_planes / len(self._width))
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

    def _image_buffer(self) -> np.ndarray:
        shape = bordered(self.grid)
        return lane_buffer((*shape, self._tilts.lanes // LANES), LANES).reshape(*shape, -1)

    def _run(self, images: list[np.ndarray], sinogram: np.ndarray, beam: ParallelBeam, adjoint: bool) -> None:
        tilts, lines = self._tilts, sinogram.reshape(-1, *sinogram.shape[2:])
        vectors = (tilts.lanes + 2 * tilts.margin) // LANES
        slabs = len(tilts.slab_mm), float(tilts.slab_mm[1] - tilts.slab_mm[0])
        bundles = _slab_rays(self.grid, beam, self.layout.scanner.radius_mm, *slabs)
        all_parts = [shares(len(rays.table)) for rays in bundles]

        def run(thread: int) -> None:
            # Two rows more than are used, for the last vector of a row may reach past its end.
            counts = (len(tilts.slab_mm) + 2, self.layout.tof_bins * len(tilts.segments) + 2)
            scratch = [lane_buffer((count * vectors,), LANES).reshape(-1) for count in counts]
            for rays, parts in zip(bundles, all_parts, strict=True):
                part = parts[thread]
                project_rays(images[thread].reshape(-1), lines, rays, part, tilts, *scratch, self._width, adjoint)

        map_threads(run, range(len(images)))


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


def attenuation_factors(mu_per_cm: np.ndarray, layout: Layout, grid: Grid) -> np.ndarray:
    """`[view, bin, 1, plane]`: the share of pairs that cross the map unscattered."""
    factors = Projector(layout.without_tof(), grid).forward(mu_per_cm)
    factors *= np.float32(-0.1)
    return np.exp(factors, out=factors)
