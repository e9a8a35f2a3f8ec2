"""A 2D U-Net shaped for a CPU: residual 3 x 3 convolutions and nothing else.

It has no normalisation layers. They would cost as much as the convolutions, and would make one pixel's result depend
on the batch or on how far the image extends.
"""

from collections.abc import Sequence
from itertools import pairwise, zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional


class UNet(nn.Module):
    """[batch, channel, height, width] of any size in and out. It starts as the zero function.

    `widths` are the channels of each level, best in multiples of 16. The first level already works on
    patches of `patch` pixels a side, which keeps the full resolution at a fraction of the cost. Every level has
    a block on the way down and one on the way up; `extra_blocks` adds more on the way down.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        patch: int,
        deep_blocks: int,
        extra_blocks: Sequence[int],
    ) -> None:
        super().__init__()
        self.patch = patch
        self.multiple = patch * 2 ** (len(widths) - 1)
        self.stem = nn.Conv2d(inputs * patch**2, widths[0], 3, padding=1)
        self.encoders = nn.ModuleList(_Residual(width) for width in widths[:-1])
        self.extras = nn.ModuleList(
            nn.Sequential(*(_Residual(width) for _ in range(count)))
            for width, count in zip_longest(widths[:-1], extra_blocks, fillvalue=0)
        )
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.bottom = nn.Sequential(*(_Residual(widths[-1]) for _ in range(deep_blocks)))
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(_Residual(width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], outputs * patch**2, 3, padding=1)
        for layer in (self.stem, *self.downs, *self.ups):
            _initialise(layer, "linear")
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        if height % self.multiple or width % self.multiple:
            images = functional.pad(images, (0, -width % self.multiple, 0, -height % self.multiple), mode="replicate")
        features = self._stem_on_patches(images)
        skips = []
        for encoder, extra, down in zip(self.encoders, self.extras, self.downs, strict=True):
            skips.append(extra(encoder(features)))
            features = down(skips[-1])
        features = self.bottom(features)
        for decoder, up in zip(reversed(self.decoders), reversed(self.ups), strict=True):
            features = decoder(functional.interpolate(up(features), scale_factor=2.0).add_(skips.pop()))
        return functional.pixel_shuffle(self.head(features), self.patch)[..., :height, :width].float()

    def _stem_on_patches(self, images: Tensor) -> Tensor:
        """Spreading the weights out is the same as cutting the images into patches, and copies far less."""
        kind = images.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else images.dtype
        weight = functional.pixel_shuffle(self.stem.weight, self.patch)
        images = images.to(dtype, memory_format=torch.channels_last)
        return functional.conv2d(images, weight, self.stem.bias, stride=self.patch, padding=self.patch)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        _initialise(self.first, "relu")
        _initialise(self.second, "linear", gain=0.3)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


def _initialise(layer: nn.Module, followed_by: str, gain: float = 1.0) -> None:
    for name, parameter in layer.named_parameters():
        if name == "bias":
            nn.init.zeros_(parameter)
        else:
            nn.init.kaiming_normal_(parameter, nonlinearity=followed_by).data.mul_(gain)  # type: ignore[arg-type]
