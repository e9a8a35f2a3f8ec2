"""Muon (Jordan et al., 2024) for convolution kernels, which torch's own does not take."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from petac.learning.precision import autocast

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
        # Layers of one shape go together, since a GPU spends longer launching these small products than on them.
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for weights in by_shape.values():
            directions = torch.stack([self._direction(weight) for weight in weights])
            matrices = directions.flatten(2)
            changes = orthogonalised(matrices).reshape(directions.shape).movedim(-1, 2)
            for weight, change in zip(weights, changes, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(change, alpha=-group["lr"] * _ADAM_RMS * max(matrices.shape[1:]) ** 0.5)

    def _direction(self, weight: Tensor) -> Tensor:
        """With the input channels last: the columns' order does not matter, and kernels are stored in that one."""
        assert weight.grad is not None
        if not (state := self.state[weight]):
            state["momentum"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM).movedim(1, -1)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of a stack with its singular vectors kept and its singular values near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    with autocast(matrices.device):
        for _ in range(_ITERATIONS):
            gram = matrices @ matrices.mT
            higher = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
            matrices = torch.baddbmm(matrices, higher, matrices, beta=linear)
    return matrices
