import gzip
import tracemalloc
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from petac.errors import InputError
from petac.imaging.files import name_of, read_volume, read_volume_with_notes, write_volume
from petac.imaging.volume import Volume
from tests.imaging.made import BEAD_MM, RAS, bead_mm, grid_affine, sampled, save_nifti

CT = sampled(grid_affine())
SUFFIXES = [".nii", ".nii.gz", ".nrrd"]


@given(st.integers(0, 999), st.sampled_from(SUFFIXES), st.sampled_from(["uint8", "int16", "float32", "float64"]))
def test_itk_and_we_read_back_what_we_write(tmp_path_factory, seed, suffix, dtype):
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3] = np.column_stack([Rotation.random(random_state=seed).as_matrix() * rng.uniform(1, 4, 3), [9, -70, 3]])
    volume = Volume(rng.uniform(0, 200, rng.integers(2, 7, 3)).astype(dtype), affine)
    path = tmp_path_factory.mktemp("volume") / f"v{suffix}"
    write_volume(volume, path)

    back, itk = read_volume(path), SimpleITK.ReadImage(str(path))
    assert back.values.dtype == dtype
    assert back.same_grid(volume)
    np.testing.assert_array_equal(back.values, volume.values)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(itk).T, volume.values)
    np.testing.assert_allclose(itk.TransformIndexToPhysicalPoint((1, 0, 1)), volume.position_mm([1, 0, 1]), atol=1e-3)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".nhdr"])
def test_a_file_from_itk_lies_where_itk_says(tmp_path, suffix):
    image = SimpleITK.GetImageFromArray(CT.T)
    image.SetSpacing((2, 2, 3))
    image.SetOrigin(grid_affine()[:3, 3])
    SimpleITK.WriteImage(image, str(tmp_path / f"ct{suffix}"), useCompression=True)
    np.testing.assert_allclose(bead_mm(read_volume(tmp_path / f"ct{suffix}")), BEAD_MM, atol=0.3)


def test_nrrd_in_ras_and_metres(tmp_path):
    ras_m = (RAS @ grid_affine())[:3] / 1000
    header = {"space": "RAS", "space directions": ras_m[:, :3].T, "space origin": ras_m[:, 3], "space units": ["m"] * 3}
    nrrd.write(str(tmp_path / "ct.nrrd"), CT, header)
    np.testing.assert_allclose(read_volume(tmp_path / "ct.nrrd").affine, grid_affine())


def test_nrrd_with_one_layer_and_with_two(tmp_path):
    header = {"space": "LPS", "space directions": np.vstack([[np.nan] * 3, np.diag([2.0, 2, 3])])}
    nrrd.write(str(tmp_path / "one.nrrd"), CT[None], header)
    nrrd.write(str(tmp_path / "two.nrrd"), np.stack([CT, CT]), header)
    np.testing.assert_array_equal(read_volume(tmp_path / "one.nrrd").values, CT)
    with pytest.raises(InputError, match="2 frames or channels"):
        read_volume(tmp_path / "two.nrrd")


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("order", "<>")
def test_scaled_integers_in_metres_with_one_frame(tmp_path, kind, order):
    header = kind.header_class(endianness=order)
    image = kind(((CT + 1024) * 2).astype(np.int16)[..., None], np.diag([1e-3] * 3 + [1]) @ RAS @ grid_affine(), header)
    image.set_data_dtype(np.int16)
    image.header.set_slope_inter(0.5, -1024)
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "ct.nii")
    volume = read_volume(tmp_path / "ct.nii")
    np.testing.assert_array_equal(volume.values, CT)
    np.testing.assert_allclose(volume.affine, grid_affine(), atol=1e-4)


def with_forms(path, qform, sform):
    image = nib.Nifti1Image(CT, None)
    image.header.set_zooms((2, 2, 3))
    image.set_qform(qform, 0 if qform is None else 1)
    image.set_sform(sform, 0 if sform is None else 1)
    nib.save(image, path)
    return path


