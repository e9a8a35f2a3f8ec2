"""One optimiser step, and the running average of the weights that it leads to."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.parallel import DistributedDataParallel

from petac import devices
from petac.learning.muon import Muon, suits_muon
from petac.learning.precision import autocast
from petac.learning.processes import Processes
from petac.learning.schedule import Recipe
from petac.learning.task import Example, Preset, Task

Draw = Callable[[np.random.Generator, int], Sequence[Example]]
"""Gives that many training examples at random."""

_MAX_GRADIENT_NORM = 1.0
_TRIAL_CROPS = 8  # enough to meet one of the largest


class _Loss(nn.Module):
    """DistributedDataParallel wraps this, so that a task sees its own network and may call it as it likes."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, examples: Sequence[Example], rng: np.random.Generator) -> Tensor:
        return self.task.loss(self.network, examples, rng)


class Learner:
    def __init__(self, task: Task, network: nn.Module, draw: Draw, recipe: Recipe, processes: Processes) -> None:
        self.recipe, self.processes, self.device = recipe, processes, devices.default_device()
        self._task, self._draw = task, draw
        self.network = network.to(self.device).train()
        for name, part in network.named_children():
            if name in recipe.preset.fixed:
                part.requires_grad_(False)
        self.average = copy.deepcopy(network).eval()
        self._weights, self._averaged = list(network.parameters()), list(self.average.parameters())
        self._buffers = list(zip(network.buffers(), self.average.buffers(), strict=True))
        self._loss: nn.Module = _Loss(task, network)
        if processes.count > 1:
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)
        self._optimisers = _optimisers(self._weights, recipe.preset)
        self._example_bytes = self._measure_an_example() if devices.gpu() else 0

    def step(self, number: int, learning_rate: float) -> float | None:
        """The loss, or None if the gradient was not finite, in which case nothing has changed."""
        self.network.zero_grad()
        loss = sum(self._backward(number, part) for part in range(self.recipe.batches_per_step))
        if not nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM, foreach=True).isfinite():
            for buffer, kept in self._buffers:
                buffer.copy_(kept)
            return None
        for optimiser in self._optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = learning_rate
            optimiser.step()
        with torch.no_grad():
            # The average spans about the last tenth of the steps so far, however long the run is.
            torch._foreach_lerp_(self._averaged, self._weights, max(10 / (number + 10), 1e-3))  # type: ignore[arg-type]
            for buffer, kept in self._buffers:
                kept.copy_(buffer)
        return loss

    def _backward(self, number: int, part: int) -> float:
        parts = self.recipe.batches_per_step
        # A batch depends on the seed and its own place alone, so a resumed or distributed run repeats it exactly.
        rng = np.random.default_rng([self.recipe.seed, number, self.processes.rank * parts + part, 1])
        generator = torch.cuda.default_generators[self.device.index or 0] if self.device.type == "cuda" else None
        (generator or torch.default_generator).manual_seed(int(rng.integers(2**62)))
        examples, total = self._draw(rng, self.recipe.preset.batch_size), 0.0
        for piece in self._pieces(len(examples)):
            is_last = part == parts - 1 and piece.stop == len(examples)
            postponed = isinstance(self._loss, DistributedDataParallel) and not is_last
            with self._loss.no_sync() if postponed else nullcontext():  # type: ignore[operator]
                with autocast(self.device):
                    loss = self._loss(examples[piece.start : piece.stop], rng) * len(piece) / len(examples) / parts
                # Scaling by 0 * loss + 1 hands a loss that is not finite on to the gradient, which all processes share.
                loss.backward(0 * loss.detach() + 1)
            total += loss.item()
        return total

    def _pieces(self, count: int) -> list[range]:
        """A batch that is too large for the GPU adds up its gradient piece by piece."""
        return devices.batches(count, self._example_bytes, self.device) if self._example_bytes else [range(count)]

    def _measure_an_example(self) -> int:
        """The most that one example's loss keeps for its gradient."""
        rng, kept = np.random.default_rng(self.recipe.seed), [dict[int, int]() for _ in range(_TRIAL_CROPS)]
        for sizes in kept:
            with saved_tensors_hooks(partial(_note_size, sizes), lambda tensor: tensor), autocast(self.device):
                self._task.loss(self.average, self._draw(rng, 1), rng)
        return max(sum(sizes.values()) for sizes in kept)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        return {"network": self.network, "average": self.average, **self._optimisers}


def _note_size(sizes: dict[int, int], tensor: Tensor) -> Tensor:
    sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
    return tensor.detach()


def _optimisers(weights: Sequence[Tensor], preset: Preset) -> dict[str, torch.optim.Optimizer]:
    by_muon = {weight for weight in weights if preset.optimizer == "muon" and suits_muon(weight)}
    groups = [
        {"params": [w for w in weights if w.ndim > 1 and w not in by_muon], "weight_decay": preset.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    optimisers: dict[str, torch.optim.Optimizer] = {"adam": torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)}
    if by_muon:
        optimisers["muon"] = Muon([weight for weight in weights if weight in by_muon], preset.weight_decay)
    return optimisers
