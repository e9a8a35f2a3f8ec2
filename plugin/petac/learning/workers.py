"""Independent pieces of work, spread over CPU cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

import numba
import threadpoolctl
import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_cores(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Like `map`. Several workers are processes of one thread each, which leave the GPU to training."""
    if workers == 1:
        yield from map(function, items)
        return
    with ProcessPoolExecutor(workers, get_context("spawn"), _keep_to_one_core) as pool:
        yield from pool.map(function, items)


def _keep_to_one_core() -> None:
    os.environ["PETAC_DEVICE"] = "cpu"
    numba.config.NUMBA_NUM_THREADS = 1  # type: ignore[attr-defined]
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
