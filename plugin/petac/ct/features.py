"""The images that DLI-MAR's network is shown."""

from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from petac.imaging.hounsfield import AIR_HU, CT_CEILING_HU

Batch = Mapping[str, Tensor]
"""The arrays of `examples.inputs_of`, stacked as float [slice, 1, x, y]. A crop also has `metal_around`."""

IMAGE_FEATURES, STREAK_FEATURES = 8, 6
COARSE = 4


def image_features(batch: Batch, ct: Tensor, nmar: Tensor) -> list[Tensor]:
    return [
        nmar / 600,
        ct / 1000,
        compressed(ct - nmar, 100),
        compressed(doubled(batch["interpolated"]) - nmar, 100),
        compressed(nmar - doubled(functional.avg_pool2d(nmar, 2)), 40),
        2 * batch["bright"] + torch.log(batch["ct"].clamp(min=CT_CEILING_HU) / CT_CEILING_HU),
        2 * doubled(batch["nearness"]),
        (2 * torch.log(batch["pixel_mm"] / 0.8)).expand_as(ct),
    ]


def streak_features(batch: Batch) -> list[Tensor]:
    """Streaks run along the lines that cross metal, which lies too far off for convolutions to take its bearing.

    So each pixel is told how much metal its lines cross, and the first two harmonics of that over their direction.
    Pixels at the scale's floor, where a dark streak hides its depth, are marked too.
    """
    metal = batch["metal_around"] if "metal_around" in batch else functional.avg_pool2d(batch["bright"], COARSE)
    width, height = (size // COARSE for size in batch["ct"].shape[2:])
    margin = (metal.shape[2] - width) // 2
    padded = (2 * (width + margin), 2 * (height + margin))
    spectrum = torch.fft.rfft2(metal.sqrt(), padded) * _bearing_spectra(*padded, metal.device)
    crossed, harmonics = torch.fft.irfft2(spectrum)[..., margin : margin + width, margin : margin + height].split(
        [1, 4], 1
    )
    crossed = crossed.clamp(min=0) + 1e-3
    coarse = torch.cat([crossed.log() / 2, 1.5 * harmonics / crossed], 1)
    return [functional.interpolate(coarse, scale_factor=float(COARSE)), (batch["ct"] <= AIR_HU).float()]


def compressed(values: Tensor, scale: float) -> Tensor:
    return values.sign() * torch.log1p(values.abs() / scale)


def doubled(images: Tensor) -> Tensor:
    return functional.interpolate(images, scale_factor=2.0, mode="bilinear")


@lru_cache(maxsize=16)
def _bearing_spectra(width: int, height: int, device: torch.device) -> Tensor:
    """A line's share of a pixel at distance r falls as 1 / r."""
    x, y = (torch.fft.fftfreq(size, 1 / size, device=device) for size in (width, height))
    distance, bearing = torch.hypot(x[:, None], y), torch.atan2(y, x[:, None])
    harmonics = [(distance > 0) * wave(order * bearing) for order in (2, 4) for wave in (torch.cos, torch.sin)]
    return torch.fft.rfft2(torch.stack([torch.ones_like(distance), *harmonics]) / distance.clamp(min=0.5))
