"""Stacks of planes, laid out for the kernels' SIMD lanes."""

from collections.abc import Callable
from math import prod

import numpy as np

from petac.tomo.lanes import LANES
from petac.tomo.threads import map_threads, thread_count

_CACHE_LINE = 64


def lane_buffer(shape: tuple[int, ...], planes: int) -> np.ndarray:
    """Zeros of shape [*shape, lanes], aligned so that no vector straddles two cache lines."""
    shape = (*shape, LANES if planes > LANES // 2 else LANES // 2)
    # np.zeros would leave each small page to fault twice in a kernel, and each second fault stops the other threads.
    memory = np.full(prod(shape) + _CACHE_LINE // 4, 0, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // 4
    return memory[start : start + prod(shape)].reshape(shape)


def width_of(buffer: np.ndarray) -> tuple[int, ...]:
    return (0,) * buffer.shape[-1]


def in_batches(
    operator: Callable[[np.ndarray], np.ndarray],
    stack: np.ndarray,
    shape: tuple[int, int],
    result_shape: tuple[int, int],
) -> np.ndarray:
    """Apply an operator on [*shape, at most LANES planes] to a stack with any trailing axes."""
    if stack.shape[:2] != shape:
        raise ValueError(f"the geometry describes planes of {shape}, but the array's are {stack.shape[:2]}")
    planes = stack.reshape(*shape, -1)
    result = np.empty((*result_shape, planes.shape[2]), np.float32)

    def apply(first: int) -> None:
        result[..., first : first + LANES] = operator(planes[..., first : first + LANES])

    # A thread with a batch of its own also does its copying. Batches that are left over are each shared by all.
    firsts = range(0, planes.shape[2], LANES)
    whole_rounds = planes.shape[2] // (LANES * thread_count()) * thread_count()
    map_threads(apply, firsts[:whole_rounds])
    for first in firsts[whole_rounds:]:
        apply(first)
    return result.reshape(*result_shape, *stack.shape[2:])
