"""How far each inference has come, for the client that waits on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from petac.jobs.output import Progress


class ProgressBoard:
    def __init__(self) -> None:
        self._states: dict[str | None, dict[str, Any]] = {}

    @contextmanager
    def track(self, progress_id: str | None) -> Iterator[Progress]:
        """The client makes up the id, since it gets no answer until the inference has ended."""

        def note(done: int, total: int) -> None:
            self._states[progress_id] = {"stage": "running", "done": done, "total": total}

        self._states[progress_id] = {"stage": "waiting", "done": 0, "total": 1}
        try:
            yield note
        finally:
            self._states.pop(progress_id, None)

    def get(self, progress_id: str) -> dict[str, Any] | None:
        return self._states.get(progress_id)
