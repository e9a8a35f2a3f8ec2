import numpy as np
import pytest
from scipy import ndimage

from petac.ct.attenuation import hu_to_mu
from petac.ct.evaluate import image_figures
from petac.ct.mar import correct_ct
from petac.ct.materials import METALS
from petac.ct.planes import grown
from petac.ct.simulate import simulate_phantom
from petac.errors import InputError
from tests.ct.patients import IMPLANT_MM, PIXEL_MM, SECOND_IMPLANT_MM, distance_mm, limb_scan, volume

METHODS = ["li", "nmar", "dlp", "dli"]


def rmse_hu(hu, scan):
    return image_figures(hu, scan.truth, scan.metal)["rmse_hu"]


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.mark.parametrize("method", METHODS)
def test_streaks_go_while_the_implant_and_the_clean_slices_stay(method):
    scan, clean = limb_scan("copper", 10.0, pair=True), limb_scan(None).ct.copy()
    clean[:3, :3] = -3024
    ct = volume(clean, scan.ct, clean)
    result = correct_ct(ct, method)
    assert result.corrected_slices == [1]
    assert result.ct.values.dtype == np.int16
    assert np.array_equal(result.ct.values[..., ::2], ct.values[..., ::2])
    assert np.array_equal(ct.values[..., 1], scan.ct)
    assert rmse_hu(result.ct.values[..., 1], scan) < 0.6 * rmse_hu(scan.ct, scan)
    assert (result.ct.values[..., 1][scan.metal] > 2000).mean() > 0.95
    assert dice(result.metal.values[..., 1] > 0, scan.metal) > 0.9
    centres_mm = sorted(implant.centre_mm for implant in result.implants)
    np.testing.assert_allclose(centres_mm, [(*SECOND_IMPLANT_MM, 3), (*IMPLANT_MM, 3)], atol=0.5)


def test_the_artefact_of_a_clipped_scan_tells_a_light_metal_from_a_dense_one():
    estimates = {}
    for material in ("titanium", "cocr"):
        scan = limb_scan(material, 12.0, pair=True)
        mu = correct_ct(volume(scan.ct)).mu.values[..., 0]
        assert scan.ct.max() == 3071
        assert mu[distance_mm((0, -45)) < 10].mean() == pytest.approx(0.100, abs=0.002)
        estimates[material] = mu[distance_mm(IMPLANT_MM) < 10].mean()
    assert estimates["cocr"] == pytest.approx(METALS["cocr"].mu_per_cm, rel=0.2)
    # Titanium tends to read high.
    assert 0.3 < estimates["titanium"] < 0.9 * estimates["cocr"]


def test_a_large_dense_implant_is_flagged_until_its_material_is_named():
    ct = volume(limb_scan("cocr", 12.0, pair=True).ct)
    assert any("name the material" in warning for warning in correct_ct(ct).warnings)
    assert not correct_ct(ct, material="cocr").warnings


def test_a_named_material_is_used_and_a_surprising_one_is_questioned():
    result = correct_ct(volume(limb_scan("titanium").ct), material="gold")
    assert result.mu.values.max() == pytest.approx(2.86)
    assert result.implants[0].estimated_mu_per_cm < 0.6
    assert any("its artefact suggests" in warning for warning in result.warnings)


def test_each_implant_can_be_given_its_own_material():
    ct = volume(limb_scan("titanium", 10.0).ct, limb_scan(None).ct, limb_scan("amalgam", 3.0).ct)
    estimated = correct_ct(ct, "li").mu.values[..., 2].max()
    for material, expected in {
        "1=titanium": estimated,
        "Amalgam, 1 = titanium": 1.4,
        "2=gold,1=titanium": 2.86,
    }.items():
        mu = correct_ct(ct, "li", material=material).mu.values
        assert [mu[..., 0].max(), mu[..., 2].max()] == pytest.approx([0.365, expected])
    for material, cause in {"3=gold": "implant 3, but the CT has 2", "gold,iron": "two materials"}.items():
        with pytest.raises(InputError, match=cause):
            correct_ct(ct, "li", material=material)


