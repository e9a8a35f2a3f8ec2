from dataclasses import replace

import numpy as np
import pytest

from petac.mumap.fields import ellipsoid, positions_mm
from petac.mumap.tilt import added_by_tilts
from petac.pet.layout import Layout, Segment
from petac.pet.projector import Projector, attenuation_factors
from petac.pet.rebin import average_planes
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import scanner_affine
from petac.tomo.geometry import Grid

GRID, SCANNER = Grid.square(44, 5.0), find_scanner("Discovery 690")


def slabs(values):
    return values[..., 1:46].reshape(*values.shape[:-1], 15, 3).mean(-1)


def added_and_found(last):
    layout = Layout.of(SCANNER, 3, last, views=8, bins=45, arc_bin_mm=5.0, tof_mash=5)
    points = positions_mm((44, 44, 47), scanner_affine(layout, GRID))
    mu = 0.1 * ellipsoid(points, (10, 0, -20), (80, 95, 75), 12)
    activity = ellipsoid(points, (10, 0, -20), (70, 85, 65), 12) - 0.7 * ellipsoid(points, (0, 0, -20), 45, 12)
    counts = Projector(layout, GRID).forward(activity) * attenuation_factors(mu, layout, GRID)
    direct = counts[..., layout.segment_planes[Segment.whole(-1, 1, 24)]]
    added = slabs(average_planes(counts, layout) - direct)

    stack = replace(layout, scanner=replace(SCANNER, rings=15, ring_spacing_mm=9.81), segments=(Segment(0, 0, 15),))
    return added.ravel(), added_by_tilts(slabs(activity), slabs(mu), stack, GRID, layout.rebinned()).ravel()


@pytest.mark.parametrize("last", [23, 12])
def test_it_follows_what_rebinning_adds(last):
    added, found = added_and_found(last)
    assert np.corrcoef(added, found)[0, 1] > 0.95
    assert 1 < np.linalg.norm(found) / np.linalg.norm(added) < 1.5  # interpolating between slabs blurs too


def test_direct_lines_add_nothing():
    assert not added_and_found(1)[1].any()
