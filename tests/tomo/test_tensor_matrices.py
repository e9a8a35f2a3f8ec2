import numpy as np
import pytest
import torch

from petac import devices
from petac.tomo import tensor_kernels, tensor_matrices
from petac.tomo.geometry import Grid, ParallelBeam

GRID, BEAM = Grid((30, 24), (2.0, 2.5), (5.0, -3.0)), ParallelBeam.even(20, 64, 2.0)
OPERATORS = {"project": GRID.shape, "backproject": BEAM.shape, "smear": BEAM.shape, "smear_adjoint": GRID.shape}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_small_card_gives_the_same_result_and_keeps_only_what_fits(name, monkeypatch):
    operator = getattr(tensor_kernels, name)
    values = torch.tensor(np.random.default_rng(0).standard_normal((*OPERATORS[name], 8), np.float32))
    whole = operator(values, GRID, BEAM)
    monkeypatch.setattr(devices, "memory_bytes", lambda _: 1 << 20)
    with torch.device("meta"), torch.autocast("cpu"):  # a tensor made without a device fails, as on a GPU
        in_blocks = operator(values, GRID, BEAM)
    torch.testing.assert_close(in_blocks, whole, atol=1e-4, rtol=0)
    assert 0 < sum(map(tensor_matrices._bytes, tensor_matrices._kept.values())) <= 1 << 17


def test_a_matrix_built_for_inference_is_kept_and_serves_training(monkeypatch):
    grid, image = Grid.square(9, 3.0), torch.ones(9, 9, 8, requires_grad=True)
    with torch.inference_mode():
        first = tensor_kernels.project(image, grid, BEAM)
    monkeypatch.setattr(tensor_matrices, "_compressed", None)
    with torch.no_grad():  # as inside an autograd function
        torch.testing.assert_close(tensor_kernels.project(image, grid, BEAM), first)
