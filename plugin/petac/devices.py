"""Where the work runs, and how much of it fits there. Without a GPU, asking must not cost the import of torch."""

import ctypes
import os
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from petac.errors import InputError

if TYPE_CHECKING:
    import torch

_SMALL_CARD_BYTES = 2 << 30


def default_device() -> "torch.device":
    """The device that PETAC_DEVICE names, or else this process's GPU, or else the CPU."""
    import torch

    own = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    name = os.environ.get("PETAC_DEVICE") or (own if torch.cuda.is_available() else "cpu")
    available = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    available += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in available:
        raise InputError(f"There is no device {name!r} on this machine: choose from {', '.join(available)}.")
    return torch.device(own if name == "cuda" else name)


def gpu() -> "torch.device | None":
    """`default_device` if that is a GPU, and None where the CPU's own kernels do the work."""
    named = os.environ.get("PETAC_DEVICE")
    if named == "cpu" or not (named or _has_driver()):
        return None
    device = default_device()
    return device if device.type == "cuda" else None


def to_tensor(values: np.ndarray, device: "torch.device") -> "torch.Tensor":
    import torch

    return torch.from_numpy(np.require(values, np.float32, ["C", "W"])).to(device)


def memory_bytes(device: "torch.device") -> int:
    """CPU tensors get a small card's."""
    import torch

    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else _SMALL_CARD_BYTES


def batches(count: int, bytes_each: int, device: "torch.device") -> list[range]:
    """`range(count)`, in pieces that take at most an eighth of the device's memory, which other jobs share."""
    size = max(memory_bytes(device) // (8 * bytes_each), 1)
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


@cache
def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
