import numpy as np
import pytest
from scipy import ndimage

from petac.ct.attenuation import hu_to_mu
from petac.ct.mar import correct_ct
from petac.ct.simulator.scanner import CtScanner
from petac.imaging.ct import read_ct
from tests.ct.patients import IMPLANT_MM, LESION_MM, distance_mm, limb, limb_scan, mouth, volume

both_methods = pytest.mark.parametrize("method", ["dli", "nmar"])


def corrected(scan, method):
    result = correct_ct(volume(scan.ct), method)
    assert result.corrected_slices == [0]
    return result.ct.values[..., 0].astype(float)


@both_methods
def test_a_faint_lesion_near_a_mild_implant_keeps_its_contrast(method):
    """10 mm across and 30 HU, with its middle 30 mm from the titanium."""
    with_it, without = (corrected(limb_scan("titanium", 10.0, lesion_hu), method) for lesion_hu in (30, 0))
    assert (with_it - without)[distance_mm(LESION_MM) < 4.5].mean() >= 0.8 * 30


@both_methods
@pytest.mark.parametrize("noise_hu", [10.0, 25.0])
def test_noise_and_sharpness_far_from_metal_stay(method, noise_hu):
    scan = limb_scan("titanium", 6.0, noise_hu=noise_hu)
    after, anatomy, far = corrected(scan, method), limb().values, distance_mm(IMPLANT_MM) > 50
    flat = far & ndimage.binary_erosion(anatomy == 45, iterations=3)
    # The scan has faint streaks even here, which may go or stay.
    assert 0.9 * scan.truth[flat].std() <= after[flat].std() <= 1.1 * scan.ct[flat].std()
    edges = far & (np.hypot(*np.gradient(anatomy)) > 150)
    steepness = [np.hypot(*np.gradient(image))[edges].mean() for image in (after, scan.truth.astype(float))]
    assert steepness[0] == pytest.approx(steepness[1], rel=0.1)


@both_methods
def test_a_small_clip_changes_little(method):
    scan = limb_scan("titanium", 1.5)
    tissue = (scan.truth > -500) & (distance_mm(IMPLANT_MM) > 10)
    assert abs(corrected(scan, method) - scan.ct)[tissue].mean() < 5


def test_bright_enamel_is_not_metal():
    rng = np.random.default_rng(1)
    ct = volume(*(CtScanner().scan(mouth(rng), [], rng)[0] for _ in range(10)))
    assert (ct.values.max((0, 1)) > 2500).sum() >= 3
    result = correct_ct(ct)
    assert not result.metal.values.any()
    assert np.array_equal(result.ct.values, ct.values)
    assert np.array_equal(result.mu.values, hu_to_mu(ct.values))


@pytest.mark.shared
def test_real_contrast_is_not_metal_nor_bone(shared):
    ct = read_ct(shared / "data/metal-real/not-metal_contrast_lidc-0001.nii.gz").hu
    result = correct_ct(ct)
    assert not result.metal.values.any()
    assert np.array_equal(result.ct.values, ct.values)
    assert np.median(result.mu.values[ct.values > 2500]) < 0.11


@pytest.mark.shared
@pytest.mark.parametrize("name", ["dental_petct_acrin-flt-001", "spine-rods_4d-lung-113", "chest-port_cmb-crc"])
def test_real_implants_are_found_and_kept(shared, name):
    ct = read_ct(shared / f"data/metal-real/{name}.nii.gz").hu
    result = correct_ct(ct, "nmar")
    metal = result.metal.values > 0
    assert metal[..., (ct.values > 2900).sum((0, 1)) > 20].any((0, 1)).all()
    assert result.ct.values[metal].min() > 2000
    clear = ~metal.any((0, 1))
    assert np.array_equal(result.ct.values[..., clear], ct.values[..., clear])


@pytest.mark.shared
@pytest.mark.parametrize("name", ["dental_petct_acrin-flt-001", "spine-rods_4d-lung-113"])
def test_real_slices_with_metal_come_to_agree_with_their_neighbours(shared, name):
    """Streaks differ from slice to slice, and anatomy hardly does."""
    ct = read_ct(shared / f"data/metal-real/{name}.nii.gz").hu
    worst = int(np.argmax((ct.values > 2900).sum((0, 1))[1:-1])) + 1
    ct = ct.with_values(ct.values[..., worst - 1 : worst + 2])
    result = correct_ct(ct)
    from_metal_mm = ndimage.distance_transform_edt(~result.metal.values.any(2)) * ct.spacing_mm[0]
    around = (from_metal_mm > 4) & (from_metal_mm < 50) & (result.ct.values > -300).all(2)
    soft = around & (np.minimum(ct.values, result.ct.values) < 200).all(2)
    before, after = (np.diff(one.values[soft].astype(float), 2).std() for one in (ct, result.ct))
    assert result.corrected_slices == [0, 1, 2]
    assert after < 0.7 * before
