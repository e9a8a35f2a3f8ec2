"""Single-scatter simulation (Watson, IEEE TNS 47:1587, 2000), with time of flight (Watson, IEEE TNS 54:1679, 2007).

Scatter is smooth, so it is simulated between a few hundred detectors and interpolated. An oblique plane gets the
scatter of the direct plane at its middle.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import interpolate, special

from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.layout import FWHM_PER_SIGMA, Layout
from petac.pet.scatter_kernels import sum_pairs, trace_paths
from petac.pet.sinogram import scanner_affine
from petac.pet.slabs import tof_weights
from petac.tomo.geometry import Grid, centred
from petac.tomo.threads import map_threads

DEFAULT_ENERGY_RESOLUTION = 0.15
DEFAULT_WINDOW_KEV = (425.0, 650.0)

_POINTS = 1000
_DETECTORS, _VIEWS = 96, 12
_RING_MM = 40.0
_POSITION_MM = 12.0
_LEAST_MU_PER_CM = 0.004


@dataclass(frozen=True, eq=False)
class Scatter:
    """`scatter[views]` is `[view, bin, tof, plane]`. Only a few rings are kept: whole, it is as large as the counts."""

    at_rings: np.ndarray
    """`[view, bin, tof, ring]`"""
    to_planes: np.ndarray
    """`[ring, plane]`"""

    def __len__(self) -> int:
        return len(self.at_rings)

    def __getitem__(self, views: slice | int) -> np.ndarray:
        at_rings = self.at_rings[views]
        values = at_rings.reshape(-1, len(self.to_planes)) @ self.to_planes
        return np.maximum(values, 0, out=values).reshape(*at_rings.shape[:-1], -1)

    @property
    def nbytes(self) -> int:
        """Of the whole."""
        return self.at_rings[..., 0].nbytes * self.to_planes.shape[1]

    def scaled(self, by_plane: np.ndarray) -> "Scatter":
        return replace(self, to_planes=self.to_planes * by_plane.astype(np.float32))

    def flattened(self, share: float) -> "Scatter":
        """With that share spread evenly over time of flight."""
        even = self.at_rings.mean(axis=2, keepdims=True)
        return replace(self, at_rings=self.at_rings + np.float32(share) * (even - self.at_rings))

    def without_tof(self) -> "Scatter":
        return replace(self, at_rings=self.at_rings.sum(axis=2, keepdims=True))


def single_scatter(activity: np.ndarray, mu_per_cm: np.ndarray, layout: Layout, grid: Grid) -> Scatter:
    """On the scale of `attenuation_factors(mu) * Projector.forward(activity)`."""
    radius_mm = layout.scanner.radius_mm
    inside = np.hypot(grid.positions_mm(0)[:, None], grid.positions_mm(1)) < 0.9 * radius_mm
    mu_per_cm = mu_per_cm * inside[..., None]
    if not np.any(mu_per_cm > _LEAST_MU_PER_CM):
        return Scatter(np.zeros((*layout.shape[:3], 1), np.float32), np.ones((1, layout.planes), np.float32))
    image, voxel_mm, corner_mm = _coarse_image(activity, mu_per_cm, scanner_affine(layout, grid))
    points_mm, strengths = _scatter_points(image[..., 0], voxel_mm, corner_mm)

    length_mm = (layout.image_planes - 1) * layout.image_plane_mm
    rings_mm = np.linspace(-length_mm / 2, length_mm / 2, math.ceil(length_mm / _RING_MM) + 1)
    turn = 2 * math.pi / _DETECTORS
    angles = layout.angles_rad[0] + np.arange(_DETECTORS) * turn
    ring_mm = radius_mm * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    betas = np.arcsin(np.clip(layout.offsets_mm / radius_mm, -0.99, 0.99))
    widest = min(math.ceil(abs(betas).max() / turn) + 1, _DETECTORS // 4 - 1)
    # The line at phi and R sin(beta) ends 90 degrees - beta to each side of phi; u is positive at the first end.
    views, bins = np.arange(_VIEWS + 1) * (_DETECTORS // 2 // _VIEWS), np.arange(-widest, widest + 1)
    pairs = (views[:, None, None] + (_DETECTORS // 4 - bins)[:, None] * [-1, 1]).reshape(-1, 2) % _DETECTORS
    u_mm = centred(2 * int(radius_mm / _POSITION_MM) + 1 if layout.tof_bins > 1 else 1, _POSITION_MM)
    scanner = layout.scanner
    table = _compton_table(
        scanner.energy_resolution or DEFAULT_ENERGY_RESOLUTION, scanner.window_kev or DEFAULT_WINDOW_KEV
    )

    def simulate(z_mm: float) -> np.ndarray:
        detectors_mm = np.column_stack([ring_mm, np.full(_DETECTORS, z_mm)])
        paths = trace_paths(image, voxel_mm, corner_mm, points_mm, detectors_mm)
        return sum_pairs(paths, strengths, pairs, table, len(u_mm), _POSITION_MM)

    coarse = np.stack(map_threads(simulate, rings_mm), axis=-1).reshape(len(views), len(bins), len(u_mm), -1)
    # An unscattered pair's geometric efficiency, cos^2(beta) / (2 R cos(beta))^2, is the same for all direct lines.
    coarse = tof_weights(layout, u_mm, _POSITION_MM**2 / 12) @ coarse * np.float32(4 * radius_mm**2)
    along_views = _interpolation(views * turn, layout.angles_rad - layout.angles_rad[0])
    along_bins = _interpolation(bins * turn, betas)
    fine = along_bins @ np.tensordot(along_views, coarse, 1).reshape(layout.views, len(bins), -1)
    return Scatter(fine.reshape(*layout.shape[:3], -1), _interpolation(rings_mm, layout.plane_z_mm).T)


def _coarse_image(
    activity: np.ndarray, mu_per_cm: np.ndarray, affine: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(mu per mm, activity) over the box that holds all matter, with its voxel size and outer corner."""
    spacing_mm, matter = np.diag(affine)[:3], mu_per_cm > _LEAST_MU_PER_CM
    used = matter | (activity > 0.02 * activity.max())
    spans = [np.flatnonzero(used.any(axis=tuple({0, 1, 2} - {axis})))[[0, -1]] for axis in range(3)]
    first, last = np.transpose(spans)
    size_mm, corner_mm = (last - first + 1) * spacing_mm, affine[:3, 3] + (first - 0.5) * spacing_mm
    cell_mm = (matter.sum() * spacing_mm.prod() / _POINTS) ** (1 / 3)
    shape = 2 * np.clip(np.rint(size_mm / cell_mm), 1, 32).astype(int)
    voxel_mm = size_mm / shape
    target = np.diag([*voxel_mm, 1])
    target[:3, 3] = corner_mm + voxel_mm / 2
    mu, emission = (resample(Volume(values, affine), shape, target).values for values in (mu_per_cm, activity))
    return np.ascontiguousarray(np.stack([mu / 10, np.maximum(emission, 0)], axis=-1), np.float32), voxel_mm, corner_mm


