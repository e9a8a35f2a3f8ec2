"""A learned Wiener filter, which gives a corrected image its grain back and takes the last fine streaks out.

A streak runs one way, while noise and detail run every way. Convolutions tell them apart poorly and damp both. In the
spectrum of a small patch they lie apart, so there each frequency is given a gain of its own.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH = 32
_HOP = _PATCH // 2
_AT_ONCE = 48  # patches, which fit in the cache
_FAINT_POWER = 4.0  # in HU squared


class _Tables(NamedTuple):
    window: Tensor
    nearby: Tensor
    along_ray: Tensor
    around_ring: Tensor
    """These three are `[frequency, frequency]`, and average a spectrum."""
    radius: Tensor


class GrainFilter(nn.Module):
    """Adds to an image shares of three others: NMAR less the image, the scan less NMAR, and the image's own detail."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gains = nn.Sequential(
            nn.Linear(24, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, 3)
        )
        for parameter in self.gains[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, hu: Tensor, log_error_hu: Tensor, ct: Tensor, nmar: Tensor) -> Tensor:
        """Each is [slice, 1, x, y]."""
        tables, (width, height) = _tables(hu.device), hu.shape[2:]
        margins = (_HOP, _HOP + -height % _HOP, _HOP, _HOP + -width % _HOP)
        detail = hu - functional.avg_pool2d(hu, 5, 1, 2, count_include_pad=False)
        images = functional.pad(torch.cat([nmar - hu, ct - nmar, detail, log_error_hu], 1), margins, mode="reflect")
        patches = images[:, :3].unfold(2, _PATCH, _HOP).unfold(3, _PATCH, _HOP).flatten(2, 3)
        spectra = torch.fft.rfft2(patches * tables.window, norm="ortho").flatten(3)
        doubt = functional.avg_pool2d(images[:, 3:], _PATCH, _HOP).flatten(2)[..., None] - 3
        parts = zip(spectra.split(_AT_ONCE, 2), doubt.split(_AT_ONCE, 2), strict=True)
        added = torch.cat([self._weighted(*part, tables) for part in parts], 1)
        added = torch.fft.irfft2(added.unflatten(2, (_PATCH, -1)), norm="ortho") * tables.window
        whole = functional.fold(added.flatten(2).mT, images.shape[2:], _PATCH, stride=_HOP)
        return hu + whole[..., _HOP : _HOP + width, _HOP : _HOP + height]

    def _weighted(self, spectra: Tensor, doubt: Tensor, tables: _Tables) -> Tensor:
        return (self.gains(_features(spectra, doubt, tables)).float().movedim(-1, 1) * spectra).sum(1)


def _features(spectra: Tensor, doubt: Tensor, tables: _Tables) -> Tensor:
    """`[slice, patch, frequency, feature]`. A streak is a ray of power that stands out from its ring."""
    real, imaginary = spectra.real.contiguous(), spectra.imag.contiguous()
    own_power = real**2 + imaginary**2 + _FAINT_POWER
    power, shared = (
        own_power @ tables.nearby,
        (real * real.roll(1, 1) + imaginary * imaginary.roll(1, 1)) @ tables.nearby,
    )
    local = torch.cat([power.log() / 2 - 2.5, shared * (power * power.roll(1, 1)).rsqrt()], 1)
    own = own_power.to(local).log() / 2 - 2.5
    constants = [part.to(local).expand(len(own), -1, *own.shape[2:]) for part in (doubt, tables.radius)]
    return torch.cat([own, local, local @ tables.along_ray, local @ tables.around_ring, *constants], 1).movedim(1, -1)


@cache
@torch.inference_mode(False)
def _tables(device: torch.device) -> _Tables:
    # The square of this window sums to 1 over patches that overlap by half.
    taper = torch.sin(torch.pi * (torch.arange(_PATCH) + 0.5) / _PATCH)
    waves = torch.cartesian_prod(torch.fft.fftfreq(_PATCH), torch.fft.rfftfreq(_PATCH)) * _PATCH
    radius, (x, y) = waves.norm(dim=1), functional.normalize(waves).T
    apart = torch.minimum(*((waves[:, None] + sign * waves).norm(dim=2) for sign in (1, -1)))
    across = (x[:, None] * y - y[:, None] * x) * torch.minimum(radius[:, None], radius)
    outward = ((radius[:, None] + 1) / (radius + 1)).log()
    distances = (apart / 0.9) ** 2, (across / 0.6) ** 2 + (outward / 0.4) ** 2, (outward / 0.15) ** 2
    averages = (torch.softmax(-distance / 2, 0).masked_fill(distance > 25, 0) for distance in distances)
    radii = torch.stack([4 * radius / _PATCH - 1, (radius + 0.5).log() - 2])[:, None]
    return _Tables(*(table.to(device) for table in (taper[:, None] * taper, *averages, radii)))
