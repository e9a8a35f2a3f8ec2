"""What the training loop, the model store and the promotion gate need to know about a network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor, nn

from petac.imaging.volume import Volume

Example = Mapping[str, np.ndarray]
"""One simulated or labelled case, ready for the network. Arrays only, so that it can be cached on disk."""

Split = Literal["train", "test"]


@dataclass(frozen=True)
class Preset:
    """An architecture, as JSON for `Task.build`, and the recipe that trains it."""

    architecture: Mapping[str, Any]
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    schedule: Literal["cosine", "linear", "plateau"] = "cosine"
    final_learning_rate: float = 0.0
    optimizer: Literal["adam", "muon"] = "adam"
    fixed: tuple[str, ...] = ()
    """The parts of the network that are left as they are."""


@dataclass(frozen=True)
class SiteCase:
    """A case from a site's datastore."""

    patient: str
    source: Path
    """The CT or the sinogram, as `petac mar` or `petac mumap` would take it."""
    label: Volume | None = None
    """The submitted label: 1 for metal, or 1 for soft tissue and 2 for bone."""
    paired_ct: Path | None = None
    label_file: Path | None = None
    """In place of `label`, so that a site's labels are not all in memory. A task gets the case with it read."""
    key: str | None = None
    """Tells the image from all others, whatever its patient is called later."""
    refusal: str = ""
    """Why it could not be fetched, if it could not."""


class Task(ABC):
    """A trainable model. Its methods run under the loop's autocast, and find the device from the network."""

    name: str
    presets: Mapping[str, Preset]
    """By name; `default` is the one that ships."""

    @abstractmethod
    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        """An untrained network."""

    @abstractmethod
    def simulate(self, anatomy: Path | None, split: Split, rng: np.random.Generator) -> Example:
        """One scan of a patient of that split in the anatomy folder, or of a procedural phantom if there is none."""

    @abstractmethod
    def learn_from(self, case: SiteCase, rng: np.random.Generator) -> Iterator[Example]:
        """The examples that a site's case gives: a few, or none."""

    @abstractmethod
    def loss(self, network: nn.Module, examples: Sequence[Example], rng: np.random.Generator) -> Tensor:
        """The loss on one batch, after random crops and flips."""

    @abstractmethod
    def error(self, network: nn.Module, example: Example) -> float:
        """How wrong the network is on one whole example: positive, and lower is better."""
