"""Oblique and time-of-flight projection on a GPU, in the two stages of `kernels.project_rays`.

A sparse matrix sums each line's pixels into slabs. Each plane then reads every slab at its own height, and a small
dense matrix shares the slabs among the time-of-flight bins.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from petac.devices import to_tensor
from petac.pet.layout import Layout, chord_mm
from petac.pet.slabs import beam_of, slab_rays, through_rings, tilts_of
from petac.tomo.geometry import Grid, ParallelBeam
from petac.tomo.rays import bordered
from petac.tomo.tensor_kernels import Walks, walk_entries, walks_of, with_border, without_border
from petac.tomo.tensor_matrices import Entries, blocks, multiply

_HOST = torch.device("cpu")


def dense_product(left: Tensor, right: Tensor) -> Tensor:
    """In float32, also when the caller is running a network under autocast."""
    with torch.autocast(left.device.type, enabled=False):
        return left @ right


class TensorProjector:
    """`Projector` for tensors. A result lies where its argument did: only a batch of views need fit the device."""

    def __init__(self, layout: Layout, grid: Grid, device: torch.device) -> None:
        self._layout, self._grid, self._device = layout, grid, device
        tilts = tilts_of(layout, grid)
        lanes = np.concatenate([first + step * np.arange(planes) for _, first, step, planes in tilts.segments])
        rises = np.repeat(tilts.rise_planes, tilts.segments[:, 3])
        slopes = rises / chord_mm(layout.scanner.radius_mm, layout.offsets_mm)[:, None, None]
        # A lane of zeros on each side stands for all that lies beyond the image.
        to_lanes = np.pad(through_rings(np.eye(layout.image_planes), layout), ((0, 0), (1, 1)))
        self._to_lanes, self._lanes = to_tensor(to_lanes, device), to_tensor(lanes + 1, device)
        self._slopes, self._stretch = to_tensor(slopes, device), to_tensor(np.hypot(1, slopes * tilts.plane_mm), device)
        self._slab_mm, self._tof_weights = to_tensor(tilts.slab_mm, device), to_tensor(tilts.tof_weights, device)

    def forward(self, image: Tensor, views: slice) -> Tensor:
        beam = beam_of(self._layout, views)
        pixels = with_border(dense_product(image.to(self._device), self._to_lanes)).flatten(0, 1)
        sinogram = image.new_empty(*beam.shape, *self._layout.shape[2:])
        for batch in self._view_batches(beam):
            slabs = multiply(pixels, _slab_entries, self._layout, self._grid, beam, batch)
            slabs = slabs.view(self._slabs_shape(batch))
            for planes, lower, upper, share in self._heights(batch):
                read = torch.lerp(slabs.gather(3, lower), slabs.gather(3, upper), share)
                lines = dense_product(self._tof_weights, read) * self._stretch[..., planes]
                sinogram[batch.start : batch.stop, ..., planes].copy_(lines)
        return sinogram

    def adjoint(self, sinogram: Tensor, views: slice) -> Tensor:
        beam = beam_of(self._layout, views)
        pixels = self._to_lanes.new_zeros(*bordered(self._grid), self._to_lanes.shape[1])
        for batch in self._view_batches(beam):
            lines = sinogram[batch.start : batch.stop].to(self._device) * self._stretch
            slabs = lines.new_zeros(self._slabs_shape(batch))
            for planes, lower, upper, share in self._heights(batch):
                read = dense_product(self._tof_weights.T, lines[..., planes])
                slabs.scatter_add_(3, lower, read * (1 - share)).scatter_add_(3, upper, read * share)
            sums = multiply(slabs.flatten(0, 2), _slab_entries, self._layout, self._grid, beam, batch, transposed=True)
            pixels += sums.view(pixels.shape)
        return dense_product(without_border(pixels), self._to_lanes.T).to(sinogram.device)

    def forward_array(self, image: np.ndarray, views: slice) -> np.ndarray:
        return self.forward(to_tensor(image, _HOST), views).numpy()

    def adjoint_array(self, sinogram: np.ndarray, views: slice) -> np.ndarray:
        return self.adjoint(to_tensor(sinogram, _HOST), views).numpy()

    def _slabs_shape(self, views: range) -> tuple[int, int, int, int]:
        return len(views), self._layout.bins, len(self._slab_mm), self._to_lanes.shape[1]

    def _view_batches(self, beam: ParallelBeam) -> list[range]:
        layout, slabs = self._layout, len(self._slab_mm)
        a_line = max(2 * max(self._grid.shape), slabs * self._to_lanes.shape[1], layout.tof_bins * layout.planes)
        return blocks(beam.shape[0], layout.bins * a_line, self._device)

    def _heights(self, views: range) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        """Some planes, with `[view, bin, slab, plane]`: the lanes below and above the line, and the upper's share."""
        count, bins, slabs, lanes = self._slabs_shape(views)
        for batch in blocks(self._layout.planes, count * bins * slabs, self._device):
            planes, shape = slice(batch.start, batch.stop), (count, bins, slabs, len(batch))
            height = (self._lanes[planes] - self._slab_mm[:, None] * self._slopes[..., planes]).clamp(0, lanes - 1)
            lower = height.long().clamp(max=lanes - 2)
            yield planes, lower.expand(shape), (lower + 1).expand(shape), height - lower


def _slab_entries(layout: Layout, grid: Grid, beam: ParallelBeam, views: range, device: torch.device) -> Entries:
    """Rows are `[view, bin, slab]`. Each ray is cut at the steps where `kernels.project_rays` cuts it."""
    tilts, rays = tilts_of(layout, grid), range(views.start * layout.bins, views.stop * layout.bins)
    slabs, pieces = len(tilts.slab_mm), []
    edges = torch.arange(slabs + 1, device=device)
    bundles = zip(slab_rays(layout, grid, tilts, beam), walks_of(grid, beam, rays, device), strict=True)
    for bundle, (rows, walks) in bundles:
        origin, change = torch.tensor(bundle.slabs[rows], device=device).split(1, dim=1)
        ray, first, end, start, slope = walks.table.split(1, dim=1)
        cuts = ((edges - origin) / change).ceil().long().clamp(first, end)
        first, end = torch.minimum(cuts[:, :-1], cuts[:, 1:]), torch.maximum(cuts[:, :-1], cuts[:, 1:])
        table = torch.stack(torch.broadcast_tensors(ray * slabs + edges[:-1], first, end, start, slope), 2)
        pieces.append(Walks(table.flatten(0, 1), walks.step_mm[:, None].expand(-1, slabs).flatten(), walks.strides))
    return walk_entries(pieces, len(rays) * slabs, grid)
