"""The 3D U-Net of "Direct Estimation of Attenuation Information from Sinograms", and the three it is compared with.

Its encoder works on the sinogram and its decoder on the image. Filtered back-projection carries each feature map
from one to the other. Here it lands on the decoder's own grid, so the paper's zoom and crop are not needed.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from petac.mumap.frame import BEAM, GRID, PIXEL_MM
from petac.mumap.networks import OUTPUTS, Activation, Inputs, MumapNetwork
from petac.tomo.differentiable import fbp
from petac.tomo.geometry import Grid, ParallelBeam

_KERNELS = (7, 5, 5, 3)


class PaperUNet(MumapNetwork):
    """`widths` are those of the four levels and the bottleneck; `dropout` is for encoder, bottleneck and decoder."""

    class_weights = (0.0348, 0.0614, 0.9038)

    def __init__(
        self,
        widths: Sequence[int],
        skips: Literal["fbp", "plain", "none"],
        source: Literal["sinogram", "images"] = "sinogram",
        dropout: Sequence[float] = (0, 0, 0),
    ) -> None:
        super().__init__()
        self.reads, self.skips = (source,), skips
        *levels, deepest = widths
        self.encoders = nn.ModuleList(
            _block(before, width, dropout[0], kernel, stride=2)
            for before, width, kernel in zip([1, *levels], levels, _KERNELS, strict=False)
        )
        self.bottleneck = _block(levels[-1], deepest, dropout[1])
        self.ups = nn.ModuleList(nn.ConvTranspose3d(coarse, fine, 2, stride=2) for fine, coarse in pairwise(levels))
        self.ups.append(nn.Conv3d(deepest, levels[-1], 1))
        self.decoders = nn.ModuleList(_block(width * (1 + (skips != "none")), width, dropout[2]) for width in levels)
        self.head = nn.ConvTranspose3d(levels[0], OUTPUTS, 2, stride=2)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, inputs: Inputs) -> Tensor:
        # Of the two reconstructions, the paper's baseline takes OSEM's.
        features = inputs["sinogram"][:, None] if "sinogram" in self.reads else inputs["images"][:, 1:]
        planes, encoded = features.shape[-1], []
        for encoder in self.encoders:
            encoded.append(features := encoder(features))
        features = self.bottleneck(features)
        for level in reversed(range(len(encoded))):
            zoom = 2 ** (level + 1)
            grid = Grid((-(-GRID.shape[0] // zoom), -(-GRID.shape[1] // zoom)), (zoom * PIXEL_MM, zoom * PIXEL_MM))
            shape = (*grid.shape, encoded[level].shape[-1])
            features = self.ups[level](features)
            features = _resized(features, shape) if level == len(encoded) - 1 else features[(..., *map(slice, shape))]
            if self.skips != "none":
                skip = _reconstructed(encoded[level], grid) if self.skips == "fbp" else _resized(encoded[level], shape)
                features = torch.cat([features, skip.to(features.dtype)], 1)
            features = self.decoders[level](features.contiguous(memory_format=torch.channels_last_3d))
        return self.head(features)[..., :planes]


def _block(inputs: int, width: int, dropout: float, kernel: int = 3, stride: int = 1) -> nn.Module:
    first = nn.Conv3d(inputs, width, kernel, stride, kernel // 2)
    second = nn.Conv3d(width, width, 3, padding=1)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(first, Activation(width), second, Activation(width), nn.Dropout3d(dropout))


def _resized(features: Tensor, shape: tuple[int, ...]) -> Tensor:
    return features if features.shape[2:] == shape else functional.interpolate(features, shape)


def _reconstructed(features: Tensor, grid: Grid) -> Tensor:
    """`[batch, channel, view, bin, plane]` to `[batch, channel, x, y, plane]`."""
    views, bins = features.shape[2:4]
    image = fbp(features.permute(2, 3, 0, 4, 1), grid, ParallelBeam.even(views, bins, grid.pixel_mm[0]))
    # A line integral through a head is about a hundred mm times the image's values.
    return (BEAM.shape[1] * PIXEL_MM / 4) * image.permute(2, 4, 0, 1, 3)
