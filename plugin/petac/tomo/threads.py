"""Threads for kernels that release the GIL.

Numba's own thread pool aborts the process when two requests enter it at once, so the kernels run on plain threads.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER = "petac-kernel"


def thread_count() -> int:
    """The usable cores, or NUMBA_NUM_THREADS; one inside a worker, whose siblings fill the others."""
    return 1 if threading.current_thread().name.startswith(_WORKER) else numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    items = list(items)
    workers = min(thread_count(), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(workers, _WORKER) as pool:
        return list(pool.map(function, items))


def shares(count: int) -> list[tuple[int, int]]:
    """`range(count)` cut into one (start, stop) for each thread."""
    threads = thread_count()
    return list(pairwise(count * share // threads for share in range(threads + 1)))
