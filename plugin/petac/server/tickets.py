"""Notes that one request leaves for the next."""

from collections.abc import Hashable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import TTLCache

T = TypeVar("T")


class Tickets(Generic[T]):
    """Each can be taken once, and lapses if it is not."""

    def __init__(self, lifetime_s: float) -> None:
        self._tickets: TTLCache[Hashable, T] = TTLCache(10_000, lifetime_s)
        self._lock = Lock()

    def put(self, key: Hashable, value: T) -> None:
        with self._lock:
            self._tickets[key] = value

    def pop(self, key: Hashable) -> T | None:
        with self._lock:
            return self._tickets.pop(key, None)
