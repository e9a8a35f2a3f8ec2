"""The eight symmetries of a square, which fill the SIMD lanes when there are too few slices to do it.

Projecting a turned or mirrored image gives the image's projection along turned or mirrored rays, so an eighth of the
rays through eight such copies give them all.
"""

from functools import lru_cache

import numpy as np

from petac.tomo.geometry import Beam, FanBeam, Grid

SYMMETRIES = [(turns, mirrored) for mirrored in (False, True) for turns in range(4)]
FEW_PLANES = 2


def copies(image: np.ndarray) -> list[np.ndarray]:
    """The image under each symmetry, as views of its memory."""
    return [np.rot90(image, -turns)[:, :: -1 if mirrored else 1] for turns, mirrored in SYMMETRIES]


@lru_cache(maxsize=32)
def is_symmetric(grid: Grid, beam: Beam) -> bool:
    if grid != Grid.square(grid.shape[0], grid.pixel_mm[0]):
        return False
    if isinstance(beam, FanBeam):
        return beam.views % 8 == 0
    views, offsets = beam.shape[0], np.array(beam.offsets_mm)
    evenly_from_zero = np.allclose(beam.angles_rad, np.arange(views) * np.pi / views, rtol=0, atol=1e-9)
    return views % 4 == 0 and evenly_from_zero and np.allclose(offsets, -offsets[::-1], rtol=0, atol=1e-9)


@lru_cache(maxsize=32)
def ray_orbits(beam: Beam) -> np.ndarray:
    """The flat index of the ray into which each symmetry takes [view, bin], for the views from 0 to 45 degrees."""
    views, bins = beam.shape
    whole_turn = views if isinstance(beam, FanBeam) else 2 * views
    view, bin_ = np.indices((whole_turn // 8 + 1, bins))
    orbits = []
    for turns, mirrored in SYMMETRIES:
        turned = (turns * whole_turn // 4 + (whole_turn // 2 - view if mirrored else view)) % whole_turn
        backwards = (turned >= views) ^ mirrored
        orbits.append(turned % views * bins + np.where(backwards, bins - 1 - bin_, bin_))
    return np.stack(orbits, axis=-1)


@lru_cache(maxsize=32)
def distinct_orbits(beam: Beam) -> np.ndarray:
    """The orbits, as [ray, symmetry], less the half of a parallel view that half a turn gives again."""
    first_bin = 0 if isinstance(beam, FanBeam) else beam.shape[1] // 2
    return ray_orbits(beam)[:, first_bin:].reshape(-1, len(SYMMETRIES))
