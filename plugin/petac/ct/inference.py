"""Running the networks on one slice."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from petac import devices
from petac.ct.features import Batch
from petac.ct.networks import Findings, ImageNetwork, as_batch
from petac.learning.precision import inference

Inputs = Mapping[str, np.ndarray]

_CONTEXT_PIXELS = 64
_QUARTER_TURNS = (0, 2, 1, 3)
_BYTES_A_PIXEL = 1000  # at the height of one pass through a network


@dataclass(frozen=True, eq=False)
class Seen:
    """`networks.Findings` for one slice."""

    hu: np.ndarray
    log_error_hu: np.ndarray
    metal_logit: np.ndarray
    contrast_logit: np.ndarray
    log_metal_mu: np.ndarray


def look_at_bright_parts(network: nn.Module, inputs: Inputs) -> Seen:
    """Only around the bright pixels, which is enough to tell what they are. Elsewhere it finds nothing."""
    size, where = len(inputs["ct"]), np.argwhere(inputs["bright"])
    first = np.maximum(where.min(0) - _CONTEXT_PIXELS, 0) // 16 * 16
    end = np.minimum(-(-(where.max(0) + _CONTEXT_PIXELS) // 16) * 16, size)

    def window(side: int) -> tuple[slice, ...]:
        return tuple(map(slice, first * side // size, end * side // size))

    cropped = {name: array[window(len(array))] if array.ndim else array for name, array in inputs.items()}
    whole = np.full((5, size, size), -20, np.float32)
    whole[(slice(None), *window(size))] = _mean_of_turns(network, as_batch([cropped], network), 1)[0].cpu().numpy()
    return Seen(*whole)


def look_closely(network: nn.Module, inputs: Inputs) -> Seen:
    """The mean over the slice's four quarter turns, which is more accurate than any one."""
    batch = as_batch([inputs], network)
    findings = Findings(*_mean_of_turns(network, batch, 4).split(1, 1))
    with inference(network):
        findings = findings._replace(hu=cast(ImageNetwork, network).with_grain(findings, batch))
    return Seen(*torch.cat(findings, 1)[0].cpu().numpy())


def correct_projections(network: nn.Module, inputs: Inputs) -> np.ndarray:
    return _mean_of_turns(network, as_batch([inputs], network), 2)[0, 0].cpu().numpy()


def _mean_of_turns(network: nn.Module, batch: Batch, count: int) -> Tensor:
    """A GPU takes as many at once as fit. A CPU would gain nothing by that."""
    gpu, bytes_each, total = devices.gpu(), _BYTES_A_PIXEL * batch["ct"].numel(), batch["ct"].new_zeros(())
    parts = devices.batches(count, bytes_each, gpu) if gpu else [range(turn, turn + 1) for turn in range(count)]
    with inference(network):
        for part in parts:
            turns = _QUARTER_TURNS[part.start : part.stop]
            turned = {name: torch.cat([image.rot90(turn, (2, 3)) for turn in turns]) for name, image in batch.items()}
            answers = zip(torch.cat(network(turned), 1), turns, strict=True)
            total = sum((answer.rot90(-turn, (1, 2)) for answer, turn in answers), total)
    return total[None] / count
