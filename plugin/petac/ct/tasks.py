"""How the DLI-MAR and DLP-MAR networks are trained."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from petac.ct.examples import METAL, PADDING, simulated_example
from petac.ct.features import COARSE, Batch
from petac.ct.losses import findings_loss, image_loss, structure_loss, texture_loss, tissue_weight
from petac.ct.networks import Findings, ImageNetwork, ProjectionNetwork, as_batch
from petac.ct.planes import grown, halved
from petac.ct.simulate import simulate_slice
from petac.imaging.hounsfield import CT_CEILING_HU
from petac.learning.groups import mean_over_groups
from petac.learning.task import Example, Preset, SiteCase, Split, Task

# Small crops teach a CPU more in its time. Whole slices show the streaks that tell of the material.
_CROPS = {"cpu": (128, 160, 192, 192, 256, 384), "cuda": (160, 256, 384, 384, 512, 512, 512)}
_GRAIN_CROP = 128
_AROUND = 64  # coarse pixels
_HU_PER_MASK_ERROR = 100.0


def _paper_presets(batch_size: int) -> dict[str, Preset]:
    """The MAR paper's HighResNet, with its L2 loss and Adam from 0.06 down to 0.01, for each choice of input."""
    return {
        f"paper-{inputs}": Preset(
            {"backbone": "highresnet", "inputs": inputs},
            20_000,
            batch_size,
            0.06,
            schedule="linear",
            final_learning_rate=0.01,
        )
        for inputs in ("ct", "nmar", "both")
    }


class _MarTask(Task):
    def simulate(self, anatomy: Path | None, split: Split, rng: np.random.Generator) -> Example:
        return simulated_example(simulate_slice(anatomy, split, rng), rng)

    def learn_from(self, case: SiteCase, rng: np.random.Generator) -> Iterator[Example]:
        from petac.ct.site_examples import site_examples  # reads users' files, which a bare machine need not

        return site_examples(case, rng, with_masks=isinstance(self, DliTask))


class DliTask(_MarTask):
    name = "dli_mar"
    _architecture: Mapping[str, Any] = {
        "backbone": "unet",
        "inputs": "all",
        "streaks": True,
        "widths": [48, 64, 96, 160],
        "extra_blocks": [0, 1, 1],
        "deep_blocks": 2,
        "grain": 48,
    }
    _large: Mapping[str, Any] = {**_architecture, "widths": [64, 96, 128, 160, 192], "extra_blocks": [0, 1, 2, 1]}
    presets: Mapping[str, Preset] = {
        "default": Preset(_architecture, 25_000, 4, 1.2e-3, weight_decay=0.05, schedule="linear", optimizer="muon"),
        "large": Preset(_large, 20_000, 12, 1.2e-3, weight_decay=0.05, schedule="linear", optimizer="muon"),
        "grain": Preset(_architecture, 4_000, 1, 3e-3, schedule="linear", fixed=("backbone",)),
        # Rehearsal does not reach the grain filter.
        "site": Preset(_architecture, 2_000, 4, 2.5e-4, schedule="linear", optimizer="muon", fixed=("grain",)),
        **_paper_presets(batch_size=4),
    }

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        return ImageNetwork(architecture)

    def loss(self, network: nn.Module, examples: Sequence[Example], rng: np.random.Generator) -> Tensor:
        crops = _CROPS[next(network.parameters()).device.type]
        size = min(rng.choice(crops), *(len(example["ct"]) for example in examples))
        batch = _turned(as_batch([_cropped(example, size, rng) for example in examples], network), rng)
        model = cast(ImageNetwork, network)
        findings, weight = model(batch), tissue_weight(batch)
        loss = image_loss(findings.hu, batch, weight, model.squared_loss) + findings_loss(findings, batch, weight)
        if model.squared_loss:
            return loss
        loss = loss + 4 * structure_loss(findings.hu, batch, weight)
        if model.grain is None:
            return loss + texture_loss(findings.hu, batch)
        return loss + _grain_loss(model, findings, batch, rng)

    def error(self, network: nn.Module, example: Example) -> float:
        """The error in HU, plus 1 for each percent of Dice that the mask lacks."""
        findings = network(batch := as_batch([_arrays(example)], network))
        hu = cast(ImageNetwork, network).with_grain(findings, batch)
        found, metal = findings.metal_logit[0, 0].cpu().numpy() > 0, example["kind"] == METAL
        return 1 + _rmse_hu(hu, example) + _HU_PER_MASK_ERROR * dice_lacking(found, metal)


