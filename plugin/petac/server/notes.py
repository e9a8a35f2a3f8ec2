"""Notes that one request leaves for the next."""

from collections.abc import Hashable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import TTLCache

T = TypeVar("T")


class Notes(Generic[T]):
    """Each lapses after a time. Any thread may use them."""

    def __init__(self, lifetime_s: float) -> None:
        self._notes: TTLCache[Hashable, T] = TTLCache(10_000, lifetime_s)
        self._lock = Lock()

    def put(self, key: Hashable, value: T) -> None:
        with self._lock:
            self._notes[key] = value

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._notes.get(key)

    def pop(self, key: Hashable) -> T | None:
        with self._lock:
            return self._notes.pop(key, None)
