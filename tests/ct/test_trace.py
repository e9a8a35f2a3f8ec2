import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from petac.ct.planes import doubled, halved
from petac.ct.trace import Reprojection, bridge


@given(st.integers(0, 54), st.integers(0, 54), st.integers(1, 10), st.integers(1, 10))
def test_the_trace_holds_every_ray_through_the_metal_and_little_else(x, y, width, height):
    scanner, metal = Reprojection(64), np.zeros((64, 64), bool)
    metal[x : x + width, y : y + height] = True
    crossed, trace = scanner.project(metal) > 1e-4, scanner.trace(metal)
    assert trace[crossed].all()
    assert (trace.sum(1) - crossed.sum(1)).max() <= 2


def test_bridging_draws_straight_lines_and_leaves_the_rest():
    row = np.array([[1, 2, 90, 90, 8, 5, 90, 7]], np.float32)
    assert bridge(row, row == 90).tolist() == [[1, 2, 4, 6, 8, 5, 6, 7]]


def test_halving_and_doubling_do_not_shift_the_image():
    x, y = np.indices((12, 8))
    slope = (3 * x - y).astype(np.float32)
    np.testing.assert_allclose(doubled(halved(slope))[1:-1, 1:-1], slope[1:-1, 1:-1], atol=1e-5)
