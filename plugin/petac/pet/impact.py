"""What another attenuation map would do to a PET image whose raw data are gone.

The new map is taken as the truth. We search for the activity whose counts, reconstructed with the old map and its
scatter fit, give the image at hand, and then reconstruct those counts with the new map. Only the change between the
two reconstructions is applied to the image, which so keeps its own noise and resolution.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage, sparse

from petac.allocator import release_freed_memory
from petac.imaging.volume import Volume
from petac.pet.alignment import inner_tissue, usual_uptake
from petac.pet.layout import FWHM_PER_SIGMA, Layout
from petac.pet.osem import Osem, blur
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.reconstruct import estimate_scatter
from petac.pet.scanner import Scanner
from petac.pet.scatter import single_scatter
from petac.pet.sinogram import Sinogram
from petac.pet.smoothing import filter_fwhm_mm
from petac.tomo.geometry import Grid

_FIELD_MM = 700.0
_VOXEL_MM = 4.0
_BED_MM = 160.0
_RING_RADIUS_MM = 430.0
_VIEWS, _SUBSETS = 144, 12
_ROUNDS, _MOMENTUM = 8, 0.6
_TAILS_MM, _TIMED_MM = 60.0, 270.0
"""How far bins reach past the patient, and time of flight from the middle of a line."""
_NOISE_COUNTS, _LEAST_VOXELS = 30e6, 5000
"""To read the scanner's filter from the noise."""
_SEGMENTS = 3
_BLUR_MM, _DOUBT_MM, _AROUND_MM = 5.0, 30.0, 40.0
_FULL_DOUBT_PER_CM = 0.01
_TRACER_BY_MU_PER_CM = ((0, 0.096, 0.18, 0.36), (0, 1, 1, 0))  # none in air or metal
_OFFSET_SHARE = 0.3
_TRACE_SHARE = 1 / 300
"""Of the offset. Activity below this gains no momentum."""
_LEAST_CHANGE_PER_CM = 1e-5


@dataclass(frozen=True)
class Original:
    """How the scanner made the image, as far as it bears on the change."""

    tof_fwhm_ps: float = 0.0
    updates: int = 48
    """Iterations times subsets."""
    scatter: bool = True
    window_kev: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Change:
    """after + offset = (before + offset) x (1 + gain): a factor where uptake is high, and a sum where it was lost."""

    gain: Volume
    offset: float

    def added_to(self, before: Volume) -> np.ndarray:
        """After less before, on any grid. Nothing is made negative."""
        to_gain = (np.linalg.inv(self.gain.affine) @ before.affine).round(4)
        gain = ndimage.affine_transform(
            self.gain.values, to_gain, output_shape=before.values.shape, order=1, mode="nearest"
        )
        positive = np.maximum(before.values, 0)
        return np.maximum((positive + np.float32(self.offset)) * gain, -positive)


def working_grid(pet: Volume) -> tuple[tuple[int, ...], np.ndarray]:
    """Shape and affine of voxels near 4 mm, made of whole PET voxels, over a scanner's full field."""
    merged = np.maximum(np.rint(_VOXEL_MM / pet.spacing_mm), 1)
    shape = np.ceil(pet.values.shape / merged)
    margin = np.append(np.maximum(np.ceil((_FIELD_MM / (merged * pet.spacing_mm) - shape)[:2] / 2), 0), 0)
    to_pet = np.diag([*merged, 1])
    to_pet[:3, 3] = (merged - 1) / 2 - margin * merged
    return tuple((shape + 2 * margin).astype(int).tolist()), pet.affine @ to_pet


