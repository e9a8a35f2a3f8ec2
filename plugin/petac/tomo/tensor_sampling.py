"""Projection and FBP's back-projection with no matrix, for CUDA. Tensors are [first axis, second axis, plane].

A CT slice's matrix takes gigabytes, and longer to build than a few planes take to be read where the rays cross them.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from petac.devices import batches, to_tensor
from petac.tomo.geometry import Beam, Grid, ParallelBeam
from petac.tomo.kernels import ONE
from petac.tomo.rays import BORDER, ray_bundles


def project(image: Tensor, grid: Grid, beam: Beam) -> Tensor:
    sums = image.new_zeros(beam.shape[0] * beam.shape[1], image.shape[2])
    for bundle, rows in zip(ray_bundles(grid, beam), (image, image.transpose(0, 1)), strict=True):
        table = torch.tensor(bundle.table, device=image.device)
        start, slope = (table[:, 3:] / ONE).unbind(1)
        start, steps = start - BORDER, BORDER + torch.arange(len(rows), device=image.device)[:, None]
        read = sum(_read(rows[at], start + steps[at] * slope) for at in _parts(rows, len(table)))
        sums[table[:, 0]] = read * torch.tensor(bundle.step_mm, device=image.device)[:, None]
    return sums.unflatten(0, beam.shape)


def smear(sinogram: Tensor, grid: Grid, beam: ParallelBeam) -> Tensor:
    first_mm, bin_mm = beam.offsets_mm[0], beam.offsets_mm[1] - beam.offsets_mm[0]
    x = to_tensor((np.outer(np.cos(beam.angles_rad), grid.positions_mm(0)) - first_mm) / bin_mm, sinogram.device)
    y = to_tensor(np.outer(np.sin(beam.angles_rad), grid.positions_mm(1)) / bin_mm, sinogram.device)
    pixels = grid.shape[0] * grid.shape[1]
    images = (_read(sinogram[at], (x[at, :, None] + y[at, None]).flatten(1)) for at in _parts(sinogram, pixels))
    return sum(images, sinogram.new_zeros(())).unflatten(0, grid.shape)


def _parts(rows: Tensor, places: int) -> list[slice]:
    """As many rows at a time as the device can read at that many places each."""
    bytes_each = 4 * max(places, 1) * (rows.shape[2] + 6)
    return [slice(batch.start, batch.stop) for batch in batches(len(rows), bytes_each, rows.device)]


def _read(rows: Tensor, places: Tensor) -> Tensor:
    """`[place, plane]`: the sum of `rows[row, :, plane]`, each interpolated at its own `places[row]`."""
    along = (2 * places + 1) / rows.shape[1] - 1
    points = torch.stack([along, torch.zeros_like(along)], -1)[:, None]
    return grid_sample(rows.mT[:, :, None], points, align_corners=False).sum((0, 2)).T
