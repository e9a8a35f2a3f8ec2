"""Where networks run, and at what precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from petac.errors import InputError


def default_device() -> torch.device:
    """The device that PETAC_DEVICE names, or else this process's GPU, or else the CPU."""
    gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    name = os.environ.get("PETAC_DEVICE") or (gpu if torch.cuda.is_available() else "cpu")
    available = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    available += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in available:
        raise InputError(f"There is no device {name!r} on this machine: choose from {', '.join(available)}.")
    return torch.device(gpu if name == "cuda" else name)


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