def test_qform_and_sform(tmp_path):
    path, ras, moved = tmp_path / "ct.nii", RAS @ grid_affine(), RAS @ grid_affine()
    moved[0, 3] += 10
    volume, notes = read_volume_with_notes(with_forms(path, ras, None))
    assert (volume.same_grid(Volume(CT, grid_affine())), notes) == (True, [])
    volume, notes = read_volume_with_notes(with_forms(path, moved, ras))
    assert volume.same_grid(Volume(CT, grid_affine()))
    assert "sform was used" in notes[0]
    volume, notes = read_volume_with_notes(with_forms(path, None, None))
    assert volume.spacing_mm.tolist() == [2, 2, 3]
    assert "left and right are unknown" in notes[0]
    with pytest.raises(InputError, match="mirror each other"):
        read_volume(with_forms(path, np.diag([-1, 1, 1, 1]) @ ras, ras))


@given(st.sampled_from(SUFFIXES), st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_refused(tmp_path_factory, suffix, share):
    path = tmp_path_factory.mktemp("cut") / f"ct{suffix}"
    write_volume(Volume(CT, grid_affine()), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"^ct\.[^\n]*(empty|truncated|NIfTI header)[^\n]*$"):
        read_volume(path)


def test_a_flipped_bit_is_refused(tmp_path):
    path = tmp_path / "ct.nii.gz"
    packed = bytearray(gzip.compress(save_nifti(tmp_path / "ct.nii", CT).read_bytes(), compresslevel=0))
    packed[2000] ^= 1
    path.write_bytes(packed)
    with pytest.raises(InputError, match="damaged"):
        read_volume(path)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.where(CT > 2000, np.nan, CT), "NaN"),
        (np.stack([CT, CT], axis=-1), "2 frames"),
        (CT.astype(np.complex64), "complex"),
        (CT[:, :, :0], "empty"),
    ],
)
def test_unusable_values_are_refused(tmp_path, values, cause):
    with pytest.raises(InputError, match=cause):
        read_volume(save_nifti(tmp_path / "ct.nii", values))


def refused_cheaply(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_volume(path)
        return tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_limits_are_checked_before_allocating(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((2048, 2048, 2048))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(999))
    nrrd_header = b"NRRD0004\ntype: uint8\ndimension: 3\nspacings: 1 1 1\nencoding: gzip\nsizes: "
    (tmp_path / "huge.nrrd").write_bytes(nrrd_header + b"2048 2048 2048\n\n")
    zeros = gzip.compress(bytes(2**22)) * 40
    (tmp_path / "bomb.nrrd").write_bytes(nrrd_header + b"4 4 4\n\n" + zeros)
    (tmp_path / "bomb.nii.gz").write_bytes(save_nifti(tmp_path / "ct.nii.gz", CT).read_bytes() + zeros)
    assert all(refused_cheaply(tmp_path / name, "the limit is") for name in ("huge.nii", "huge.nrrd"))
    assert all(refused_cheaply(tmp_path / name, "unpacks to more") for name in ("bomb.nii.gz", "bomb.nrrd"))


@pytest.mark.parametrize(("name", "data_file"), [("a.nhdr", "../other.raw"), ("a.nrrd", "other.raw")])
def test_a_header_cannot_reach_other_files(tmp_path, name, data_file):
    (tmp_path / "in").mkdir()
    for folder in (tmp_path, tmp_path / "in"):
        (folder / "other.raw").write_bytes(bytes(8))
    text = (
        f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nspacings: 1 1 1\nencoding: raw\ndata file: {data_file}\n"
    )
    (tmp_path / "in" / name).write_text(text)
    with pytest.raises(InputError, match="same folder"):
        read_volume(tmp_path / "in" / name)


@pytest.mark.parametrize(
    ("file", "name"),
    [("pat.1.2.nii.gz", "pat.1.2"), ("CT.NRRD", "CT"), ("1.2.840.77", "1.2.840.77"), ("...dcm", "...dcm")],
)
def test_names_lose_only_their_extensions(file, name):
    assert name_of(Path(file)) == name
