"""Whether PET projection and OSEM run on a GPU. Without one, the answer must not cost the import of torch."""

import ctypes
import os
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def tensor_device() -> "torch.device | None":
    """`default_device` if that is a GPU, and None for the CPU's own kernels."""
    named = os.environ.get("PETAC_DEVICE")
    if named == "cpu" or not (named or _has_driver()):
        return None
    from petac.learning.device import default_device

    device = default_device()
    return device if device.type == "cuda" else None


@cache
def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
