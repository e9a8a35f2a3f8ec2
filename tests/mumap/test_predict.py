from dataclasses import replace

import numpy as np
import pytest
import torch

from petac.errors import InputError
from petac.mumap.fields import positions_mm
from petac.mumap.maps import estimate_maps
from petac.mumap.networks import AIR, OUTPUTS, SOFT_TISSUE, MumapNetwork
from petac.mumap.predict import predict_mumap, uncorrected_image
from petac.pet.acquisition import Acquisition
from petac.pet.projector import attenuation_factors
from petac.tomo.geometry import Grid
from tests.mumap.scanning import centre_mm, discovery, figures


def test_an_off_centre_head_gets_its_map(result, case):
    found = figures(result, case.mu)
    assert found["bone_dice"] > 0.75
    assert found["soft_tissue_dice"] > 0.92
    assert found["mass"] == pytest.approx(1, abs=0.03)
    assert centre_mm(result.mu) == pytest.approx(centre_mm(case.mu), abs=1.5)
    assert result.warnings == []
    assert any("no head holder" in note for note in result.notes)


def test_the_map_is_continuous_and_its_air_is_empty(result):
    mu, labels = result.mu.values, result.labels.values
    assert (mu.dtype, labels.dtype) == (np.float32, np.uint8)
    assert np.median(mu[labels == 1]) == pytest.approx(0.098, abs=0.003)
    assert np.ptp(np.percentile(mu[labels == 2], [5, 95])) > 0.015
    assert mu.min() == 0
    assert np.mean(mu[labels == 0] == 0) > 0.93
    assert result.uncertainty.values[labels == 2].mean() > 2 * np.median(result.uncertainty.values[labels == 1])


def test_the_uncorrected_image_shares_the_grid(scan, result):
    image = uncorrected_image(scan)
    assert image.same_grid(result.mu)
    np.testing.assert_array_equal(image.values, result.uncorrected.values)
    assert image.values[result.labels.values > 0].mean() > 10 * image.values[result.labels.values == 0].mean()


def test_a_feet_first_prone_scan_gives_the_same_map(setup, case):
    # Head first supine is (L, P, -S) in the scanner, and feet first prone is (L, -P, S).
    left_mm, back_mm = setup.grid.centre_mm
    turned = replace(setup, grid=replace(setup.grid, centre_mm=(left_mm, -back_mm)))
    scan = turned.scan(case.activity[:, ::-1, ::-1], case.mu.values[:, ::-1, ::-1], np.random.default_rng(0))
    result = predict_mumap(replace(scan, acquisition=Acquisition("FFP")))
    assert figures(result, case.mu)["bone_dice"] > 0.75
    assert centre_mm(result.mu) == pytest.approx(centre_mm(case.mu), abs=1.5)


def test_gaps_and_randoms_need_no_calibration(case):
    setup = discovery("690", gap_every=9, randoms_fraction=0.3, efficiency_spread=0.04, calibrated=False)
    found = figures(predict_mumap(setup.scan(case.activity, case.mu.values, np.random.default_rng(0))), case.mu)
    assert found["bone_dice"] > 0.72
    assert found["mass"] == pytest.approx(1, abs=0.04)


def test_a_fixed_label_changes_the_map_there_and_nowhere_else(scan, result):
    fixed = result.labels.values.copy()
    removed = (fixed == 2) & (np.arange(len(fixed)) > 110)[:, None, None]
    fixed[removed] = 1
    after = predict_mumap(scan, labels=result.labels.with_values(fixed))
    assert removed.sum() > 1000
    np.testing.assert_array_equal(after.labels.values, fixed)
    np.testing.assert_allclose(after.mu.values[removed], 0.097)
    np.testing.assert_array_equal(after.mu.values[~removed], result.mu.values[~removed])


@pytest.mark.parametrize(("value", "cause"), [(0, "empty"), (3, "may hold only")])
def test_a_label_that_makes_no_sense_is_refused(scan, result, value, cause):
    with pytest.raises(InputError, match=cause):
        predict_mumap(scan, labels=result.labels.with_values(np.full_like(result.labels.values, value)))


def test_a_label_of_part_of_the_head_does_not_erase_the_rest(scan, result):
    labels = result.labels.values
    for part in (labels == 2, np.arange(labels.shape[2]) != 20):
        with pytest.raises(InputError, match="leaves much of the head as air"):
            predict_mumap(scan, labels=result.labels.with_values(labels * part))


def test_hardware_is_taken_out_of_the_scan_and_put_into_the_map(scan, result):
    _, y, _ = positions_mm(result.mu.values.shape, result.mu.affine)
    couch = result.mu.with_values(np.float32(0.15) * (abs(y - 130) < 6))
    survival = attenuation_factors(couch.values, scan.layout, Grid.square(len(y), 2.0))
    after = predict_mumap(replace(scan, counts=scan.counts * survival), hardware=couch)
    np.testing.assert_allclose(after.mu.values[couch.values > 0], 0.15, rtol=1e-4)
    assert abs(after.mu.values - couch.values - result.mu.values).sum() < 0.01 * result.mu.values.sum()
    assert not after.labels.values[couch.values > 0].any()


def test_the_paper_s_network_ships_trained(scan, case, result):
    other = predict_mumap(scan, model="sino2mumap-fbp")
    assert other.model != result.model
    assert figures(other, case.mu)["bone_dice"] > 0.6


def test_tissue_that_a_network_draws_apart_from_the_head_is_left_out():
    class Islands(MumapNetwork):
        reads = ("images",)

        def __init__(self):
            super().__init__()
            self.unused = torch.nn.Linear(1, 1)

        def forward(self, inputs):
            outputs = torch.zeros(1, OUTPUTS, 20, 20, 20)
            outputs[:, AIR] = 3
            outputs[:, SOFT_TISSUE, 4:16, 4:16, :10] = outputs[:, SOFT_TISSUE, 8:12, 8:12, 15:] = 6
            return outputs

    maps = estimate_maps(Islands(), {"images": np.zeros((2, 20, 20, 20), np.float32)})
    assert maps.tissue.sum() == 12 * 12 * 10
    assert maps.mu_per_cm[10, 10, 5] == pytest.approx(0.097, abs=1e-4)
    assert not maps.mu_per_cm[..., 11:].any()
    assert maps.stray_ml == pytest.approx(80 * 2.5**2 * 3.27 / 1000)
