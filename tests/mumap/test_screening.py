from dataclasses import replace

import numpy as np
import pytest

from petac.ct.attenuation import hu_to_mu
from petac.errors import InputError
from petac.imaging.files import read_volume
from petac.mumap.fields import ellipsoid, positions_mm, sample
from petac.mumap.frame import find_frame
from petac.mumap.predict import predict_mumap
from petac.mumap.screening import screen_scan
from petac.pet.acquisition import Acquisition
from petac.pet.projector import attenuation_factors
from petac.tomo.geometry import Grid
from tests.mumap.scanning import discovery

WIDE = discovery(grid=Grid((104, 80), (4.0, 4.0)))
POINTS = positions_mm(WIDE.empty.values.shape, WIDE.empty.affine)


def refused(scan, cause):
    with pytest.raises(InputError, match=cause):
        predict_mumap(scan)


def test_an_empty_sinogram_is_refused(scan):
    refused(replace(scan, counts=0 * scan.counts), "empty")


def test_noise_alone_is_refused(scan):
    noise = np.random.default_rng(0).poisson(5 * scan.layout.ring_pairs, scan.counts.shape)
    refused(replace(scan, counts=noise.astype(np.float32)), "too noisy|not a head")


@pytest.mark.parametrize("unit", [1, 1000])
def test_too_few_counts_are_refused_whatever_the_unit(case, unit):
    scan = discovery(counts=3e5).scan(case.activity, case.mu.values, np.random.default_rng(0))
    refused(replace(scan, counts=scan.counts * unit), r"too noisy: it is worth 0\.[23]")


@pytest.mark.parametrize("radii_mm", [(100, 100, 1e4), (80, 80, 1e4), (70, 90, 1e4), (80, 80, 80)])
def test_a_uniform_phantom_is_refused(radii_mm):
    water = ellipsoid(POINTS, (5, -10, 0), radii_mm)
    refused(WIDE.scan(water, 0.096 * water, np.random.default_rng(0)), "not a head")


@pytest.mark.parametrize("size", [1.0, 0.6])
def test_a_thorax_with_a_hot_heart_is_refused(size):
    body = ellipsoid(POINTS / size, 0, (170, 115, 1e4))
    lungs = sum(ellipsoid(POINTS / size, (side, 0, 30), (55, 75, 130)) for side in (-80, 80))
    activity = body - 0.7 * lungs + 8 * ellipsoid(POINTS / size, (25, -35, -20), 42)
    refused(WIDE.scan(activity, 0.096 * body - 0.068 * lungs, np.random.default_rng(0)), "not a head")


@pytest.mark.shared
def test_a_real_thorax_is_refused(shared):
    ct = read_volume(shared / "data/anatomy/body/fltbreast-02.nii.gz")
    mu = hu_to_mu(sample(ct, POINTS + ct.centre_mm.astype("f4")[:, None, None, None]))
    refused(WIDE.scan(mu.clip(0, 0.1), mu, np.random.default_rng(0)), "not a head")


def test_a_scan_corrected_for_attenuation_is_refused(setup, case, scan):
    refused(replace(scan, acquisition=Acquisition(corrections=frozenset({"attenuation"}))), "header says")
    survival = attenuation_factors(case.mu.values, scan.layout, setup.grid)
    refused(replace(scan, counts=scan.counts / survival), "already corrected")
    refused(setup.scan(case.activity, 0 * case.mu.values, np.random.default_rng(0)), "already corrected")


def test_planes_that_a_long_scanner_has_beyond_the_map_are_reported(scan):
    frame = find_frame(scan)
    assert screen_scan(frame, 5e7) == []
    (warning,) = screen_scan(replace(frame, planes=frame.planes - 10), 5e7)
    assert "are not corrected" in warning


def test_a_noisy_scan_gets_a_warning_and_a_worse_score(case, result):
    noisy = predict_mumap(discovery(counts=2e6).scan(case.activity, case.mu.values, np.random.default_rng(0)))
    assert "noisy" in noisy.warnings[0]
    assert noisy.score > result.score
