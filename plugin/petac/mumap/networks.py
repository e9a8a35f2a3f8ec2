"""What every mu-map network takes and gives, and the default one: a 3D U-Net on two reconstructions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

AIR, SOFT_TISSUE, BONE = range(3)
OUTPUTS = 7

Inputs = Mapping[str, Tensor]
"""A batch of what `network_inputs` gives."""


@dataclass(frozen=True)
class Estimate:
    """Each is `[batch, x, y, plane]`, after a class axis for `logits`."""

    logits: Tensor
    mu_per_cm: Tensor
    error_per_cm: Tensor
    """The expected absolute error of mu."""
    foreign: Tensor
    """The log odds that the subject is not a head, at every second voxel."""

    @classmethod
    def of(cls, outputs: Tensor) -> "Estimate":
        logits, rest = outputs.float().contiguous().split([3, 4], 1)
        soft, dense, error, foreign = rest.unbind(1)
        air, _, bone = (logits := 3 * logits).softmax(1).unbind(1)
        # Building mu on the classes makes air exactly empty, and leaves the network only small corrections to learn.
        mu = (1 - air) * (0.097 + 0.01 * soft) + bone * (0.04 + 0.02 * dense)
        return cls(logits, mu, 0.004 * error.clamp(-5, 4).exp(), 2 * foreign[:, ::2, ::2, ::2] - 2)


class MumapNetwork(nn.Module):
    """Takes `Inputs`, and gives `[batch, OUTPUTS, x, y, plane]` for `Estimate.of`."""

    reads: tuple[str, ...]
    class_weights: tuple[float, float, float] | None = None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def batch(self, scans: Sequence[Mapping[str, np.ndarray]], *also: str) -> dict[str, Tensor]:
        """The arrays that it reads, and those named, of scans of one shape."""
        return {
            name: torch.stack([torch.from_numpy(scan[name]).to(self.device).float() for scan in scans])
            for name in (*self.reads, *also)
        }


def mirrored(batch: Inputs) -> dict[str, Tensor]:
    """The same inputs and targets with left and right exchanged."""
    flipped = {name: values.flip(-3) if values.ndim > 3 else values for name, values in batch.items()}
    if "sinogram" in batch:
        # The view at an angle becomes the one at half a turn less that angle.
        flipped["sinogram"] = torch.cat([batch["sinogram"][:, :1].flip(2), flipped["sinogram"][:, :-1]], 1)
    return flipped


class ImageUNet(MumapNetwork):
    """Works on cubes of eight voxels, which keeps the full resolution at an eighth of the cost."""

    reads = ("images", "conditions")

    def __init__(self, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        self.stem = nn.Conv3d(16, widths[0], 3, padding=1)
        self.conditions = nn.Conv1d(2, widths[0], 2, stride=2)
        self.encoders = nn.ModuleList(
            nn.Sequential(*(Residual(width) for _ in range(count))) for width, count in zip(widths, blocks, strict=True)
        )
        self.downs = nn.ModuleList(nn.Conv3d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv3d(coarse, 8 * fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(Residual(width) for width in widths[:-1])
        self.context = nn.Sequential(nn.Linear(widths[-1], widths[-1]), nn.Tanh(), nn.Linear(widths[-1], widths[-1]))
        self.head = nn.Sequential(nn.Conv3d(widths[0], 96, 1), Activation(96), nn.Conv3d(96, 8 * OUTPUTS, 1))
        for layer in (self.stem, *self.downs):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        # All eight voxels of a cube start alike, or a chequered pattern would first have to be unlearnt.
        for parameter in (*self.ups.parameters(), *self.head[-1].parameters()):
            parameter.data = parameter.data[: len(parameter) // 8].repeat(8, *[1] * (parameter.ndim - 1))
        self.stem.weight.data = self.stem.weight.data[:, :2].repeat(1, 8, 1, 1, 1) / 2
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, inputs: Inputs) -> Tensor:
        planes = inputs["images"].shape[-1]
        # Planes past the scanner's ends look like planes too noisy to tell anything.
        images = functional.pad(2 * inputs["images"] - 1, (0, -planes % self.multiple))
        conditions = functional.pad(inputs["conditions"], (0, -planes % self.multiple), value=2.0)
        features = self.stem(_fold(images)) + self.conditions(conditions)[:, :, None, None]
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(features))
            features = down(skips[-1])
        features = self.encoders[-1](features + self.context(features.mean((2, 3, 4)))[..., None, None, None])
        for decoder, up in zip(reversed(self.decoders), reversed(self.ups), strict=True):
            features = decoder(_unfold(up(features)) + skips.pop())
        return _unfold(self.head(features))[..., :planes]


class Activation(nn.Module):
    """Normalises each voxel's channels first, without which most units die early in training.

    Unlike a batch or instance norm, it does not make a voxel depend on the size of the crop or on other scans.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        return functional.silu(self.norm(features.movedim(1, -1))).movedim(-1, 1)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.activation = nn.Conv3d(width, width, 3, padding=1), Activation(width)
        self.second = nn.Conv3d(width, width, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(self.first.weight, nonlinearity="relu")

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.activation(self.first(features))).add_(features)


def _fold(volume: Tensor) -> Tensor:
    """Each cube of eight voxels becomes one voxel with eight times the channels, stored channels last."""
    batch, channels, x, y, z = volume.shape
    cubes = volume.reshape(batch, channels, x // 2, 2, y // 2, 2, z // 2, 2).permute(0, 2, 4, 6, 3, 5, 7, 1)
    return cubes.reshape(batch, x // 2, y // 2, z // 2, -1).movedim(-1, 1)


def _unfold(volume: Tensor) -> Tensor:
    batch, _, x, y, z = volume.shape
    cubes = volume.movedim(1, -1).reshape(batch, x, y, z, 2, 2, 2, -1).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return cubes.reshape(batch, 2 * x, 2 * y, 2 * z, -1).movedim(-1, 1)
