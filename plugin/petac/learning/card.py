"""What is recorded beside a model's weights."""

import csv
import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from petac.atomic import write_json
from petac.errors import ModelError


@dataclass(frozen=True)
class Card:
    """The data, credits, commands and minutes include those of the weights that training started from."""

    task: str
    architecture: dict[str, Any]
    sha256: str = ""
    created: str = ""
    parent: str | None = None
    """The version that training started from."""
    data: list[str] = field(default_factory=list)
    credits: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    seed: int = 0
    steps: int = 0
    cpu_minutes: float = 0.0
    gpu_minutes: float = 0.0
    figures: dict[str, Any] = field(default_factory=dict)
    verdict: str | None = None
    """For a site's model, why it was or was not promoted."""

    @property
    def version(self) -> str:
        return f"{self.task}-{self.sha256[:8]}"

    def child(self) -> "Card":
        """The card of a model that starts from this one, before it is trained."""
        child = Card(self.task, self.architecture, parent=self.version)
        return replace(child, cpu_minutes=self.cpu_minutes, gpu_minutes=self.gpu_minutes).after(self)

    def after_training(self, minutes: float, on_gpu: bool) -> "Card":
        if on_gpu:
            return replace(self, gpu_minutes=round(self.gpu_minutes + minutes, 2))
        return replace(self, cpu_minutes=round(self.cpu_minutes + minutes, 2))

    def after(self, earlier: "Card") -> "Card":
        """This card, with the earlier one's data, credits and commands in front of its own."""
        return replace(
            self,
            data=list(dict.fromkeys(earlier.data + self.data)),
            credits=sorted({*earlier.credits, *self.credits}),
            commands=earlier.commands + [command for command in self.commands if command not in earlier.commands],
        )


def read_card(weights: Path) -> Card:
    try:
        return Card(**json.loads(weights.with_suffix(".json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"The card of {weights.name} is missing or damaged.") from error


def read_checked(weights: Path) -> tuple[bytes, Card]:
    """The weights file's content and its card, if they belong together."""
    if not weights.is_file():
        raise ModelError(f"The weights file {weights.name} is missing.")
    card, content = read_card(weights), weights.read_bytes()
    if hashlib.sha256(content).hexdigest() != card.sha256:
        raise ModelError(f"{weights.name} is damaged: its checksum is not the one in its card.")
    return content, card


def write_card(weights: Path, card: Card) -> None:
    write_json(weights.with_suffix(".json"), asdict(card))


def credits_of(anatomy: Path) -> list[str]:
    """The data sets and licences that a `manifest.csv` in or beside the folder gives for the files in it."""
    anatomy = anatomy.resolve()
    credits = set()
    for manifest in (*anatomy.glob("manifest.csv"), *anatomy.parent.glob("manifest.csv")):
        with manifest.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            for row in csv.DictReader(file, restval=""):
                if {"file", "dataset", "licence"} <= row.keys() and anatomy in (manifest.parent / row["file"]).parents:
                    credits.add(f"{row['dataset']} ({row['licence']})")
    return sorted(credits)
