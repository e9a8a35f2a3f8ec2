"""The kernels' tables walked with tensor operations, for CUDA. Tensors are [first axis, second axis, plane]."""

from collections.abc import Iterable, Iterator
from math import prod

import torch
from torch import Tensor
from torch.nn.functional import pad

from petac.tomo.geometry import Beam, Grid, ParallelBeam
from petac.tomo.kernels import FRACTION_BITS, ONE
from petac.tomo.rays import BORDER, bordered, ray_bundles
from petac.tomo.smear import view_table

_SAMPLES_AT_ONCE = 1 << 25

Taps = tuple[Tensor, Tensor, Tensor]
"""Some rows of a sparse matrix: their indices [row], and their columns and weights [row, tap]."""


def project(image: Tensor, grid: Grid, beam: Beam) -> Tensor:
    source = pad(image, (0, 0, *(BORDER,) * 4))
    return _gather(source, _ray_taps(grid, beam, image), beam.shape)


def backproject(sinogram: Tensor, grid: Grid, beam: Beam) -> Tensor:
    return _scatter(sinogram, _ray_taps(grid, beam, sinogram), bordered(grid))[BORDER:-BORDER, BORDER:-BORDER]


def smear(sinogram: Tensor, grid: Grid, beam: ParallelBeam) -> Tensor:
    _, margin = view_table(grid, beam)
    return _gather(pad(sinogram, (0, 0, margin, margin)), _pixel_taps(grid, beam, sinogram), grid.shape)


def smear_adjoint(image: Tensor, grid: Grid, beam: ParallelBeam) -> Tensor:
    (views, bins), (_, margin) = beam.shape, view_table(grid, beam)
    return _scatter(image, _pixel_taps(grid, beam, image), (views, bins + 2 * margin))[:, margin:-margin]


def _gather(source: Tensor, matrix: Iterable[Taps], shape: tuple[int, int]) -> Tensor:
    flat, result = source.flatten(0, 1), source.new_zeros(prod(shape), source.shape[2])
    for rows, columns, weights in matrix:
        result[rows] = (flat[columns] * weights[..., None]).sum(1)
    return result.unflatten(0, shape)


def _scatter(source: Tensor, matrix: Iterable[Taps], shape: tuple[int, int]) -> Tensor:
    flat, result = source.flatten(0, 1), source.new_zeros(prod(shape), source.shape[2])
    for rows, columns, weights in matrix:
        result.index_add_(0, columns.flatten(), (flat[rows, None] * weights[..., None]).flatten(0, 1))
    return result.unflatten(0, shape)


def _between(position: Tensor, first: Tensor | int, stride: int) -> tuple[Tensor, Tensor]:
    lower, upper_share = first + (position >> FRACTION_BITS) * stride, (position & (ONE - 1)) / ONE
    return torch.cat([lower, lower + stride], 1), torch.cat([1 - upper_share, upper_share], 1)


def _rows_at_once(taps: int, like: Tensor) -> int:
    return max(1, _SAMPLES_AT_ONCE // (2 * taps * like.shape[2]))


def _ray_taps(grid: Grid, beam: Beam, like: Tensor) -> Iterator[Taps]:
    for bundle in ray_bundles(grid, beam):
        steps = torch.arange(*bundle.steps, device=like.device)
        size = _rows_at_once(len(steps), like)
        tables, lengths = (torch.as_tensor(a, device=like.device).split(size) for a in (bundle.table, bundle.step_mm))
        for table, step_mm in zip(tables, lengths, strict=True):
            ray, first, end, start, slope = table.T[..., None]
            inside = (steps >= first) & (steps < end)
            columns, weights = _between((start + steps * slope) * inside, steps * bundle.strides[0], bundle.strides[1])
            yield ray[:, 0], columns, weights * inside.repeat(1, 2) * step_mm[:, None]


def _pixel_taps(grid: Grid, beam: ParallelBeam, like: Tensor) -> Iterator[Taps]:
    origin, along_x, along_y = torch.as_tensor(view_table(grid, beam)[0], device=like.device).T
    for pixels in torch.arange(prod(grid.shape), device=like.device).split(_rows_at_once(len(origin), like)):
        x, y = pixels[:, None] // grid.shape[1], pixels[:, None] % grid.shape[1]
        yield pixels, *_between(origin + x * along_x + y * along_y, 0, 1)
