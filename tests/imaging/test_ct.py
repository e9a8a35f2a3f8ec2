import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from petac.errors import InputError
from petac.imaging.ct import read_ct
from petac.imaging.orientation import reorient_like
from petac.imaging.volume import Volume
from tests.imaging.made import BEAD_MM, bead_mm, grid_affine, sampled, save_nifti

CT = Volume(sampled(grid_affine()), grid_affine())


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([-1, 1])] * 3), st.sampled_from(["int16", "float64"]))
def test_any_axis_order_gives_axial_slices_and_goes_back(tmp_path_factory, order, signs, dtype):
    stored = reorient_like(CT, np.diag([*signs, 1.0])[:, [*order, 3]])
    scan = read_ct(save_nifti(tmp_path_factory.mktemp("ct") / "ct.nii", stored.values.astype(dtype), stored.affine))
    assert (scan.hu.values.shape[2], scan.hu.values.dtype, scan.notes) == (8, np.int16, [])
    assert scan.hu.values.flags.f_contiguous
    np.testing.assert_allclose(bead_mm(scan.hu), BEAD_MM, atol=0.3)
    assert scan.volume().same_grid(stored)
    np.testing.assert_array_equal(scan.volume().values, stored.values)


@pytest.mark.parametrize("degrees", [2, 6e-5])
def test_a_tilted_file_keeps_its_grid(tmp_path, degrees):
    affine = grid_affine()
    affine[:3, 1] = Rotation.from_euler("x", degrees, degrees=True).apply(affine[:3, 1])
    output = read_ct(save_nifti(tmp_path / "ct.nii", CT.values, affine)).volume()
    np.testing.assert_allclose(output.affine, affine, atol=1e-6)
    np.testing.assert_array_equal(output.values, CT.values)


def test_one_slice_with_fractions(tmp_path):
    values = CT.values[:, :, 4] + np.float32(0.25)
    np.testing.assert_array_equal(read_ct(save_nifti(tmp_path / "ct.nii", values)).hu.values, values[..., None])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (CT.values + 1024, "offset by 1024"),
        (np.where(CT.values > -500, CT.values + 1024, -2000 * (np.indices(CT.values.shape)[0] < 3)), "offset by 1024"),
        (CT.values - 1024 + np.random.default_rng(0).normal(0, 5, CT.values.shape), "intercept was added twice"),
        (np.maximum(CT.values, 0) * 9.5, "a PET, an MR image"),
        ((CT.values + 1000) * 9.6e-5, "not Hounsfield"),
        (CT.values / 500, "not Hounsfield"),
        (np.clip(CT.values, -160, 240), "display window"),
        (CT.values * 0, "empty"),
        (CT.values * 0 - 1000, "empty"),
    ],
)
def test_values_that_are_not_hu_are_refused(tmp_path, values, cause):
    with pytest.raises(InputError, match=cause):
        read_ct(save_nifti(tmp_path / "ct.nii", values.astype(np.float32)))


@pytest.mark.parametrize(
    ("values", "spacing", "cause"),
    [
        (CT.values[:, :1], (2, 2, 3), "not axial"),
        (CT.values, (0.7, 5, 0.7), "not axial"),
        (CT.values, (0.002, 0.002, 0.003), "unit of length"),
        (np.zeros((2049, 8, 1), np.int16), (1, 1, 1), "limit is 2048"),
    ],
)
def test_geometry_that_is_not_a_cts_is_refused(tmp_path, values, spacing, cause):
    with pytest.raises(InputError, match=cause):
        read_ct(save_nifti(tmp_path / "ct.nii", values, np.diag([*spacing, 1])))


def test_a_crop_inside_the_body_passes_with_a_warning(tmp_path):
    assert "almost no air" in read_ct(save_nifti(tmp_path / "ct.nii", CT.values[12:36, 12:28])).notes[0]


def test_padding_that_would_pass_for_metal_becomes_air(tmp_path):
    outside = np.hypot(*(np.indices((48, 40)) - [[[23.5]], [[19.5]]])) > 23
    scan = read_ct(save_nifti(tmp_path / "ct.nii", np.where(outside[..., None], np.int32(62512), CT.values)))
    np.testing.assert_array_equal(scan.hu.values, np.where(outside[..., None], -1024, CT.values))


@pytest.mark.parametrize("margins", [((5, 5), (4, 4), (0, 0)), ((0, 1), (0, 0), (0, 0)), ((0, 0), (0, 0), (2, 0))])
def test_the_zeros_that_resampling_leaves_around_a_ct_are_not_water(tmp_path, margins):
    scan = read_ct(save_nifti(tmp_path / "ct.nii", np.pad(CT.values, margins)))
    np.testing.assert_array_equal(scan.hu.values, np.pad(CT.values, margins, constant_values=-1024))
    assert "was set to air" in scan.notes[0]


def test_tissue_that_reads_zero_in_a_corner_stays(tmp_path):
    values = CT.values[24:, 20:].copy()
    values[:2, :2] = 0
    np.testing.assert_array_equal(read_ct(save_nifti(tmp_path / "ct.nii", values)).hu.values, values)


def test_a_mask_is_placed_by_its_affine(tmp_path):
    scan, metal = read_ct(save_nifti(tmp_path / "ct.nii", CT.values)), CT.with_values(CT.values > 2000)
    turned = reorient_like(metal, np.diag([-1.0, 1, -1, 1])[:, [2, 0, 1, 3]])
    cropped = Volume(metal.values[20:, :, 3:6] * 255, CT.affine.copy())
    cropped.affine[:3, 3] = CT.position_mm([20, 0, 3])
    fine_affine = grid_affine((96, 80, 24), (1, 1, 1))
    fine = Volume(sampled(fine_affine, (96, 80, 24)) > 2000, fine_affine)

    np.testing.assert_array_equal(scan.place_mask(turned), metal.values)
    np.testing.assert_array_equal(scan.place_mask(cropped), metal.values)
    np.testing.assert_allclose(bead_mm(CT.with_values(scan.place_mask(fine)), 0), BEAD_MM, atol=1)
    assert not scan.place_mask(fine.with_values(fine.values * 0)).any()
    with pytest.raises(InputError, match="lies outside the CT"):
        scan.place_mask(Volume(metal.values, np.diag([2.0, 2, 3, 1])))
    with pytest.raises(InputError, match="not a label image"):
        scan.place_mask(CT)
