from dataclasses import replace

import numpy as np
import pytest

from petac.errors import InputError
from petac.imaging.files import write_volume
from petac.imaging.interfile import Header
from petac.imaging.interfile_image import read_interfile_image
from petac.imaging.resample import resample
from petac.imaging.volume import Volume
from petac.pet.acquisition import Acquisition
from petac.pet.mu_input import place_mu, read_hardware, read_mu
from petac.pet.projector import attenuation_factors
from petac.pet.stir import write_stir_image
from tests.pet.phantoms import GRID, REBINNED, bead, centroid_mm, cylinder, scan

WATER = 0.096 * cylinder()
SCAN = scan(cylinder(), WATER, scatter=1)
MAP = Volume(WATER, SCAN.affine(GRID))


def saved(folder, values, name="mu.nii"):
    write_volume(MAP.with_values(values.astype(np.float32)), folder / name)
    return folder / name


def moved(volume, by_mm):
    affine = volume.affine.copy()
    affine[:3, 3] += by_mm
    return Volume(volume.values, affine)


@pytest.mark.parametrize(("water", "unit"), [(0.0096, "1/mm"), (960, "1e-4/cm")])
def test_only_per_cm_passes_undeclared(tmp_path, water, unit):
    np.testing.assert_allclose(read_mu(saved(tmp_path, WATER), Acquisition()).values, WATER)
    with pytest.raises(InputError, match="looks like 1/cm"):
        read_mu(tmp_path / "mu.nii", Acquisition(), unit)
    with pytest.raises(InputError, match=f"add --mu-unit {unit}"):
        read_mu(saved(tmp_path, water * cylinder()), Acquisition())
    np.testing.assert_allclose(read_mu(tmp_path / "mu.nii", Acquisition(), unit).values, WATER, rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (1000 * cylinder() - 1000, "in HU"),
        (np.rint(cylinder()), "not an attenuation map"),
        (0.2 * cylinder(), "511 keV"),
        (np.where(WATER > 0, WATER, np.nan), "NaN"),
        (0 * WATER, "empty"),
    ],
)
def test_what_is_not_a_map_is_refused(tmp_path, values, cause):
    with pytest.raises(InputError, match=cause):
        read_mu(saved(tmp_path, values), Acquisition())


def test_metal_and_lungs_do_not_hide_the_unit(tmp_path):
    chest = WATER - 0.07 * cylinder(radius_mm=60) + 2.8 * cylinder(radius_mm=12)
    assert read_mu(saved(tmp_path, chest), Acquisition()).values.max() == pytest.approx(2.826)


@pytest.mark.parametrize(
    ("mu", "cause"),
    [
        (MAP.with_values(WATER + 0.01), "air in the attenuation map reads 0.01"),
        (moved(MAP, (0, 0, 900)), "misses the PET: its centre is 900 mm"),
        (moved(MAP, (0, 0, 35)), "beyond its edges"),
        (moved(MAP, (60, 0, 0)), "lies in its air"),
        (Volume(WATER[:32], MAP.affine), "beyond its edges"),
    ],
)
def test_a_map_that_would_make_the_image_wrong_is_refused(mu, cause):
    with pytest.raises(InputError, match=cause):
        place_mu(mu, SCAN, GRID)


def test_noise_is_not_taken_for_activity_outside_the_map():
    trues = SCAN.counts * (2.5 / SCAN.counts.max())
    randoms = np.full_like(trues, 2.5)
    few = replace(SCAN, counts=np.random.default_rng(0).poisson(trues + randoms).astype(np.float32), randoms=randoms)
    np.testing.assert_allclose(place_mu(MAP, few, GRID)[0], WATER, atol=1e-6)
    with pytest.raises(InputError, match="lies in its air"):
        place_mu(moved(MAP, (60, 0, 0)), few, GRID)


def test_a_map_that_stops_just_short_of_the_scanners_end_is_continued():
    placed, warnings = place_mu(moved(MAP, (0, 0, 7)), SCAN, GRID)
    np.testing.assert_allclose(placed, WATER, atol=1e-6)
    assert warnings == []


