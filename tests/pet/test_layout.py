import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petac.errors import InputError
from petac.pet.layout import Layout, Segment
from petac.pet.rebin import average_planes, rebin
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import Sinogram
from tests.pet.phantoms import FULL, REBINNED, SCANNER


@pytest.mark.parametrize(
    ("name", "rings"),
    [("GE Discovery ST", 24), ("discovery-690", 24), ("Discovery MI5", 45), ("2008", 64), ("Biograph mCT", 55)],
)
def test_scanners_are_found_by_their_everyday_names(name, rings):
    assert find_scanner(name).rings == rings


def test_an_unknown_scanner_lists_the_known():
    with pytest.raises(InputError, match="Discovery ST"):
        find_scanner("Discovery")


@pytest.mark.parametrize(
    ("name", "span", "last", "planes"),
    [
        ("Discovery ST", 1, 23, 576),
        ("mMR", 11, 60, 837),
        ("mCT", 11, 49, 621),
        ("Signa", 2, 44, 1981),
        ("Vision", 19, 79, 815),
    ],
)
def test_layouts_have_the_makers_numbers_of_planes(name, span, last, planes):
    assert Layout.of(find_scanner(name), span, last).planes == planes


def test_angles_and_offsets_follow_stir():
    layout = Layout.of(find_scanner("Discovery ST"), views=105, bins=248)
    assert np.degrees(layout.angles_rad[[0, 35]]) == pytest.approx([-4.54224 + 180 / 420, 60 - 4.54224 + 180 / 420])
    assert layout.offsets_mm[[124, 194]] == pytest.approx([0, 451.5 / 2])


@given(span=st.integers(1, 15), last=st.integers(0, 7))
def test_ring_pairs_are_those_that_counting_finds(span, last):
    layout = Layout.of(SCANNER, span, last)
    counted = np.zeros(layout.planes)
    for (segment, planes), one, other in itertools.product(layout.segment_planes.items(), range(8), range(8)):
        if segment.min_difference <= other - one <= segment.max_difference:
            counted[planes] += np.isclose(layout.plane_z_mm[planes], ((one + other) / 2 - 3.5) * 10)
    assert layout.ring_pairs.tolist() == counted.tolist()
    assert counted.sum() == sum(8 - abs(difference) for difference in range(-last, last + 1))


def test_planes_that_the_rings_cannot_give_are_refused():
    with pytest.raises(InputError, match="9 planes do not match"):
        Layout(SCANNER, 64, 59, (Segment(0, 0, 9),))


def test_rebinning_sums_counts_and_averages_attenuation_factors():
    rebinned = rebin(Sinogram.of(np.full(FULL.shape, 3), FULL, randoms=np.ones((1, 1, 1, 64), np.float32)))
    pairs = [1, 2, 3, 4, 5, 6, 7, 8, 7, 6, 5, 4, 3, 2, 1]
    assert rebinned.layout == REBINNED
    assert (rebinned.counts == 3 * np.array(pairs)).all()
    assert rebinned.sensitivity.ravel().tolist() == rebinned.randoms.ravel().tolist() == pairs
    assert average_planes(np.full(FULL.shape, 0.25, np.float32), FULL) == pytest.approx(np.full(REBINNED.shape, 0.25))


@given(span=st.integers(1, 7), seed=st.integers(0, 99))
def test_rebinning_keeps_each_time_of_flight_bin_and_its_place_along_z(span, seed):
    layout = Layout.of(SCANNER, span, views=2, bins=3, tof_mash=3)
    counts = np.random.default_rng(seed).poisson(5, layout.shape)
    rebinned = rebin(Sinogram.of(counts, layout))
    assert (rebinned.counts.sum(axis=3) == counts.sum(axis=3)).all()
    assert rebinned.counts @ rebinned.layout.plane_z_mm == pytest.approx(counts @ layout.plane_z_mm)
