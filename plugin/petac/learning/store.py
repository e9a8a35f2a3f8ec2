"""Which weights serve: those in the package, until a site promotes its own.

A site keeps every version in `models/<task>/`, and lists those it has promoted in `serving.json` there.
"""

import json
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from petac.atomic import replacing, write_json
from petac.devices import default_device
from petac.errors import InputError, ModelError
from petac.learning.card import Card, read_card, read_checked, write_card

if TYPE_CHECKING:  # Listing and rolling back do without torch.
    from petac.learning.task import Task
    from petac.learning.weights import Model

_PACKAGED = Path(__file__).resolve().parents[1] / "weights"


class ModelStore:
    def __init__(self, site: Path | None = None) -> None:
        self.site = site

    def load(self, task: "Task", name: str | None = None) -> "Model":
        """The model that serves now, or the named one. It is cached and shared: copy it before changing it."""
        path = self.path(task.name, name)
        files = [file.stat() for file in (path, path.with_suffix(".json")) if file.is_file()]
        stamp = tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in files)
        return _load(type(task), path, stamp, str(default_device()))

    def card(self, task_name: str, name: str | None = None) -> Card:
        return read_card(self.path(task_name, name))

    def path(self, task_name: str, name: str | None = None) -> Path:
        """`name` is a version, the name of packaged weights, or the path of a `.safetensors` file."""
        if name is None:
            return self._latest(task_name, self._promoted(task_name))
        if name == task_name:
            return _packaged(name)
        if name.endswith(".safetensors"):
            return Path(name)
        versions = self.versions(task_name)
        for path, card in versions.items():
            if name in (path.stem, card.version):
                return path
        names = ", ".join(path.stem for path in versions)
        raise InputError(f"{task_name} has no model named {name!r}: choose from {names}.")

    def versions(self, task_name: str) -> dict[Path, Card]:
        """The packaged weights, then the site's from oldest to newest."""
        stems = sorted({task_name, *(path.stem for path in _PACKAGED.glob("*.safetensors"))})
        cards = {path: read_card(path) for path in map(_packaged, stems) if path.is_file()}
        if self.site is not None:
            paths = self.folder(task_name).glob(f"{task_name}-*.json")
            own = {}
            for path in paths:
                with suppress(ModelError):  # One old version's damaged card must not stop the others.
                    own[path.with_suffix(".safetensors")] = read_card(path)
            cards |= sorted(own.items(), key=lambda item: item[1].created)
        return {path: card for path, card in cards.items() if card.task == task_name}

    def folder(self, task_name: str) -> Path:
        if self.site is None:
            raise InputError("Models can be promoted or rolled back only in a site folder.")
        return self.site / "models" / task_name

    def keep(self, weights: Path) -> Card:
        """Add a model to the site's versions. It does not serve until it is promoted."""
        content, card = read_checked(weights)
        if card.version != self.card(card.task).version:
            path = self.folder(card.task) / f"{card.version}.safetensors"
            with replacing(path) as file:
                file.write(content)
            write_card(path, card)
        return card

    def promote(self, task_name: str, version: str, over: str) -> None:
        """Serve a kept version, in place of the one that it was judged against."""
        with FileLock(self.folder(task_name) / "lock"):
            if self.card(task_name).version != over:
                raise ModelError(f"{version} was judged against {over}, which no longer serves.")
            self._serve(task_name, [*self._promoted(task_name), version])

    def roll_back(self, task_name: str) -> Card:
        """Undo the latest promotion, and any of damaged versions before it. Returns the card of what serves again."""
        with FileLock(self.folder(task_name) / "lock"):
            if not (promoted := self._promoted(task_name)):
                raise InputError(f"{task_name} has its packaged weights: there is nothing to roll back.")
            for count in range(len(promoted) - 1, 0, -1):
                with suppress(ModelError):
                    return self._serve(task_name, promoted[:count])
            return self._serve(task_name, [])

    def _serve(self, task_name: str, promoted: list[str]) -> Card:
        _, card = read_checked(self._latest(task_name, promoted))
        write_json(self.folder(task_name) / "serving.json", {"promoted": promoted})
        return card

    def _latest(self, task_name: str, promoted: list[str]) -> Path:
        return self.folder(task_name) / f"{promoted[-1]}.safetensors" if promoted else _packaged(task_name)

    def _promoted(self, task_name: str) -> list[str]:
        if self.site is None or not (index := self.folder(task_name) / "serving.json").exists():
            return []
        try:
            return json.loads(index.read_bytes())["promoted"]
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{task_name}'s serving.json is damaged: delete it for the packaged weights.") from error


def _packaged(name: str) -> Path:
    stand_in = Path(os.environ.get("PETAC_WEIGHTS", _PACKAGED)) / f"{name}.safetensors"
    return stand_in if stand_in.is_file() else _PACKAGED / stand_in.name


@lru_cache(maxsize=8)
def _load(task_class: "type[Task]", path: Path, stamp: tuple, device: str) -> "Model":
    from petac.learning.weights import read_model

    model = read_model(path, task_class())
    model.network.to(device)
    return model
