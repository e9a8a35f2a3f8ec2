import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petac.imaging.orientation import reorient_like, to_lps
from petac.imaging.resample import covered, resample, resample_labels
from petac.imaging.volume import Volume


def centred(shape, spacing_mm, degrees=(0, 0, 0)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing_mm
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return affine


def metal_in_water():
    mu = np.zeros((24, 22, 14), np.float32)
    mu[3:20, 4:18, 2:12] = 0.096
    mu[13:16, 7:10, 6:8] = 2.86
    return Volume(mu, centred(mu.shape, (1, 1, 2)))


@given(st.floats(1.5, 5), st.sampled_from([(0, 0, 0), (0, 0, 90), (180, 0, 0), (2, 0, 0), (18, -9, 30)]), st.booleans())
def test_the_integral_holds_and_nothing_goes_negative(spacing_mm, degrees, odd):
    mu, shape = metal_in_water(), (2 * int(22 / spacing_mm) + odd,) * 3
    moved = resample(mu, shape, centred(shape, spacing_mm, degrees))
    assert 0 <= moved.values.min() <= moved.values.max() <= 2.8601
    assert moved.values.sum() * moved.voxel_ml == pytest.approx(mu.values.sum() * mu.voxel_ml, rel=0.01)


@pytest.mark.parametrize("size", [12, 13])
@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 0, 180), (10, 0, 25)])
def test_a_bead_stays_in_place_on_odd_and_even_grids(size, degrees):
    fine, place_mm = Volume(np.zeros((40, 41, 40)), centred((40, 41, 40), 1)), np.array([5.3, -3.1, 2.2])
    distances_mm = np.linalg.norm(fine.position_mm(np.moveaxis(np.indices((40, 41, 40)), 0, -1)) - place_mm, axis=-1)
    moved = resample(fine.with_values(np.clip(5 - distances_mm, 0, 1)), (size,) * 3, centred((size,) * 3, 4, degrees))
    np.testing.assert_allclose(ndimage.center_of_mass(moved.values), moved.index_of(place_mm), atol=0.1)


def test_the_same_grid_changes_nothing_and_the_outside_is_filled():
    mu = metal_in_water()
    np.testing.assert_array_equal(resample(mu, mu.values.shape, mu.affine).values, mu.values)
    wider = centred((25, 22, 14), (1, 1, 2))
    assert resample(mu, (25, 22, 14), wider, fill=-8).values[0, 0, 0] == -4
    assert covered(mu, (25, 22, 14), wider)[[0, 1, 24], 5, 5].tolist() == [0.5, 1, 0.5]


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_reorienting_moves_no_voxel(order, signs):
    mu = metal_in_water()
    turned = reorient_like(mu, (np.diag([*signs, 1.0]))[:, [*order, 3]])
    assert np.sign(turned.affine[order, range(3)]).tolist() == [signs[axis] for axis in order]
    np.testing.assert_array_equal(resample_labels(turned, mu.values.shape, mu.affine).values, mu.values)
    assert to_lps(turned).same_grid(mu)
