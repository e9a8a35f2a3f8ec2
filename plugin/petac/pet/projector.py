"""Line integrals through an image `[x, y, z]` along a layout's lines, and their exact adjoint."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from petac import devices
from petac.pet.kernels import Tilts, project_rays
from petac.pet.layout import Layout
from petac.pet.slabs import beam_of, lane_width, slab_rays, through_rings, tilts_of
from petac.tomo.batches import lane_buffer
from petac.tomo.geometry import Grid, ParallelBeam
from petac.tomo.lanes import LANES
from petac.tomo.projector import backproject, project
from petac.tomo.rays import BORDER, bordered
from petac.tomo.threads import map_threads, shares, thread_count

if TYPE_CHECKING:
    import torch

    from petac.pet.tensor_projector import TensorProjector

ALL_VIEWS = slice(None)
_INSIDE = (slice(BORDER, -BORDER),) * 2


@dataclass(frozen=True)
class Projector:
    """Images are `[x, y, layout.image_planes]` in the scanner's frame; sinograms are in their unit times mm.

    Each plane is one ring pair's worth, and time-of-flight bins add up to the whole line. It runs on the GPU
    if there is one.
    """

    layout: Layout
    grid: Grid

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return *self.grid.shape, self.layout.image_planes

    def sinogram_shape(self, views: slice) -> tuple[int, ...]:
        return len(range(self.layout.views)[views]), *self.layout.shape[1:]

    def forward(self, image: np.ndarray, views: slice = ALL_VIEWS) -> np.ndarray:
        if image.shape != self.image_shape:
            raise ValueError(f"the projector takes images of {self.image_shape}, not {image.shape}")
        if device := devices.gpu():
            return self._on(device).forward_array(image, views)
        beam = beam_of(self.layout, views)
        if self._is_planar:
            return project(image, self.grid, beam)[:, :, None]
        buffer = self._image_buffer()
        buffer[_INSIDE][..., : image.shape[2]] = through_rings(image, self.layout)
        sinogram = np.zeros(self.sinogram_shape(views), np.float32)
        self._run([buffer] * thread_count(), sinogram, beam, adjoint=False)
        return sinogram

    def adjoint(self, sinogram: np.ndarray, views: slice = ALL_VIEWS) -> np.ndarray:
        if sinogram.shape != (shape := self.sinogram_shape(views)):
            raise ValueError(f"the projector takes sinograms of {shape}, not {sinogram.shape}")
        if device := devices.gpu():
            return self._on(device).adjoint_array(sinogram, views)
        beam = beam_of(self.layout, views)
        if self._is_planar:
            return backproject(sinogram[:, :, 0], self.grid, beam)
        buffers = [self._image_buffer() for _ in range(thread_count())]
        self._run(buffers, np.require(sinogram, np.float32, ["C", "W"]), beam, adjoint=True)
        first, *others = (buffer[_INSIDE][..., : self.layout.image_planes] for buffer in buffers)
        return through_rings(sum(others, first), self.layout)

    @property
    def _is_planar(self) -> bool:
        return self.layout.is_rebinned and self.layout.tof_bins == 1

    @cached_property
    def _tilts(self) -> Tilts:
        return tilts_of(self.layout, self.grid)

    def _on(self, device: "torch.device") -> "TensorProjector":
        from petac.pet.tensor_projector import TensorProjector

        return TensorProjector(self.layout, self.grid, device)

    def _image_buffer(self) -> np.ndarray:
        shape = bordered(self.grid)
        return lane_buffer((*shape, self._tilts.lanes // LANES), LANES).reshape(*shape, -1)

    def _run(self, images: list[np.ndarray], sinogram: np.ndarray, beam: ParallelBeam, adjoint: bool) -> None:
        tilts, lines = self._tilts, sinogram.reshape(-1, *sinogram.shape[2:])
        vectors = (tilts.lanes + 2 * tilts.margin) // LANES
        bundles, width = slab_rays(self.layout, self.grid, tilts, beam), lane_width(self.layout)
        all_parts = [shares(len(rays.table)) for rays in bundles]

        def run(thread: int) -> None:
            # Two rows more than are used, for the last vector of a row may reach past its end.
            counts = (len(tilts.slab_mm) + 2, self.layout.tof_bins * len(tilts.segments) + 2)
            scratch = [lane_buffer((count * vectors,), LANES).reshape(-1) for count in counts]
            for rays, parts in zip(bundles, all_parts, strict=True):
                part = parts[thread]
                project_rays(images[thread].reshape(-1), lines, rays, part, tilts, *scratch, width, adjoint)

        map_threads(run, range(len(images)))


def attenuation_factors(mu_per_cm: np.ndarray, layout: Layout, grid: Grid) -> np.ndarray:
    """`[view, bin, 1, plane]`: the share of pairs that cross the map unscattered."""
    factors = Projector(layout.without_tof(), grid).forward(mu_per_cm)
    factors *= np.float32(-0.1)
    return np.exp(factors, out=factors)