def estimate_change(
    pet: Volume,
    mu_before: np.ndarray,
    mu_after: np.ndarray,
    original: Original,
    progress: Callable[[int, int], None] | None = None,
) -> Change:
    """All lie on `working_grid`. A bed position whose two maps are the same does not change at all."""
    image = np.maximum(pet.values, 0)
    offset = _OFFSET_SHARE * usual_uptake(image, mu_after)
    changed = (np.abs(mu_after - mu_before) > _LEAST_CHANGE_PER_CM).any(axis=(0, 1))
    beds = _beds(image.shape[2], pet.spacing_mm[2])
    to_redo = [(planes, shares) for planes, shares in beds if changed[planes].any() and image[..., planes].any()]
    gain = np.zeros(image.shape, np.float32)
    for done, (planes, shares) in enumerate(to_redo, start=1):
        box, grid = _crop(pet, np.maximum(mu_before[..., planes], mu_after[..., planes]), planes)
        layout = _layout(len(shares), float(pet.spacing_mm[2]), grid, original)
        gain[box] += shares * _bed_gain(image[box], (mu_before[box], mu_after[box]), layout, grid, original, offset)
        if progress:
            progress(done, len(to_redo))
    return Change(pet.with_values(gain), offset)


def _beds(planes: int, plane_mm: float) -> list[tuple[slice, np.ndarray]]:
    """Bed positions that overlap by half, each with its share of its planes, which is greatest in its middle."""
    length = (min(round(_BED_MM / plane_mm), planes) - 1) // 2 * 2 + 1  # rings give an odd number of planes
    starts = np.linspace(0, planes - length, math.ceil(2 * (planes - length) / length) + 1).round().astype(int)
    sensitivity = np.minimum(np.arange(length), np.arange(length)[::-1]) + 1
    total = np.zeros(planes)
    for start in starts:
        total[start : start + length] += sensitivity
    return [(bed := slice(start, start + length), sensitivity / total[bed]) for start in starts]


def _crop(pet: Volume, mu_per_cm: np.ndarray, planes: slice) -> tuple[tuple[slice, slice, slice], Grid]:
    """The box around the patient and the couch, and where it lies in the scanner."""
    matter = ndimage.binary_dilation((mu_per_cm > 0.01).any(axis=2), iterations=4)
    x, y = ndimage.find_objects(matter.astype(np.uint8))[0]
    (size_x, size_y, _), (x_mm, y_mm, _) = pet.values.shape, pet.spacing_mm.tolist()
    centre_mm = ((x.start + x.stop - size_x) / 2 * x_mm, (y.start + y.stop - size_y) / 2 * y_mm)
    return (x, y, planes), Grid((x.stop - x.start, y.stop - y.start), (x_mm, y_mm), centre_mm)


def _layout(planes: int, plane_mm: float, grid: Grid, original: Original) -> Layout:
    """A few tilts, sampled no finer and no wider than the voxels, the timing and the scatter's tails need."""
    reach_mm = math.hypot(*(abs(grid.positions_mm(axis)).max() for axis in (0, 1)))
    bin_mm, rings = min(grid.pixel_mm), (planes + 1) // 2
    bins = 2 * round(min(reach_mm + _TAILS_MM, _FIELD_MM / 2) / bin_mm) + 1
    scanner = Scanner(
        "whole-body",
        rings,
        2 * _VIEWS,
        _RING_RADIUS_MM,
        2 * plane_mm,
        bins,
        bin_mm,
        tof_fwhm_ps=original.tof_fwhm_ps,
        window_kev=original.window_kev,
    )
    layout = Layout.of(scanner, span=2 * math.ceil(rings / _SEGMENTS) + 1, arc_bin_mm=bin_mm)
    if not original.tof_fwhm_ps:
        return layout
    layout = replace(layout, tof_bin_ps=0.6 * original.tof_fwhm_ps)
    return replace(layout, tof_bins=2 * math.ceil(min(reach_mm, _TIMED_MM) / layout.tof_bin_mm) + 1)


