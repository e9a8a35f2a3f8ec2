"""The simulated scanner and metal whose artefact looks most like that of a real slice.

Other settings may give the same artefact, so a fit is good for simulating, and is no measurement of the scanner.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy import ndimage

from petac.ct.materials import METALS
from petac.ct.nmar import BRIGHT_HU
from petac.ct.planes import padding
from petac.ct.simulator.canvas import Canvas
from petac.ct.simulator.implants import Insert
from petac.ct.simulator.scanner import CtScanner
from petac.imaging.hounsfield import AIR_HU, CT_CEILING_HU

# In the order of their effect. Each is moved along its list for as long as that helps.
_SHADING: dict[str, tuple[Any, ...]] = {
    "scatter_share": (0.001, 0.005, 0.015, 0.035, 0.06, 0.1),
    "kvp": (80, 100, 120, 140),
    "material": tuple(name for name in METALS if name != "cocr"),  # which shades as iron does
}
_STREAKS: dict[str, tuple[Any, ...]] = {
    "geometry": ((1.0, 1.4, 1.1), (1.3, 1.1, 1.1), (1.5, 0.8, 1.3), (1.95, 0.8, 1.45), (2.3, 0.7, 1.2)),
    "photons": (2e4, 5e4, 1.5e5, 4e5, 1.5e6, 6e6),
    "window": ("sharp", "ramp", "shepp-logan", "cosine", "hann"),
    "blur_bins": (0.1, 0.4, 0.8),
}
_CHOICES = _SHADING | _STREAKS
_RINGS_MM = (4, 15, 35, 70, 130)
_SCALES_PIXELS = (0.6, 1.2, 2.5)
_FAINT_HU = 100.0


@dataclass(frozen=True)
class Fit:
    scanner: CtScanner
    material: str

    def choice(self, name: str) -> Any:
        return self.material if name == "material" else getattr(self.scanner, name)

    def stepped(self, name: str, steps: int) -> "Fit":
        """With one setting that many places along its choices, or at their end."""
        choices = _CHOICES[name]
        value = choices[np.clip(choices.index(self.choice(name)) + steps, 0, len(choices) - 1)]
        if name == "material":
            return replace(self, material=value)
        return replace(self, scanner=replace(self.scanner, **{name: value}))

    def varied(self, rng: np.random.Generator) -> "Fit":
        """A neighbour, since no fit is exact."""
        return self.stepped(str(rng.choice(list(_CHOICES))), int(rng.choice([-1, 1])))


def fit_scanner(ct: np.ndarray, tissue: Canvas, cover: np.ndarray) -> Fit:
    """From a slice, a guess of it with no metal, and the share of each pixel that its metal fills."""
    distance_mm = ndimage.distance_transform_edt(cover < 0.5) * tissue.pixel_mm
    rings = np.digitize(distance_mm, _RINGS_MM) * (tissue.values > -500)
    real_shading, real_streaks = _appearance(ct, tissue.values, rings)
    weight = ((tissue.values > -500) / (1 + distance_mm / _RINGS_MM[1]) ** 2)[::2, ::2]

    @cache
    def misfits(fit: Fit) -> np.ndarray:
        scanned, _ = fit.scanner.scan(tissue, [Insert(fit.material, cover)], np.random.default_rng(0))
        shading, streaks = _appearance(scanned, tissue.values, rings)
        return np.array([np.average(abs(shading - real_shading), weights=weight), abs(streaks - real_streaks).mean()])

    floor_hu, ceiling_hu = int(min(ct.min(), AIR_HU)), int(ct.max()) if ct.max() >= BRIGHT_HU else CT_CEILING_HU
    best = Fit(
        CtScanner(noise_hu=0, floor_hu=floor_hu, ceiling_hu=ceiling_hu, round_field=bool(padding(ct).any())), "iron"
    )
    for name in (*_SHADING, *_STREAKS, *_SHADING):
        # Left to mend the streaks too, the first settings would end far from what the shading says.
        shares = (1, 0) if name in _SHADING else (1, 0.5)
        for steps in (1, -1):
            while misfits(other := best.stepped(name, steps)) @ shares < misfits(best) @ shares:
                best = other
    return best


def _appearance(ct: np.ndarray, tissue: np.ndarray, rings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The artefact's smooth part, and the logarithm of its streaks' strength by scale and ring around the metal.

    Streaks are partly noise, so they cannot be compared pixel by pixel.
    """
    artefact = ct - tissue
    layers = [artefact, *(ndimage.gaussian_filter(artefact, scale, truncate=2.5) for scale in _SCALES_PIXELS)]
    pixels = np.bincount(rings.ravel())[1:] + 1
    strength_hu = [np.bincount(rings.ravel(), abs(band).ravel())[1:] / pixels for band in np.diff(layers, axis=0)]
    return np.arcsinh(layers[-1][::2, ::2] / _FAINT_HU), np.log(np.add(strength_hu, 1))
