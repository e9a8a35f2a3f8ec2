"""The mu-map networks, as the training loop sees them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from petac.imaging.volume import Volume
from petac.learning.groups import mean_over_groups
from petac.learning.task import Example, Preset, SiteCase, Split, Task
from petac.mumap.fields import positions_mm, sample
from petac.mumap.frame import GRID, Frame, find_frame
from petac.mumap.inputs import network_inputs
from petac.mumap.loss import CLASS_EDGES_PER_CM, foreign_object_loss, mumap_loss
from petac.mumap.networks import Estimate, ImageUNet, MumapNetwork, mirrored
from petac.mumap.paper_network import PaperUNet
from petac.mumap.scans import draw_case, draw_setup, head_holder, scan_foreign_object

_FOREIGN_SHARE, _PHANTOM_SHARE, _CRANIECTOMY_SHARE, _HOLDER_SHARE = 0.05, 0.015, 0.15, 0.1
# Shapes and their shares. Small crops teach a CPU more in its time; large ones teach the whole head's shape.
_CROPS = {
    "cpu": {(56, 64, 24): 0.4, (56, 96, 24): 0.2, (80, 96, 24): 0.25, (88, 104, 47): 0.15},
    "cuda": {(56, 64, 24): 0.05, (80, 96, 24): 0.1, (80, 96, 40): 0.25, (88, 104, 47): 0.6},
}
_IMAGE_UNET = {"kind": "image", "widths": [32, 64, 96], "blocks": [1, 2, 3]}


def _narrow(skips: str, source: str = "sinogram") -> Preset:
    architecture = {"kind": "paper", "widths": [16, 32, 48, 64, 96], "skips": skips, "source": source}
    return Preset(architecture, steps=1500, batch_size=1, learning_rate=2e-3, schedule="linear", optimizer="muon")


class MumapTask(Task):
    name = "sino2mumap"
    presets: Mapping[str, Preset] = {
        "default": Preset(_IMAGE_UNET, 15_000, 2, 1.5e-3, weight_decay=0.1, schedule="linear", optimizer="muon"),
        "large": Preset(
            _IMAGE_UNET | {"widths": [48, 80, 112], "blocks": [2, 2, 3]},
            steps=20_000,
            batch_size=8,
            learning_rate=1.5e-3,
            weight_decay=0.1,
            schedule="linear",
            optimizer="muon",
        ),
        "site": Preset(_IMAGE_UNET, 2000, 2, 7e-4, schedule="linear", optimizer="muon"),
        "fbp-skips": _narrow("fbp"),
        "plain-skips": _narrow("plain"),
        "no-skips": _narrow("none"),
        "nac-unet": _narrow("plain", "images"),
        "paper": Preset(
            {"kind": "paper", "widths": [64, 128, 256, 512, 1024], "skips": "fbp", "dropout": [0.1, 0.1, 0.6]},
            steps=20_000,
            batch_size=8,
            learning_rate=1e-5,
            weight_decay=0.01,
            schedule="plateau",
        ),
    }

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        settings = dict(architecture)
        return {"image": ImageUNet, "paper": PaperUNet}[settings.pop("kind")](**settings)

    def simulate(self, anatomy: Path | None, split: Split, rng: np.random.Generator) -> Example:
        setup = draw_setup(rng)
        if split == "train" and rng.random() < _FOREIGN_SHARE:
            return labelled(find_frame(scan_foreign_object(setup, rng)), None)
        if split == "train" and rng.random() < _PHANTOM_SHARE:
            anatomy = None
        case = draw_case(setup, anatomy, split, rng, craniectomy=rng.random() < _CRANIECTOMY_SHARE)
        # A holder that nobody declares must not be taken for part of the head.
        holder = head_holder(case.mu, rng) * (rng.random() < _HOLDER_SHARE)
        return labelled(find_frame(setup.scan(case.activity, np.maximum(case.mu.values, holder), rng)), case.mu)

    def learn_from(self, case: SiteCase, rng: np.random.Generator) -> Iterator[Example]:
        from petac.mumap.site import site_examples  # reads users' files, which a bare training machine need not

        return site_examples(case, rng)

    def loss(self, network: nn.Module, examples: Sequence[Example], rng: np.random.Generator) -> Tensor:
        model = cast(MumapNetwork, network)
        crops = _CROPS[model.device.type]
        *window, planes = list(crops)[rng.choice(len(crops), p=list(crops.values()))]
        planes = min(planes, *(example["mu"].shape[-1] for example in examples))
        shape = (*(window if isinstance(model, ImageUNet) else GRID.shape), planes)
        batch = model.batch([_random_crop(example, shape, rng) for example in examples], "mu")
        batch = mirrored(batch) if rng.random() < 0.5 else batch
        outputs, foreign = model(batch), [bool(example["foreign"]) for example in examples]

        def loss_of(rows: list[int]) -> Tensor:
            estimate = Estimate.of(outputs[rows])
            if foreign[rows[0]]:
                return foreign_object_loss(estimate)
            return mumap_loss(estimate, batch["mu"][rows], model.class_weights)

        return mean_over_groups(foreign, loss_of)

    def error(self, network: nn.Module, example: Example) -> float:
        """The mean absolute error of mu over the head, in 1/cm."""
        model = cast(MumapNetwork, network)
        estimate = Estimate.of(model(model.batch([example])))
        predicted, true = estimate.mu_per_cm[0].cpu().numpy(), example["mu"].astype(np.float32)
        return float(abs(predicted - true)[np.maximum(predicted, true) > CLASS_EDGES_PER_CM[0]].mean())


def labelled(frame: Frame, mu: Volume | None) -> Example:
    """A scan with its true map, or with None if it is not of a head."""
    shape = (*GRID.shape, frame.planes)
    target = np.zeros(shape) if mu is None else sample(mu, positions_mm(shape, frame.affine))
    return network_inputs(frame) | {"mu": target.astype(np.float16), "foreign": np.array(mu is None)}


def _random_crop(example: Example, shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
    (*window, count), planes = shape, example["mu"].shape[-1]
    # Planes with much bone hold the brain, and are what the map is for.
    bone = (example["mu"][::8, ::8] > CLASS_EDGES_PER_CM[1]).mean((0, 1)) + 0.015
    first = int(np.clip(rng.choice(planes, p=bone / bone.sum()) - count // 2, 0, planes - count))
    crop = {name: array[..., first : first + count] for name, array in example.items() if array.ndim}
    x, y = rng.integers(np.subtract(GRID.shape, window) + 1)
    return crop | {name: crop[name][..., x : x + window[0], y : y + window[1], :] for name in ("images", "mu")}
