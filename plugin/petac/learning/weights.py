"""A network on disk: `NAME.safetensors`, with its card in `NAME.json`."""

import hashlib
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from petac.atomic import replacing
from petac.errors import ModelError
from petac.learning.card import Card, read_checked, write_card
from petac.learning.task import Task


@dataclass(frozen=True)
class Model:
    network: nn.Module
    version: str
    card: Card


def write_model(path: Path, network: nn.Module, card: Card) -> Card:
    """Returns the card with its checksum and date filled in."""
    kernels = {name for name, parameter in network.named_parameters() if parameter.ndim > 1}
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
    content = safetensors.torch.save(tensors | {name: _halve_if_safe(tensors[name]) for name in kernels})
    created = datetime.now(UTC).isoformat(timespec="milliseconds")
    card = replace(card, sha256=hashlib.sha256(content).hexdigest(), created=created)
    with replacing(path) as file:
        file.write(content)
    write_card(path, card)
    return card


def read_model(path: Path, task: Task) -> Model:
    """The network on the CPU, ready for inference. Every weight must be present, finite and as it was written."""
    content, card = read_checked(path)
    if card.task != task.name:
        raise ModelError(f"{path.name} holds weights for {card.task}, not for {task.name}.")
    tensors = safetensors.torch.load(content)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ModelError(f"{path.name} is damaged: some of its weights are not finite.")
    try:
        # A caller may be in inference mode, and tensors made there could never be trained further.
        with torch.inference_mode(False):
            network = task.build(card.architecture)
            network.load_state_dict(tensors, strict=True)
    except (RuntimeError, KeyError, TypeError) as error:
        raise ModelError(f"{path.name} does not fit the architecture in its card.") from error
    return Model(network.eval(), card.version, card)


def _halve_if_safe(tensor: Tensor) -> Tensor:
    """float16 rounds by at most 2^-11 inside its range; a larger error means overflow or underflow."""
    half = tensor.half()
    return half if (half.float() - tensor).norm() <= 2**-11 * tensor.norm() else tensor
