"""A polychromatic fan-beam scan of a slice with implants.

The patient's slice is a CT already, with its own noise and blur. So only what the implants change is reconstructed, and
added to it: the truth then shares the input's noise, and a network gains nothing by smoothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac.ct.planes import grown
from petac.ct.simulator.canvas import Canvas
from petac.ct.simulator.implants import Insert
from petac.ct.simulator.spectra import BONE, WATER, detected_spectrum, mu_per_mm
from petac.learning.draws import log_uniform
from petac.tomo.filters import Window
from petac.tomo.geometry import FanBeam, Grid
from petac.tomo.on_device import fbp, project

# Views for each pixel of the image's side, the bin in pixels, and the source's distance in image widths.
# They are few, so that their ray tables are built once.
_GEOMETRIES = ((1.5, 0.8, 1.3), (1.95, 0.6, 1.1), (1.95, 0.8, 1.45), (1.95, 1.1, 1.9), (2.3, 0.7, 1.2), (2.8, 1.0, 1.6))
_WINDOWS: tuple[Window, ...] = ("sharp", "ramp", "shepp-logan", "shepp-logan", "cosine", "cosine", "hann")
_CORTEX_HU = 1700
_SAMPLING_VARIANCE = 0.22  # in square pixels: that of a pixel, and of interpolating between two
_REFERENCE_MU_PER_MM = 0.02


@dataclass(frozen=True)
class CtScanner:
    """The defaults are an ordinary 120 kVp scan."""

    geometry: tuple[float, float, float] = _GEOMETRIES[2]
    window: Window = "shepp-logan"
    kvp: int = 120
    aluminium_mm: float = 7.0
    photons: float = 4e5
    """On an unattenuated ray."""
    electronic_noise: float = 4.0
    least_signal: float = 1.0
    """Both in photons; a weaker reading is raised to `least_signal` before its logarithm is taken."""
    smooths_weak_signal: bool = False
    scatter_share: float = 0.005
    """What scatter correction leaves, against the primary beam; negative if it takes too much."""
    blur_bins: float = 0.4
    blur_views: float = 0.0
    bowtie: float = 0.0
    """The attenuation that the filter adds at the edge of the field."""
    calibrated_mm: float = 500.0
    overshoot: float = 0.0
    """The water correction is a polynomial, which strays past the thickest calibration phantom."""
    noise_hu: float = 10.0
    ceiling_hu: int = 3071
    floor_hu: int = -1024
    round_field: bool = True

    @classmethod
    def random(cls, rng: np.random.Generator) -> "CtScanner":
        return cls(
            geometry=_GEOMETRIES[rng.integers(len(_GEOMETRIES))],
            window=_WINDOWS[rng.integers(len(_WINDOWS))],
            kvp=int(rng.choice([80, 100, 120, 140], p=[0.06, 0.16, 0.6, 0.18])),
            aluminium_mm=rng.uniform(3, 14),
            photons=log_uniform(rng, 1.2e5, 1e7),
            electronic_noise=log_uniform(rng, 0.5, 12),
            least_signal=log_uniform(rng, 0.02, 8),
            smooths_weak_signal=rng.random() < 0.5,
            scatter_share=log_uniform(rng, 1.5e-3, 6e-2) if rng.random() < 0.92 else -log_uniform(rng, 1e-4, 4e-3),
            blur_bins=rng.uniform(0.1, 0.8),
            blur_views=rng.uniform(0, 0.6),
            bowtie=rng.uniform(0, 3) * (rng.random() < 0.6),
            calibrated_mm=rng.uniform(400, 600),
            overshoot=log_uniform(rng, 0.005, 0.25) * (rng.random() < 0.55),
            noise_hu=log_uniform(rng, 5, 60),
            ceiling_hu=int(rng.choice([3071, 2976, 32000], p=[0.68, 0.12, 0.2])),
            floor_hu=int(rng.choice([-1024, -1000], p=[0.85, 0.15])),
            round_field=rng.random() < 0.8,
        )

    def scan(self, patient: Canvas, inserts: list[Insert], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The slice in HU with its implants, and without them."""
        size = len(patient.values)
        grid, beam = Grid.square(size, 1.0), self._beam(size)
        bone = np.clip((patient.values - 100) / _CORTEX_HU, 0, None)
        water = np.maximum(1 + patient.values / 1000 - bone * (1 + _CORTEX_HU / 1000), 0)
        tissue_mm = project(np.stack([water, bone], -1), grid, beam) * patient.pixel_mm
        clean = tissue_mm @ np.array([1, 1 + _CORTEX_HU / 1000], np.float32) * _REFERENCE_MU_PER_MM
        change, stopped = np.zeros((2, *clean.shape), np.float32)
        if inserts:
            inserts_mm = project(np.stack([insert.cover for insert in inserts], -1), grid, beam) * patient.pixel_mm
            inserts_mm = _sharpened(inserts_mm, bin_pixels=self.geometry[1])
            change, stopped = self._change_in_water_mm(tissue_mm, clean, inserts, inserts_mm, rng)
        quantum_noise = rng.standard_normal(beam.shape, np.float32) * np.exp(np.minimum(clean, 9) / 2)
        # The photons that the metal stops take their share of the truth's noise with them.
        sinograms = np.stack([change / patient.pixel_mm, quantum_noise, quantum_noise * stopped], -1)
        artefact, noise, lost_noise = np.moveaxis(fbp(sinograms, grid, beam, self.window), -1, 0)
        scale = self.noise_hu / noise[patient.values > -500].std()
        truth = patient.values + scale * noise
        return self._stored(truth + 1000 * artefact - scale * lost_noise), self._stored(truth)

    def _beam(self, size: int) -> FanBeam:
        views, bin_pixels, source = self.geometry
        half_fan_rad = np.arcsin(0.72 / source)
        bin_rad = bin_pixels / (source * size)
        return FanBeam(8 * round(views * size / 8), 2 * round(half_fan_rad / bin_rad), bin_rad, source * size)

    def _change_in_water_mm(
        self,
        tissue_mm: np.ndarray,
        clean: np.ndarray,
        inserts: list[Insert],
        inserts_mm: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """How much more water each ray seems to cross with the inserts, and the share of its photons that they stop."""
        hit = grown(inserts_mm @ np.ones(len(inserts), np.float32) > 0, 2)
        spectrum = detected_spectrum(self.kvp, self.aluminium_mm)
        arriving = np.exp(-np.minimum(tissue_mm[hit] @ np.stack([mu_per_mm(WATER), mu_per_mm(BONE)]), 30)) * spectrum
        without = arriving.sum(1)
        for insert, length_mm in zip(inserts, inserts_mm[hit].T, strict=True):
            passed = np.exp(-np.minimum(np.outer(length_mm, mu_per_mm(insert.material)), 25))
            arriving *= 1 - insert.thickness_share * (1 - passed)

        # The focal spot and the detector blur the signal, not its logarithm, which makes streaks along edges.
        shadow = np.ones(hit.shape, np.float32)
        shadow[hit] = arriving.sum(1) / without
        passed = ndimage.gaussian_filter(shadow, (self.blur_views, self.blur_bins), mode="wrap", radius=1)[hit]
        nearby = ndimage.uniform_filter1d(clean, hit.shape[1] // 8, axis=1)[hit]
        scatter = self.scatter_share * without * np.exp(np.minimum(clean[hit] - nearby, 3))
        off_centre = np.linspace(-1.4, 1.4, hit.shape[1], dtype=np.float32)[np.nonzero(hit)[1]]
        photons = self.photons * np.exp(-self.bowtie * np.minimum(off_centre**2, 1))
        expected = photons * (without * passed + scatter * (1 - passed))
        variance = (np.maximum(expected, 0) + self.electronic_noise**2) * (1 - passed)
        counts = expected + np.sqrt(np.maximum(variance, 0)) * rng.standard_normal(len(expected))
        if self.smooths_weak_signal:
            trust = np.clip(expected / 60, 0, 1)
            counts = trust * counts + (1 - trust) * ndimage.uniform_filter1d(np.minimum(counts, 100), 5)
        measured = np.maximum(counts, np.minimum(self.least_signal, photons * without)) / photons

        result = np.zeros((2, *hit.shape), np.float32)
        result[:, hit] = self._water_mm(measured, spectrum) - self._water_mm(without, spectrum), 1 - passed
        return result

    def _water_mm(self, signal: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
        lengths_mm = np.linspace(-100, 1600, 171)
        table = -np.log(np.exp(-np.outer(lengths_mm, mu_per_mm(WATER))) @ spectrum)
        water_mm = np.interp(-np.log(signal), table, lengths_mm)
        return water_mm + self.overshoot * _REFERENCE_MU_PER_MM * np.maximum(water_mm - self.calibrated_mm, 0) ** 2

    def _stored(self, hu: np.ndarray) -> np.ndarray:
        stored = np.rint(np.clip(hu, self.floor_hu, self.ceiling_hu)).astype(np.int16)
        if self.round_field:
            positions = np.linspace(-1, 1, len(hu))
            stored[np.hypot(positions[:, None], positions) > 1] = -1000
        return stored


def _sharpened(lengths_mm: np.ndarray, bin_pixels: float) -> np.ndarray:
    """Without the pixels' blur. A sliver of dense metal stops the beam, so a blurred implant acts as a larger one."""
    share = np.float32(min(_SAMPLING_VARIANCE / bin_pixels**2 / 2, 0.35))
    sharp = (1 + 2 * share) * lengths_mm
    sharp[:, 1:] -= share * lengths_mm[:, :-1]
    sharp[:, :-1] -= share * lengths_mm[:, 1:]
    return np.maximum(sharp, 0, out=sharp)
