"""The precision that networks run at."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@contextmanager
def inference(network: nn.Module) -> Iterator[None]:
    """Run the network with no gradients, at the precision that it was trained at."""
    with torch.inference_mode(), autocast(next(network.parameters()).device):
        yield
