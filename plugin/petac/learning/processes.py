"""The processes that torchrun started, or this one alone."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from torch import cuda, distributed, get_num_threads, multiprocessing, set_num_threads

from petac.atomic import replacing
from petac.devices import default_device
from petac.errors import ModelError

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the first process writes a run's files."""
        return self.rank == 0

    def agree(self, value: T) -> T:
        """The first process's value, which the others wait for."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def wait(self) -> None:
        if self.count > 1:
            distributed.barrier()


@contextmanager
def joined_processes(rendezvous: str = "env://") -> Iterator[Processes]:
    """The group that the environment describes, as torchrun sets it."""
    processes = Processes(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))
    if processes.count == 1:
        yield processes
        return
    device = default_device()
    if device.type == "cuda":
        cuda.set_device(device)
    # Imported any later, this module keeps the group as a default argument, and its threads can then abort the exit.
    import_module("torch.distributed.nn")
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, rendezvous, rank=processes.rank, world_size=processes.count)
    try:
        yield processes
    finally:
        distributed.destroy_process_group()


def run_in_processes(work: Callable[[Processes], None], count: int) -> None:
    """Without torchrun, on this machine: they meet through a file and talk over loopback, so no port is exposed."""
    if count == 1:
        work(Processes())
        return
    with TemporaryDirectory() as folder:
        failure = Path(folder, "failure")
        try:
            multiprocessing.spawn(_join, (work, count, Path(folder, "rendezvous").as_uri(), failure), nprocs=count)
        except multiprocessing.ProcessRaisedException:
            if failure.exists():
                raise ModelError(failure.read_text()) from None
            raise


def _join(rank: int, work: Callable[[Processes], None], count: int, rendezvous: str, failure: Path) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    set_num_threads(max(1, get_num_threads() // count))
    with joined_processes(rendezvous) as processes:
        try:
            work(processes)
        except ModelError as error:
            with replacing(failure) as file:
                file.write(str(error).encode())
            raise
