"""Muon (Jordan et al., 2024) for convolution kernels, which torch's own does not take."""

from collections.abc import Sequence

import torch
from torch import Tensor

from petac.learning.device import autocast

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2
"""Steps are scaled to AdamW's usual size, so that one learning rate serves both."""


def suits_muon(weight: Tensor) -> bool:
    """Biases, and thin matrices such as a first or last layer, do better with AdamW."""
    return weight.ndim > 1 and min(len(weight), weight[0].numel()) >= 16


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each layer's step made nearly orthogonal."""

    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            # The order of the columns does not matter, and this one copies nothing for a channels-last kernel.
            matrix = direction.movedim(1, -1).flatten(1)
            change = orthogonalised(matrix).reshape(weight.movedim(1, -1).shape).movedim(-1, 1)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.add_(change, alpha=-group["lr"] * _ADAM_RMS * max(matrix.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors with singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    with autocast(matrix.device):
        for _ in range(_ITERATIONS):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
