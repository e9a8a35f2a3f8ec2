"""Patients' slices to put implants in: `body/` and `heads/` of an anatomy folder, as NIfTI files in HU."""

import re
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from petac.ct.nmar import BRIGHT_HU
from petac.ct.simulator.canvas import Canvas, turn_and_stretch
from petac.errors import InputError
from petac.imaging.orientation import to_lps
from petac.imaging.volume import Volume
from petac.learning.task import Split

_ONE_PATIENT_IN = 6  # is held out
_MOUTH_MM = (5, 50)  # above the bottom of a head that ends near the chin
_BENDS_MM = ((110, 9), (35, 2.5))  # the grain of a bend, and its greatest deviation
# Independent validation scans were simulated from these slices.
_RESERVED = {"fltbreast-01a": range(40, 48), "fltbreast-01c": range(5), "fltbreast-01": range(16)}

Slices = tuple[np.ndarray, float]
"""[slice, x, y] in HU, and the pixel in mm."""


def read_anatomy(path: Path) -> Volume:
    """With axes towards the left, the back and the head, and its first voxel at the origin."""
    from petac.imaging.files import read_volume  # a bare machine that simulates phantoms needs no file readers

    volume = to_lps(read_volume(path))
    return Volume(volume.values, np.diag([*volume.spacing_mm, 1]))


def split_of(scan: str) -> Split:
    """Scans of one patient, such as `name-01a` and `name-01b`, fall on the same side."""
    patient = re.sub(r"(?<=\d)[a-z]$", "", scan)
    return "test" if zlib.crc32(patient.encode()) % _ONE_PATIENT_IN == 3 else "train"


def pick_slice(folder: Path, split: Split, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    scans = _scans(folder, split)
    # Long scans count for more, but not so much that a few patients are all there is.
    weights = np.array([len(slices) ** 0.7 * min(slices.shape[2] / 512, 1) for slices, _ in scans])
    slices, pixel_mm = scans[rng.choice(len(scans), p=weights / weights.sum())]
    return slices[rng.integers(len(slices))].astype(np.float32), pixel_mm


def pick_lungless_slice(folder: Path, split: Split, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Large joints lie above and below the lungs, which most public CTs are about."""

    def lung_share(values: np.ndarray) -> float:
        return ((values[::4, ::4] > -950) & (values[::4, ::4] < -600)).mean()

    return min((pick_slice(folder, split, rng) for _ in range(3)), key=lambda picked: max(lung_share(picked[0]), 0.015))


def lay_on(canvas: Canvas, values: np.ndarray, pixel_mm: float, rng: np.random.Generator, spread_mm: float) -> None:
    """Put a slice near the canvas's middle, turned, stretched, bent and perhaps mirrored into a new patient."""
    matrix = turn_and_stretch(rng.normal(0, 0.07), rng.uniform(0.88, 1.12) * rng.uniform(0.93, 1.07, 2), rng) / pixel_mm
    middle = np.array(ndimage.center_of_mass(values > -500)) + rng.normal(0, spread_mm, 2) / pixel_mm
    points_mm = np.stack(np.meshgrid(canvas.positions_mm, canvas.positions_mm, indexing="ij"), -1)
    for grain_mm, most_mm in _BENDS_MM:
        points_mm += rng.uniform(0, most_mm) * np.stack([canvas.texture(rng, grain_mm) for _ in range(2)], -1)
    # torch measures from -1 to 1 across the image, and lists the last axis first.
    places = ((points_mm @ matrix.T + middle) * 2 / (np.array(values.shape) - 1) - 1)[..., ::-1].astype(np.float32)
    above_air = torch.from_numpy(values + 1000)[None, None]
    laid = functional.grid_sample(above_air, torch.from_numpy(places)[None], "bicubic", align_corners=True)
    canvas.values[:] = laid[0, 0].clamp(min=0).numpy() - 1000
    if pixel_mm > 2.5 * canvas.pixel_mm:
        _restore_edges(canvas, rng)


def _restore_edges(canvas: Canvas, rng: np.random.Generator) -> None:
    """Give an enlarged slice the sharp skin, cortex and fat planes that its large pixels blurred."""
    smooth = canvas.values
    fat = np.clip(0.5 - (np.maximum(smooth, -60) + 25 * canvas.texture(rng, 9) + 5) / 25, 0, 1)
    soft = 50 - 145 * fat + 10 * canvas.texture(rng, 4)
    bone = np.interp(smooth + 50 * canvas.texture(rng, 3), [200, 300, 380, 520, 1500], [0, 900, 700, 400, 1300])
    smooth[:] = np.clip(0.5 + (smooth + 480) / 260, 0, 1) * (1000 + soft + rng.uniform(0.7, 1.3) * bone) - 1000


@cache
def _scans(folder: Path, split: Split) -> list[Slices]:
    paths = [path for path in sorted(folder.glob("*.nii*")) if split_of(path.name.split(".")[0]) == split]
    scans = [scan for scan in map(_usable_slices, paths) if len(scan[0])]
    if not scans:
        raise InputError(f"{folder} holds no metal-free NIfTI CT of the {split} split")
    return scans


def _usable_slices(path: Path) -> Slices:
    scan = read_anatomy(path)
    slices, (pixel_mm, _, slice_mm) = scan.values.transpose(2, 0, 1), scan.spacing_mm
    usable = (slices.max((1, 2)) < BRIGHT_HU) & ((slices > -500).sum((1, 2)) * pixel_mm**2 > 6000)
    usable[list(_RESERVED.get(path.name.split(".")[0], ()))] = False
    if path.parent.name == "heads":
        usable &= np.digitize(np.arange(len(slices)) * slice_mm, _MOUTH_MM) == 1
    elif slices.shape[1] * pixel_mm < 249:
        slices = _made_whole(slices)
    return np.maximum(slices[usable], -1000).astype(np.int16), float(pixel_mm)


def _made_whole(crops: np.ndarray) -> np.ndarray:
    """A crop of a patient beside its mirror image, with the corners rounded off."""
    both = np.concatenate([crops, crops[:, ::-1]], axis=1)
    x, y = (abs(np.linspace(-1, 1, size)) ** 3 for size in both.shape[1:])
    return (both + 1000) * np.clip((1 - x[:, None] - y) * 20, 0, 1) - 1000