class DlpTask(_MarTask):
    name = "dlp_mar"
    _architecture: Mapping[str, Any] = {
        "backbone": "unet",
        "inputs": "all",
        "widths": [32, 48, 64, 96],
        "deep_blocks": 1,
    }
    presets: Mapping[str, Preset] = {
        "default": Preset(_architecture, 3_000, 2, 1.5e-3, weight_decay=0.03, schedule="linear", optimizer="muon"),
        **_paper_presets(batch_size=2),
    }

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        return ProjectionNetwork(architecture)

    def loss(self, network: nn.Module, examples: Sequence[Example], rng: np.random.Generator) -> Tensor:
        def loss_of(rows: list[int]) -> Tensor:
            batch = _turned(as_batch([_arrays(examples[row]) for row in rows], network), rng)
            return image_loss(network(batch)[0], batch, tissue_weight(batch), bool(network.squared_loss))

        # It takes whole slices, and a site's come in several sizes.
        return mean_over_groups([len(example["ct"]) for example in examples], loss_of)

    def error(self, network: nn.Module, example: Example) -> float:
        return _rmse_hu(network(as_batch([_arrays(example)], network))[0], example)


def _grain_loss(network: ImageNetwork, findings: Findings, batch: Batch, rng: np.random.Generator) -> Tensor:
    """The filter has few weights, so a small piece of one slice is enough for each step."""
    size = batch["ct"].shape[-1]
    x, y = rng.integers(max(size - _GRAIN_CROP, 0) // 2 + 1, size=2) * 2

    def piece(images: Tensor) -> Tensor:
        coarseness = size // images.shape[-1]
        side = _GRAIN_CROP // coarseness
        return images[:1, :, x // coarseness :, y // coarseness :][..., :side, :side]

    pieces = {name: piece(batch[name]) for name in ("ct", "nmar", "truth", "kind", "bright", "nearness")}
    batch = pieces | {"known": batch["known"][:1]}
    hu, weight = network.with_grain(Findings(*map(piece, findings)), batch), tissue_weight(batch)
    return 0.3 * (image_loss(hu, batch, weight) + 8 * structure_loss(hu, batch, weight) + texture_loss(hu, batch) / 3)


def _arrays(example: Example) -> dict[str, np.ndarray]:
    """The same arrays for every example, whether or not its truth is known."""
    unknown = {"truth": example["nmar"], "metal_mu": np.zeros(example["ct"].shape, np.float16)}
    arrays = unknown | dict(example) | {"known": np.array("truth" in example)}
    del arrays["foci"]
    return arrays


def _cropped(example: Example, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    whole = len(example["ct"])
    corner = np.clip(rng.choice(example["foci"]) - rng.uniform(0.2, 0.8, 2) * size, 0, whole - size).astype(int)
    corner -= corner % COARSE

    def crop(array: np.ndarray) -> np.ndarray:
        (x, y), side = corner * len(array) // whole, size * len(array) // whole
        return array[x : x + side, y : y + side]

    # Streaks come from metal outside the crop too.
    (x, y), side = corner // COARSE, size // COARSE + 2 * _AROUND
    around = np.pad(halved(halved(example["bright"])), _AROUND)[x : x + side, y : y + side]
    cropped = {name: crop(array) if array.ndim else array for name, array in _arrays(example).items()}
    return cropped | {"metal_around": around}


def _turned(batch: Batch, rng: np.random.Generator) -> Batch:
    """One of the square's eight symmetries, applied on the device."""
    flips, transposed = [axis for axis in (2, 3) if rng.random() < 0.5], rng.random() < 0.5
    return {name: (values.mT if transposed else values).flip(flips).contiguous() for name, values in batch.items()}


def dice_lacking(found: np.ndarray, metal: np.ndarray) -> float:
    """Ten pixels are added to the area, so that one pixel of a clip does not count as half an implant."""
    return float((found ^ metal).sum() / (found.sum() + metal.sum() + 10))


def _rmse_hu(hu: Tensor, example: Example) -> float:
    if "truth" not in example:
        return 0.0
    tissue = (example["truth"] > -500) & (example["kind"] != PADDING) & ~grown(example["kind"] == METAL, 2)
    error = hu[0, 0].cpu().numpy() - np.minimum(example["truth"], CT_CEILING_HU)
    return float(np.sqrt(np.mean(error[tissue] ** 2)))
