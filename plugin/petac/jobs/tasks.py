"""The table of trainable models. Reading it imports none of them."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from petac.errors import InputError

if TYPE_CHECKING:
    from petac.learning.task import Task


class Trainable(NamedTuple):
    module: str
    task_class: str
    simulator: str
    """Models with the same simulator can share a cache of examples."""


TRAINABLE = {
    "sino2mumap": Trainable("petac.mumap.task", "MumapTask", simulator="pet"),
    "dli_mar": Trainable("petac.ct.tasks", "DliTask", simulator="ct"),
    "dlp_mar": Trainable("petac.ct.tasks", "DlpTask", simulator="ct"),
}


def trainable(name: str) -> Trainable:
    if name not in TRAINABLE:
        raise InputError(f"There is no trainable model named {name!r}: choose from {', '.join(TRAINABLE)}.")
    return TRAINABLE[name]


def load_task(name: str) -> "Task":
    entry = trainable(name)
    return getattr(import_module(entry.module), entry.task_class)()
