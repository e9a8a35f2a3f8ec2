"""The kernels' tables as sparse matrices, for CUDA. Tensors are [first axis, second axis, plane]."""

from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from petac.tomo import tensor_sampling
from petac.tomo.geometry import Beam, Grid, ParallelBeam
from petac.tomo.kernels import FRACTION_BITS, ONE
from petac.tomo.rays import BORDER, bordered, ray_bundles
from petac.tomo.smear import view_table
from petac.tomo.tensor_matrices import Entries, blocks, multiply

_PLANES_WORTH_A_MATRIX = 8


def project(image: Tensor, grid: Grid, beam: Beam) -> Tensor:
    if image.shape[2] < _PLANES_WORTH_A_MATRIX:
        return tensor_sampling.project(image, grid, beam)
    return _gather(with_border(image), _ray_entries, grid, beam, beam.shape, 2 * max(grid.shape))


def backproject(sinogram: Tensor, grid: Grid, beam: Beam) -> Tensor:
    return without_border(_scatter(sinogram, _ray_entries, grid, beam, bordered(grid), 2 * max(grid.shape)))


def smear(sinogram: Tensor, grid: Grid, beam: ParallelBeam) -> Tensor:
    if sinogram.shape[2] < _PLANES_WORTH_A_MATRIX:
        return tensor_sampling.smear(sinogram, grid, beam)
    _, margin = view_table(grid, beam)
    return _gather(pad(sinogram, (0, 0, margin, margin)), _pixel_entries, grid, beam, grid.shape, 2 * beam.shape[0])


def smear_adjoint(image: Tensor, grid: Grid, beam: ParallelBeam) -> Tensor:
    (views, bins), (_, margin) = beam.shape, view_table(grid, beam)
    return _scatter(image, _pixel_entries, grid, beam, (views, bins + 2 * margin), 2 * views)[:, margin:-margin]


def with_border(image: Tensor) -> Tensor:
    return pad(image, (0, 0, *(BORDER,) * 4))


def without_border(image: Tensor) -> Tensor:
    return image[BORDER:-BORDER, BORDER:-BORDER]


class Walks(NamedTuple):
    """Rays, or pieces of rays, as `kernels.walk_rays` takes them. The table's first column is the matrix's row."""

    table: Tensor
    step_mm: Tensor
    strides: tuple[int, int]


def walks_of(grid: Grid, beam: Beam, rays: range, device: torch.device) -> Iterator[tuple[slice, Walks]]:
    """For each bundle, where some of the beam's rays lie in its table, and their walks, numbered from 0."""
    for bundle in ray_bundles(grid, beam):
        rows = slice(*np.searchsorted(bundle.table[:, 0], [rays.start, rays.stop]))
        table, step_mm = (torch.tensor(values[rows], device=device) for values in (bundle.table, bundle.step_mm))
        table[:, 0] -= rays.start
        yield rows, Walks(table, step_mm, bundle.strides)


def walk_entries(bundles: Iterable[Walks], rows: int, grid: Grid) -> Entries:
    """Columns are the pixels of the image with its border."""
    parts = []
    for table, step_mm, (along, across) in bundles:
        row, first, end, start, slope = table.unbind(1)
        counts = end - first
        walk = torch.repeat_interleave(counts)
        step = torch.arange(len(walk), device=table.device) + (end - counts.cumsum(0))[walk]
        columns, shares = _between(start[walk] + step * slope[walk], step * along, across)
        parts.append((row[walk].expand(2, -1), columns, shares * step_mm[walk]))
    row, columns, weights = (torch.cat(part, 1).T.flatten() for part in zip(*parts, strict=True))
    return Entries(row, columns, weights, (rows, prod(bordered(grid))))


def _gather(
    source: Tensor, entries: Callable[..., Entries], grid: Grid, beam: Beam, shape: tuple[int, int], taps: int
) -> Tensor:
    flat = source.flatten(0, 1)
    parts = [multiply(flat, entries, grid, beam, rows) for rows in blocks(prod(shape), taps, flat.device)]
    return torch.cat(parts).unflatten(0, shape)


def _scatter(
    source: Tensor, entries: Callable[..., Entries], grid: Grid, beam: Beam, shape: tuple[int, int], taps: int
) -> Tensor:
    flat, result = source.flatten(0, 1), source.new_zeros(prod(shape), source.shape[2])
    for rows in blocks(len(flat), taps, flat.device):
        result += multiply(flat[rows.start : rows.stop], entries, grid, beam, rows, transposed=True)
    return result.unflatten(0, shape)


def _between(position: Tensor, first: Tensor | int, stride: int) -> tuple[Tensor, Tensor]:
    """The two neighbours of each fixed-point position and their shares, on a new first axis."""
    lower, upper_share = first + (position >> FRACTION_BITS) * stride, (position & (ONE - 1)).float() / ONE
    return torch.stack([lower, lower + stride]), torch.stack([1 - upper_share, upper_share])


def _ray_entries(grid: Grid, beam: Beam, rays: range, device: torch.device) -> Entries:
    return walk_entries((walks for _, walks in walks_of(grid, beam, rays, device)), len(rays), grid)


def _pixel_entries(grid: Grid, beam: ParallelBeam, pixels: range, device: torch.device) -> Entries:
    (views, bins), (table, margin) = beam.shape, view_table(grid, beam)
    origin, along_x, along_y = torch.tensor(table, device=device).unbind(1)
    pixel = torch.arange(pixels.start, pixels.stop, device=device)[:, None]
    position = origin + pixel // grid.shape[1] * along_x + pixel % grid.shape[1] * along_y
    columns, weights = (values.permute(1, 2, 0).flatten() for values in _between(position, 0, 1))
    rows = (pixel - pixels.start).expand(-1, 2 * views).flatten()
    return Entries(rows, columns, weights, (len(pixels), views * (bins + 2 * margin)))
