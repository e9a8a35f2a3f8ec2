"""Examples on disk, memory-mapped so that a crop reads only its own pages."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from petac.learning.atomic import replacing
from petac.learning.task import Example, Split, Task

_RELIST_SECONDS = 20.0


class ExampleFolder:
    """One `.npy` record an example. Another process may add to it while this one draws from it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._paths: list[Path] = []
        self._listed_at = -np.inf

    def __len__(self) -> int:
        return len(self.paths())

    def __iter__(self) -> Iterator[Example]:
        return map(read_example, self.paths())

    def path(self, number: int) -> Path:
        return self.folder / f"{number:06d}.npy"

    def paths(self) -> list[Path]:
        if time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._paths, self._listed_at = sorted(self.folder.glob("*.npy")), time.monotonic()
        return self._paths

    def write(self, number: int, example: Example) -> None:
        arrays = {name: np.asarray(array) for name, array in example.items()}
        record = np.zeros((), np.dtype([(name, a.dtype, a.shape) for name, a in arrays.items()], align=True))
        for name, array in arrays.items():
            record[name] = array
        with replacing(self.path(number), durable=False) as file:
            np.save(file, record)
        self._listed_at = -np.inf

    def draw(self, rng: np.random.Generator, count: int) -> list[Example]:
        paths = self.paths()
        return [read_example(paths[index]) for index in rng.choice(len(paths), count, replace=count > len(paths))]


def read_example(path: Path) -> Example:
    # Copy on write: torch wants writable arrays, and a task's edits must not reach the file.
    record = np.asarray(np.load(path, mmap_mode="c"))
    return {name: record[name] for name in record.dtype.names or ()}


def simulate_example(task: Task, anatomy: Path | None, split: Split, seed: int, number: int) -> Example:
    """The same scan for the same seed, split and number, in whatever order or process it is made."""
    return task.simulate(anatomy, split, np.random.default_rng([seed, split == "test", number]))
