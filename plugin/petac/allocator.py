"""Settings of glibc's malloc, for the whole process. Other C libraries are left as they are."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """By default each large array is unmapped when freed, and the next is faulted in again page by page."""
    _call("mallopt", _TRIM_THRESHOLD, 2**31 - 1)
    _call("mallopt", _MMAP_MAX, 0)


def share_one_heap() -> None:
    """By default each thread keeps what it has freed to itself, and a server's requests come on many threads."""
    _call("mallopt", _ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Very large arrays are mapped apart, and would come on top of the holes that smaller ones left."""
    _call("malloc_trim", 0)


@contextmanager
def releasing_memory() -> Iterator[None]:
    """Around a job, so that a process that runs many does not keep the largest one's memory."""
    try:
        yield
    finally:
        release_freed_memory()


def _call(name: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), name)(*arguments)
