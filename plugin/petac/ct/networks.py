"""The networks of DLI-MAR, on images, and DLP-MAR, on projections.

An architecture names its `backbone` (`unet`, or the paper's `highresnet`) and its `inputs`: `ct`, `nmar` or `both` as
in the paper, or `all`, which adds what else is known of the slice. With `streaks`, an image network is also told where
the metal lies from each pixel. With `grain`, its image then goes through a `GrainFilter` of that width.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from petac.ct.features import (
    IMAGE_FEATURES,
    STREAK_FEATURES,
    Batch,
    compressed,
    doubled,
    image_features,
    streak_features,
)
from petac.ct.grain import GrainFilter
from petac.ct.trace import Reprojection
from petac.imaging.hounsfield import CT_CEILING_HU
from petac.learning.unet import UNet
from petac.tomo import differentiable

_PROJECTION_TRUST = 0.7  # on scanners that it has not seen, the network does best with some of NMAR left in
_PAPER_INPUTS = {"ct": ("ct",), "nmar": ("nmar",), "both": ("ct", "nmar")}


class Findings(NamedTuple):
    """Each is [slice, 1, x, y]."""

    hu: Tensor
    log_error_hu: Tensor
    metal_logit: Tensor
    contrast_logit: Tensor
    log_metal_mu: Tensor


class ImageNetwork(nn.Module):
    """Corrects the image and, since the artefact's strength tells of its cause, finds the metal and its mu too."""

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.inputs = _PAPER_INPUTS.get(architecture["inputs"])
        self.squared_loss = architecture["backbone"] == "highresnet"
        self.streaks = architecture.get("streaks", False)
        features = len(self.inputs) if self.inputs else IMAGE_FEATURES + STREAK_FEATURES * self.streaks
        self.backbone = _backbone(architecture, features, outputs=6)
        self.grain = GrainFilter(architecture["grain"]) if "grain" in architecture else None

    def with_grain(self, findings: Findings, batch: Batch) -> Tensor:
        """The finished image. It is apart from `forward`, so that it can be had once for the mean of several runs."""
        if self.grain is None:
            return findings.hu
        scan = batch["ct"].clamp(max=CT_CEILING_HU)
        return self.grain(findings.hu.detach(), findings.log_error_hu.detach(), scan, batch["nmar"])

    def forward(self, batch: Batch) -> Findings:
        images = {"ct": batch["ct"].clamp(max=CT_CEILING_HU), "nmar": batch["nmar"]}
        change, trust, error, metal, contrast, mu = self.backbone(self._features(batch, images)).float().split(1, dim=1)
        hu = images[self.inputs[-1] if self.inputs else "nmar"] + 100 * change
        if not self.inputs:
            # Near mild metal the scan itself is better than NMAR, and this is the short way back to it.
            hu = hu + 0.5 * trust * (images["ct"] - images["nmar"]).clamp(-600, 600)
        return Findings(hu, error + 3, 3 * metal - 4, 3 * contrast - 5, 0.5 * mu - 0.4)

    def _features(self, batch: Batch, images: Batch) -> Tensor:
        features = [images[name] / 1000 for name in self.inputs] if self.inputs else image_features(batch, **images)
        return torch.cat(features + (streak_features(batch) if self.streaks else []), 1)


class ProjectionNetwork(nn.Module):
    """Corrects the re-projection at half the resolution, and adds the reconstructed change to the whole image."""

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.inputs = _PAPER_INPUTS.get(architecture["inputs"])
        self.squared_loss = architecture["backbone"] == "highresnet"
        self.backbone = _backbone(architecture, len(self.inputs) if self.inputs else 4, outputs=1)

    def forward(self, batch: Batch) -> tuple[Tensor]:
        """The image alone, in the place that it has among `Findings`."""
        images = {"ct": batch["ct"].clamp(max=CT_CEILING_HU), "nmar": batch["nmar"]}
        scanner = Reprojection(images["ct"].shape[-1] // 2)

        def project(*planes: Tensor) -> tuple[Tensor, ...]:
            stack = torch.cat(planes, 1).permute(2, 3, 0, 1)
            return differentiable.project(stack, scanner.grid, scanner.beam).permute(2, 3, 0, 1).split(1, dim=1)

        coarse = {name: functional.avg_pool2d(image, 2) + 1000 for name, image in images.items()}
        if self.inputs:
            features = [sinogram / 1e5 for sinogram in project(*(coarse[name] for name in self.inputs))]
        else:
            bright = functional.max_pool2d(batch["bright"], 2)
            tissue = torch.lerp(coarse["ct"], coarse["nmar"], bright)
            measured, interpolated, nmar, metal = project(tissue, batch["interpolated"] + 1000, coarse["nmar"], bright)
            edges = nmar - functional.avg_pool2d(nmar, (1, 9), 1, (0, 4))
            features = [compressed(part, 1500) for part in (measured - nmar, interpolated - nmar, edges)]
            features.append(compressed(metal, 2))
        change = 1000 * self.backbone(torch.cat(features, 1)).float().permute(2, 3, 0, 1)
        change = differentiable.fbp(change, scanner.grid, scanner.beam).permute(2, 3, 0, 1)
        if not (self.training or self.inputs):
            change = _PROJECTION_TRUST * change
        return (images[self.inputs[-1] if self.inputs else "nmar"] + doubled(change),)


def as_batch(examples: Sequence[Mapping[str, np.ndarray]], network: nn.Module) -> dict[str, Tensor]:
    device = next(network.parameters()).device
    stacks = {name: np.stack([np.atleast_2d(example[name]) for example in examples]) for name in examples[0]}
    return {name: torch.from_numpy(stack).to(device).float()[:, None] for name, stack in stacks.items()}


def _backbone(architecture: Mapping[str, Any], inputs: int, outputs: int) -> nn.Module:
    if architecture["backbone"] == "unet":
        blocks = architecture["deep_blocks"], architecture.get("extra_blocks", ())
        return UNet(inputs, outputs, architecture["widths"], 2, *blocks)
    from monai.networks.nets import HighResNet

    return HighResNet(2, inputs, outputs).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
