import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from petac.ct.features import streak_features


@settings(max_examples=20)
@given(st.integers(0, 23), st.integers(0, 31), st.integers(0, 23), st.integers(0, 31))
def test_each_pixel_is_told_the_bearing_and_distance_of_a_seed(seed_x, seed_y, x, y):
    bright = torch.zeros(1, 1, 96, 128)
    bright[..., 4 * seed_x : 4 * seed_x + 4, 4 * seed_y : 4 * seed_y + 4] = 1
    crossed, *harmonics = streak_features({"bright": bright, "ct": bright})[0][0, :, 4 * x, 4 * y].tolist()
    distance, bearing = np.hypot(x - seed_x, y - seed_y), np.arctan2(y - seed_y, x - seed_x)
    expected = [1.5 * (distance > 0) * wave(order * bearing) for order in (2, 4) for wave in (np.cos, np.sin)]
    assert harmonics == pytest.approx(expected, abs=0.06)
    assert crossed == pytest.approx(-np.log(max(distance, 0.5)) / 2, abs=0.02)


def test_a_crop_without_metal_has_no_bearing():
    ct = torch.tensor([-1024.0, 40]).repeat(1, 1, 16, 8)
    bearings, at_floor = streak_features({"bright": 0 * ct, "ct": ct})
    assert not bearings[:, 1:].any()
    assert bearings.isfinite().all()
    assert torch.equal(at_floor.bool(), ct < 0)


@settings(max_examples=10)
@given(st.integers(0, 16), st.integers(0, 16))
def test_a_crop_is_told_of_the_metal_around_it_as_the_whole_slice_is(x, y):
    bright = torch.zeros(1, 1, 96, 96)
    bright[..., 70:77, 10:30] = 1
    around = functional.pad(functional.avg_pool2d(bright, 4), [16] * 4)[..., x : x + 40, y : y + 40]
    window = np.s_[..., 4 * x : 4 * x + 32, 4 * y : 4 * y + 32]
    of_crop = streak_features({"metal_around": around, "ct": bright[window]})[0]
    assert torch.allclose(of_crop, streak_features({"bright": bright, "ct": bright})[0][window], atol=1e-3)
