"""A value that is read again when it is asked for, without making every caller wait for a slow disk or PACS."""

import time
from collections import deque
from collections.abc import Callable
from threading import Lock, Thread
from typing import Generic, TypeVar

T = TypeVar("T")

FREE_S = 0.005
"""A value that takes less than this to read is always read afresh."""
MAX_AGE_S = 30.0


class Refreshed(Generic[T]):
    def __init__(self, read: Callable[[], T], initial: T) -> None:
        self._read = read
        self._value = initial
        self._lock = Lock()
        self._reader: Thread | None = None
        self._started = self._expires = 0.0
        self._durations = deque([0.0], maxlen=3)
        self.error: Exception | None = None
        """Why the latest reading failed, if it did. The value is then the one before."""

    def get(self, patience_s: float | None = None, *, force: bool = False) -> T:
        """The value, or the previous one if a reading has been under way for longer than `patience_s`."""
        if force and self._reader:  # a reading that is under way may have missed the latest change
            self._reader.join(patience_s)
        with self._lock:
            if self._reader is None or (not self._reader.is_alive() and (force or time.monotonic() >= self._expires)):
                self._started, self._reader = time.monotonic(), Thread(target=self._refresh, daemon=True)
                self._reader.start()
            reader, waited_s = self._reader, time.monotonic() - self._started
        reader.join(None if patience_s is None else max(0.0, patience_s - waited_s))
        return self._value

    def _refresh(self) -> None:
        try:
            self._value, self.error = self._read(), None
        except Exception as error:
            self.error = error
        self._durations.append(time.monotonic() - self._started)
        cost_s = min(self._durations)
        # Reading takes at most a twentieth of the time.
        self._expires = 0.0 if cost_s < FREE_S or self.error else time.monotonic() + min(20 * cost_s, MAX_AGE_S)
