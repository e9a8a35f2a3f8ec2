import pytest
import torch
from torch import nn

from petac.learning.learner import Learner
from petac.learning.muon import Muon, orthogonalised
from petac.learning.processes import Processes
from petac.learning.schedule import Recipe
from petac.learning.task import Preset
from tests.learning.toy import draw


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_singular_vectors_are_kept_and_values_come_near_one(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-4
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ orthogonalised(torch.stack([matrix, 1e3 * matrix]))[0].float() @ right.T
    assert inner.diag().tolist() == pytest.approx([0.93] * 16, abs=0.3)
    assert (inner - inner.diag().diag()).abs().max() < 0.05


def test_the_memory_format_does_not_change_a_step():
    torch.manual_seed(0)
    gradient, changes = torch.randn(16, 8, 3, 3), []
    for layout in (torch.contiguous_format, torch.channels_last):
        weight = nn.Parameter(torch.zeros_like(gradient, memory_format=layout))
        weight.grad = gradient.contiguous(memory_format=layout)
        muon = Muon([weight], weight_decay=0)
        muon.param_groups[0]["lr"] = 1
        muon.step()
        changes.append(weight.detach())
    torch.testing.assert_close(*changes, atol=0.02, rtol=0)
    assert changes[0].square().mean().sqrt() == pytest.approx(0.2, abs=0.05)
    assert torch.cosine_similarity(changes[0].flatten(), -gradient.flatten(), dim=0) > 0.9


def test_a_learner_gives_muon_the_wide_layers_and_learns(toy_task):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(2, 16, 1), nn.Conv2d(16, 16, 1), nn.Conv2d(16, 1, 1))
    learner = Learner(toy_task, network, draw, Recipe(Preset({}, 50, 4, 0.02, optimizer="muon")), Processes())
    losses = [learner.step(number, 0.02) for number in range(50)]
    assert losses[-1] < losses[0] / 100
    assert [state["momentum"].shape for state in learner.state_dict()["muon"]["state"].values()] == [(16, 16, 1, 1)]
