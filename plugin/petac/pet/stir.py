"""Images on the grids that STIR accepts."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from petac.imaging.interfile_image import write_interfile_image
from petac.imaging.orientation import reorient_like
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.layout import Segment
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.geometry import Grid


def stir_grid(size: int, pixel_mm: float) -> Grid:
    """A square with the scanner's axis through pixel `size // 2`."""
    centre_mm = 0.0 if size % 2 else -pixel_mm / 2
    return Grid((size, size), (pixel_mm, pixel_mm), (centre_mm, centre_mm))


def reach_mm(volume: Volume, sinogram: Sinogram, least: float = 0.0) -> float:
    """How far from the scanner's axis the volume has values above `least`."""
    in_scanner = reorient_like(
        Volume(volume.values, np.linalg.inv(sinogram.acquisition.to_patient) @ volume.affine), np.eye(4)
    )
    columns = np.argwhere((in_scanner.values > least).any(axis=2))
    ends = [np.column_stack([columns, np.full(len(columns), k)]) for k in (0, in_scanner.values.shape[2] - 1)]
    x, y, _ = in_scanner.position_mm(np.concatenate(ends)).T
    return float(np.hypot(x, y).max(initial=0) + in_scanner.spacing_mm[:2].max())


def write_stir_image(volume: Volume, sinogram: Sinogram, path: Path) -> None:
    """As `.hv` and `.v`, resampled to no x or y origin and to planes half a ring apart, as STIR's projectors require.

    They also ignore an image's corners, so the image is as wide as the circle that holds all its values.
    """
    scanner, acquisition = sinogram.layout.scanner, sinogram.acquisition
    layout = sinogram.layout
    if scanner.rings > 1:
        layout = replace(layout, segments=(Segment.whole(-1, 1, scanner.rings),))
    across_mm = reorient_like(volume, acquisition.to_patient).spacing_mm[:2].min()
    pixel_mm = max(round(float(across_mm), 5), layout.central_bin_mm / 4)
    grid = stir_grid(2 * math.ceil(min(reach_mm(volume, sinogram), scanner.radius_mm) / pixel_mm) + 3, pixel_mm)
    affine = scanner_affine(layout, grid)
    image = resample(volume, (*grid.shape, layout.image_planes), acquisition.to_patient @ affine).values
    write_interfile_image(image, np.diag(affine)[:3], acquisition.position, acquisition.bed_mm, path)
