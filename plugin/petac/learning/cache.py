"""Examples on disk, one `.npy` record each, memory-mapped so that a crop reads only its own pages."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from petac.atomic import replacing
from petac.learning.task import Example, Split, Task

_RELIST_SECONDS = 20.0


def write_example(path: Path, example: Example) -> None:
    arrays = {name: np.asarray(array) for name, array in example.items()}
    record = np.zeros((), np.dtype([(name, a.dtype, a.shape) for name, a in arrays.items()], align=True))
    for name, array in arrays.items():
        record[name] = array
    with replacing(path, durable=False) as file:
        np.save(file, record)


def read_example(path: Path) -> Example:
    # Copy on write: torch wants writable arrays, and a task's edits must not reach the file.
    record = np.asarray(np.load(path, mmap_mode="c"))
    return {name: record[name] for name in record.dtype.names or ()}


class Examples:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Example]:
        return map(read_example, self.paths)

    def draw(self, rng: np.random.Generator, count: int) -> list[Example]:
        return [read_example(self.paths[index]) for index in rng.choice(len(self), count, replace=count > len(self))]


class Cache(Examples):
    """All the simulated examples of one split. Another process may add to them while this one draws."""

    def __init__(self, root: Path, split: Split) -> None:
        self.folder, self.split = root / split, split
        self._list()

    def path(self, number: int) -> Path:
        return self.folder / f"{number:06d}.npy"

    def simulate(self, task: Task, anatomy: Path | None, seed: int, number: int) -> Path:
        """The same scan for the same seed and number, in whatever order or process it is made."""
        if not (path := self.path(number)).exists():
            rng = np.random.default_rng([seed, self.split == "test", number])
            write_example(path, task.simulate(anatomy, self.split, rng))
        return path

    def draw(self, rng: np.random.Generator, count: int) -> list[Example]:
        if time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._list()
        return super().draw(rng, count)

    def _list(self) -> None:
        self.paths, self._listed_at = sorted(self.folder.glob("*.npy")), time.monotonic()
