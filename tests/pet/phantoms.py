"""A small scanner and simple objects for it."""

from dataclasses import replace

import numpy as np

from petac.imaging.volume import Volume
from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.scanner import Scanner
from petac.pet.scatter import single_scatter
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.geometry import Grid

SCANNER = Scanner("small", 8, 128, 250, 10, 59, 6, -3.0, 9, 300, 500, 0.15, (400, 650))
FULL, REBINNED, TOF = Layout.of(SCANNER), Layout.of(SCANNER, span=15), Layout.of(SCANNER, span=15, tof_mash=1)
GRID = Grid.square(55, 6.0)


def cylinder(layout=REBINNED, grid=GRID, radius_mm=80, centre_mm=(20, -10)):
    """1 inside, along the whole scanner, with a soft edge."""
    distance_mm = np.hypot(grid.positions_mm(0)[:, None] - centre_mm[0], grid.positions_mm(1) - centre_mm[1])
    disc = np.clip((radius_mm - distance_mm) / grid.pixel_mm[0] + 0.5, 0, 1)
    return np.repeat(disc[..., None], layout.image_planes, axis=2).astype(np.float32)


def bead(centre_mm, shape, affine, sigma_mm=7.0):
    positions = Volume(np.empty(shape), affine).position_mm(np.moveaxis(np.indices(shape), 0, -1))
    return Volume(np.exp(-((positions - centre_mm) ** 2).sum(axis=-1) / 2 / sigma_mm**2).astype(np.float32), affine)


def scanner_bead(centre_mm, layout, grid=GRID, sigma_mm=7.0):
    return bead(centre_mm, (*grid.shape, layout.image_planes), scanner_affine(layout, grid), sigma_mm).values


def centroid_mm(volume):
    weights = volume.values.astype(float)
    return volume.position_mm(np.indices(weights.shape).reshape(3, -1) @ weights.ravel() / weights.sum())


def scan(activity, mu=None, layout=REBINNED, scatter=0.0, **acquisition):
    """Without noise."""
    lines = Projector(layout, GRID).forward(activity)
    if mu is not None:
        lines *= attenuation_factors(mu, layout, GRID)
    if scatter:
        lines += scatter * single_scatter(activity, mu, layout, GRID)[:]
    return Sinogram.of(lines * layout.ring_pairs, layout, acquisition=Acquisition(**acquisition))


def noisy(sinogram, seed=0):
    return replace(sinogram, counts=np.random.default_rng(seed).poisson(sinogram.counts).astype(np.float32))
