"""`project`, `backproject` and `fbp` for tensors, on the CPU or on CUDA, with gradients.

As for arrays, the plane comes first and any trailing axes are a batch. Results are float32, also under autocast.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from petac.tomo import projector, smear, tensor_kernels
from petac.tomo.batches import in_batches
from petac.tomo.filters import Window, ramp_response
from petac.tomo.geometry import Beam, Grid
from petac.tomo.resampling import to_even_parallel

Operator = Callable[[Tensor], Tensor]

_KERNELS_FOR_CPU_TENSORS = True  # without them, the CPU runs the code that CUDA does


def project(image: Tensor, grid: Grid, beam: Beam) -> Tensor:
    return _Linear.apply(image.float(), *_projection_pair(grid, beam))


def backproject(sinogram: Tensor, grid: Grid, beam: Beam) -> Tensor:
    return _Linear.apply(sinogram.float(), *reversed(_projection_pair(grid, beam)))


def fbp(sinogram: Tensor, grid: Grid, beam: Beam, window: Window = "ramp") -> Tensor:
    parallel, resampling = to_even_parallel(beam)
    planes = sinogram.float().reshape(*sinogram.shape[:2], -1)
    if resampling is not None:
        rows = resampling.tocoo()
        row, column, weight = (torch.as_tensor(a, device=planes.device) for a in (rows.row, rows.col, rows.data))
        flat = planes.flatten(0, 1)
        planes = flat.new_zeros(rows.shape[0], flat.shape[1]).index_add(0, row, flat[column] * weight[:, None])
        planes = planes.unflatten(0, parallel.shape)
    response = torch.as_tensor(ramp_response(parallel, window), device=planes.device)
    spectrum = torch.fft.rfft(planes, 2 * (len(response) - 1), dim=1) * response[:, None]
    filtered = torch.fft.irfft(spectrum, dim=1)[:, : parallel.shape[1]]
    geometry = {"grid": grid, "beam": parallel}
    forward = _on_any_device(smear.smear, tensor_kernels.smear, geometry, parallel.shape, grid.shape)
    adjoint = _on_any_device(smear.smear_adjoint, tensor_kernels.smear_adjoint, geometry, grid.shape, parallel.shape)
    return _Linear.apply(filtered, forward, adjoint).reshape(*grid.shape, *sinogram.shape[2:])


class _Linear(torch.autograd.Function):
    """A linear operator's gradient is its adjoint, and the other way round."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, operator: Operator, adjoint: Operator) -> Tensor:
        ctx.transposed = adjoint, operator
        return operator(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _Linear.apply(gradient, *ctx.transposed), None, None


def _projection_pair(grid: Grid, beam: Beam) -> tuple[Operator, Operator]:
    geometry = {"grid": grid, "beam": beam}
    return (
        _on_any_device(projector.project, tensor_kernels.project, geometry, grid.shape, beam.shape),
        _on_any_device(projector.backproject, tensor_kernels.backproject, geometry, beam.shape, grid.shape),
    )


def _on_any_device(
    on_arrays: Callable[..., np.ndarray],
    on_tensors: Callable[..., Tensor],
    geometry: dict[str, Any],
    shape: tuple[int, int],
    result_shape: tuple[int, int],
) -> Operator:
    def operator(values: Tensor) -> Tensor:
        if values.is_cpu and _KERNELS_FOR_CPU_TENSORS:
            array = values.detach().numpy()
            return torch.from_numpy(in_batches(partial(on_arrays, **geometry), array, shape, result_shape))
        planes = values.flatten(2) if values.ndim > 2 else values[..., None]
        return on_tensors(planes, **geometry).reshape(*result_shape, *values.shape[2:])

    return operator