def _bed_gain(
    image: np.ndarray,
    maps: tuple[np.ndarray, np.ndarray],
    layout: Layout,
    grid: Grid,
    original: Original,
    offset: float,
) -> np.ndarray:
    smooth, (mu_before, mu_after) = partial(blur, layout=layout, grid=grid), maps
    activity = _first_guess(image, mu_before, mu_after, smooth)
    # One array holds the counts throughout, since with time of flight it takes hundreds of megabytes.
    release_freed_memory()
    sinogram = Sinogram.of(np.empty(layout.shape, np.float32), layout)
    scan = _scanning(activity, mu_after, sinogram, grid, original)
    scan(activity)
    with_old, with_new = (_reconstructing(sinogram, smooth(mu, _BLUR_MM), grid, original) for mu in maps)

    # A filter 1 mm too narrow would fill the holes that metal leaves with activity that is not there.
    unfiltered, tissue = with_old(), inner_tissue(image, mu_after)
    _add_noise(sinogram.counts)
    noise = with_old() - unfiltered
    filter_mm = filter_fwhm_mm(image, noise, tissue, smooth) if tissue.sum() >= _LEAST_VOXELS else _BLUR_MM

    before, reached, trace = smooth(unfiltered, filter_mm), activity, _TRACE_SHARE * offset
    for _ in range(_ROUNDS):
        # Nesterov's momentum, in logarithms: alone, the ratio takes dozens of rounds to sharpen a lesion.
        last, reached = reached, activity * (image + offset) / (before + offset)
        activity = reached * np.clip((reached + trace) / (last + trace), 0.5, 2) ** _MOMENTUM
        scan(activity)
        before = smooth(with_old(), filter_mm)
    return (smooth(with_new(), filter_mm) - before) / (before + offset)


def _first_guess(
    image: np.ndarray, mu_before: np.ndarray, mu_after: np.ndarray, smooth: Callable[[np.ndarray, float], np.ndarray]
) -> np.ndarray:
    """A wrong map can wipe tissue out of the image, so near the change the search starts from the tissue around it."""
    tissue = np.interp(mu_after, *_TRACER_BY_MU_PER_CM).astype(np.float32)
    around = smooth(image * tissue, _AROUND_MM) / np.maximum(smooth(tissue, _AROUND_MM), 0.01)
    doubt = np.minimum(smooth(np.abs(mu_after - mu_before), _DOUBT_MM) / _FULL_DOUBT_PER_CM, 1)
    return doubt * around * tissue + (1 - doubt) * image


def _scanning(
    guess: np.ndarray, mu_per_cm: np.ndarray, sinogram: Sinogram, grid: Grid, original: Original
) -> Callable[[np.ndarray], None]:
    """Fills the sinogram with an activity's counts. Scatter is smooth, so that of the first guess serves throughout."""
    layout = sinogram.layout
    survival, projector = attenuation_factors(mu_per_cm, layout, grid), Projector(layout, grid)
    scatter = single_scatter(guess, mu_per_cm, layout, grid) if original.scatter else np.zeros(layout.views)
    sigma_bins = _BLUR_MM / FWHM_PER_SIGMA / layout.central_bin_mm
    across = sparse.csr_array(ndimage.gaussian_filter1d(np.eye(layout.bins, dtype=np.float32), sigma_bins, axis=0))

    def scan(activity: np.ndarray) -> None:
        for first in range(_SUBSETS):
            views = slice(first, None, _SUBSETS)
            for view, trues in zip(range(layout.views)[views], projector.forward(activity, views), strict=True):
                blurred = across @ (trues * survival[view]).reshape(layout.bins, -1)
                np.multiply(blurred.reshape(trues.shape) + scatter[view], layout.ring_pairs, out=sinogram.counts[view])

    return scan


def _reconstructing(
    sinogram: Sinogram, mu_per_cm: np.ndarray, grid: Grid, original: Original
) -> Callable[[], np.ndarray]:
    """The scanner's unfiltered image of what the sinogram then holds, with the scatter that this map fits to it now."""
    survival = attenuation_factors(mu_per_cm, sinogram.layout, grid)
    scatter = estimate_scatter(sinogram, grid, mu_per_cm, survival).values if original.scatter else None
    model = Osem(sinogram, grid, survival, _SUBSETS)

    def reconstruct() -> np.ndarray:
        model.take(sinogram.counts)
        return model.run(int(np.clip(round(original.updates / _SUBSETS), 1, 8)), scatter)

    return reconstruct


def _add_noise(counts: np.ndarray) -> None:
    scale, rng = _NOISE_COUNTS / max(counts.sum(dtype=np.float64), 1e-9), np.random.default_rng(0)
    for view in counts:
        view[:] = rng.poisson(view * scale) / scale