def test_a_named_metal_is_diluted_over_a_mask_one_pixel_too_large():
    scan = limb_scan(material := "iron", 3.0)
    mu = correct_ct(volume(scan.ct), metal_mask=grown(scan.metal)[..., None], material=material).mu.values[..., 0]
    near = distance_mm(IMPLANT_MM) < 8
    assert (mu - 0.1)[near].sum() == pytest.approx((scan.mu_per_cm - 0.1)[near].sum(), rel=0.3)


def test_the_couch_stays_in_the_map():
    scan = simulate_phantom("hip", np.random.default_rng(0), size=256)
    body = ndimage.binary_fill_holes(ndimage.binary_opening(scan.truth.values[..., 0] > -500, iterations=5))
    couch = ~grown(body, 3) & (scan.truth.values[..., 0] > -700)
    assert couch.sum() > 200
    assert correct_ct(scan.ct).mu.values[couch].sum() == pytest.approx(scan.mu.values[couch].sum(), rel=0.1)


@pytest.mark.parametrize("method", ["nmar", "dli"])
def test_the_users_mask_wins(method):
    scan = limb_scan()
    result = correct_ct(
        volume(scan.ct, scan.ct), method, metal_mask=volume(scan.metal, 0 * scan.metal).values, material="cocr"
    )
    assert np.array_equal(result.metal.values[..., 0], scan.metal)
    assert result.mu.values[..., 0][scan.metal] == pytest.approx(0.685)
    assert np.array_equal(result.ct.values[..., 1], scan.ct)
    assert not result.metal.values[..., 1].any()
    assert any("lies outside the mask" in warning for warning in result.warnings)


def test_the_user_can_mark_metal_that_the_network_would_not_find():
    scan = limb_scan()
    result = correct_ct(volume(np.minimum(scan.ct, 2000)), "nmar", metal_mask=scan.metal[..., None], material="cocr")
    assert result.mu.values[..., 0][scan.metal] == pytest.approx(0.685)


@pytest.mark.parametrize("material", [None, "gold"])
def test_a_mask_that_is_far_too_large_does_not_blow_up_the_map(material):
    scan, generous = limb_scan("gold", 3.0), distance_mm(IMPLANT_MM) < 12
    result = correct_ct(volume(scan.ct), metal_mask=generous[..., None], material=material)
    assert np.array_equal(result.metal.values[..., 0], generous)
    # Gold over the whole mask would be ten times the truth.
    assert result.mu.values[..., 0][generous].sum() < 2.2 * scan.mu_per_cm[generous].sum()
    assert any("does not look like solid metal" in warning for warning in result.warnings)


def test_a_mask_on_soft_tissue_makes_no_metal_in_the_map():
    clean = limb_scan(None).ct
    result = correct_ct(volume(clean), metal_mask=(distance_mm(IMPLANT_MM) < 8)[..., None], material="gold")
    assert result.mu.values.max() <= hu_to_mu(clean).max()


@pytest.mark.parametrize("zoom", [(0.55, 0.55), (1.0, 0.7), (2.6, 2.6)], ids=["coarse", "oblong pixels", "fine"])
def test_any_matrix_and_pixel_size_comes_back_on_its_own_grid(zoom):
    scan = limb_scan("copper", 10.0, pair=True)
    ct, truth, metal = (
        ndimage.zoom(image.astype("f4"), zoom, order=1, grid_mode=True, mode="nearest")[:-3, 5:]
        for image in (scan.ct, scan.truth, scan.metal)
    )
    result = correct_ct(volume(ct, pixel_mm=tuple(PIXEL_MM / np.array(zoom))))
    before, after = (image_figures(hu, truth, metal > 0.5)["rmse_hu"] for hu in (ct, result.ct.values[..., 0]))
    assert after < 0.6 * before
    assert dice(result.metal.values[..., 0] > 0, metal > 0.5) > 0.88


def test_a_patient_cut_by_the_field_is_reported():
    clean = limb_scan(None).ct
    on_couch = clean.copy()
    on_couch[:, -4:] = 200
    assert not correct_ct(volume(clean, on_couch)).warnings
    assert "runs out of the CT's field: 1" in correct_ct(volume(clean[60:])).warnings[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "unknown method"),
        ({"metal_mask": np.zeros((4, 4, 1))}, "mask has"),
        ({"kvp": 5}, "voltage"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        correct_ct(volume(limb_scan(None).ct), **options)