def test_hardware_must_be_in_per_cm(tmp_path):
    assert read_hardware(saved(tmp_path, WATER / 2), Acquisition()).values.max() == pytest.approx(0.048)
    with pytest.raises(InputError, match="1/mm"):
        read_hardware(saved(tmp_path, WATER / 10), Acquisition())


@pytest.mark.parametrize(
    ("position", "lps"),
    [("HFS", (1, 2, -3)), ("HFP", (-1, -2, -3)), ("FFS", (-1, 2, 3)), ("FFP", (1, -2, 3)), ("HFDR", (-2, 1, -3))],
)
def test_the_scanners_axes_in_each_patient_position(position, lps):
    assert Acquisition(position).to_patient @ (1, 2, 3, 1) == pytest.approx([*lps, 1])


def test_the_bed_moves_the_scanners_centre_along_the_patient():
    assert Acquisition("HFS", (-500, 150)).to_patient @ (0, 0, 0, 1) == pytest.approx([0, -150, -500, 1])


@pytest.mark.parametrize("size", [40, 41])
@pytest.mark.parametrize(("position", "bed_mm"), [("HFS", (0, 0)), ("FFP", (-300, 20)), ("HFDL", (0, 0))])
def test_one_off_centre_map_as_nifti_nrrd_and_interfile(tmp_path, size, position, bed_mm):
    sinogram = scan(cylinder(), position=position, bed_mm=bed_mm)
    centre_mm = (sinogram.acquisition.to_patient @ (47.3, -21.9, 3.1, 1))[:3]
    affine = np.diag([2.5, 2.5, 2, 1])
    affine[:3, 3] = centre_mm - (51, 47, 39)
    blob = bead(centre_mm, (size,) * 3, affine, sigma_mm=12)
    blob = blob.with_values(np.float32(0.096) * (blob.values > 0.1))
    for name in ("mu.nii", "mu.nrrd"):
        write_volume(blob, tmp_path / name)
    write_stir_image(blob, sinogram, tmp_path / "mu.hv")

    header = Header.read(tmp_path / "mu.hv")
    for axis in (1, 2):
        assert (
            header.number(f"first pixel offset (mm) [{axis}]") == -(header.integer(f"matrix size [{axis}]") // 2) * 2.5
        )
    planes = ("matrix size [3]", "scaling factor (mm/pixel) [3]", "first pixel offset (mm) [3]")
    assert [header.number(key) for key in planes] == [15, 5, 0]

    factors = []
    for name in ("mu.nii", "mu.nrrd", "mu.hv"):
        mu = read_mu(tmp_path / name, sinogram.acquisition)
        assert centroid_mm(mu) == pytest.approx(centroid_mm(blob), abs=0.1)
        assert mu.values.sum() * mu.voxel_ml == pytest.approx(blob.values.sum() * blob.voxel_ml, rel=1e-3)
        factors.append(attenuation_factors(resample(mu, WATER.shape, sinogram.affine(GRID)).values, REBINNED, GRID))
    np.testing.assert_allclose(factors[1], factors[0], rtol=1e-5)
    np.testing.assert_allclose(factors[2], factors[0], rtol=0.015)


def test_an_image_as_stir_writes_it(tmp_path):
    (tmp_path / "a.hv").write_text(
        "!INTERFILE :=\nname of data file := a.v\nnumber format := signed integer\nnumber of bytes per pixel := 2\n"
        + "".join(
            f"matrix size [{n}] := {size}\nscaling factor (mm/pixel) [{n}] := {n}\n"
            for n, size in enumerate((4, 5, 3), 1)
        )
        + "image scaling factor[1] := {1, 1, 0.5}"
    )
    stored = np.zeros((3, 5, 4), ">i2")
    stored[2, 1, 3] = 14
    stored.tofile(tmp_path / "a.v")
    image = read_interfile_image(tmp_path / "a.hv")
    assert image.values.sum() == 7
    assert centroid_mm(image) == pytest.approx([1, -2, -3])
    assert centroid_mm(read_interfile_image(tmp_path / "a.hv", "FFS", (10, 0))) == pytest.approx([-1, -2, -7])
    stored[:2].tofile(tmp_path / "a.v")
    with pytest.raises(InputError, match="truncated"):
        read_interfile_image(tmp_path / "a.hv")