def _scatter_points(
    mu_per_mm: np.ndarray, voxel_mm: np.ndarray, corner_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centre of mass of each 2 x 2 x 2 voxels, and their integral of mu."""

    def pooled(values: np.ndarray) -> np.ndarray:
        return values.reshape([n for length in values.shape for n in (length // 2, 2)]).sum(axis=(1, 3, 5)).ravel()

    mass = pooled(mu_per_mm)
    kept = mass > 8 * min(_LEAST_MU_PER_CM / 10, mu_per_mm.max() / 16)
    centres = np.stack([pooled(mu_per_mm * (index + 0.5))[kept] for index in np.indices(mu_per_mm.shape)], axis=1)
    return corner_mm + centres / mass[kept, None] * voxel_mm, (mass[kept] * voxel_mm.prod()).astype(np.float32)


@lru_cache(maxsize=8)
def _compton_table(resolution: float, window_kev: tuple[float, float]) -> np.ndarray:
    """By the angle's cosine: the accepted share of scatter a steradian (Klein-Nishina), and mu over mu at 511 keV."""
    cosine = np.linspace(-1, 1, 1024)
    energy = 1 / (2 - cosine)  # in units of 511 keV
    log = np.log1p(2 * energy)
    total = (1 + energy) / energy**2 * (2 * (1 + energy) / (1 + 2 * energy) - log / energy)
    total = 2 * math.pi * (total + log / (2 * energy) - (1 + 3 * energy) / (1 + 2 * energy) ** 2)
    differential = energy**2 * (energy + 1 / energy - 1 + cosine**2) / 2
    sigma = resolution * np.sqrt(energy) / FWHM_PER_SIGMA
    accepted = special.ndtr((window_kev[1] / 511 - energy) / sigma) - special.ndtr(
        (window_kev[0] / 511 - energy) / sigma
    )
    chance = np.where(accepted > 1e-4, differential / total[-1] * accepted / max(accepted[-1], 1e-3), 0)
    return np.stack([chance, total / total[-1]], axis=1).astype(np.float32)


def _interpolation(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`[wanted, known]`: a cubic spline, or the best that fewer points allow."""
    if len(known) == 1:
        return np.ones((len(wanted), 1), np.float32)
    return interpolate.CubicSpline(known, np.eye(len(known)))(wanted).astype(np.float32)
