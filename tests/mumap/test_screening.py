from dataclasses import replace

import numpy as np
import pytest

from petac.ct.attenuation import hu_to_mu
from petac.errors import InputError
from petac.imaging.files import read_volume
from petac.mumap.fields import ellipsoid, positions_mm, sample
from petac.mumap.frame import find_frame
from petac.mumap.maps import HeadMaps
from petac.mumap.predict import predict_mumap
from petac.mumap.scans import draw_case
from petac.mumap.screening import brain_against_rim, screen_scan, screen_tracer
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


def test_a_tracer_that_binds_in_bone_gets_a_warning(setup, case):
    hu = case.subject.hu.values
    fluoride = np.clip(hu / 700, 0, 1) + np.where(case.subject.depth_mm > 0, 0.05, 0.2) * (hu > -500)
    result = predict_mumap(setup.scan(fluoride.astype(np.float32), case.mu.values, np.random.default_rng(0)))
    assert any("binds in bone" in warning for warning in result.warnings)


@pytest.mark.parametrize("tracer", ["amyloid", "dopamine", "amino-acid"])
def test_tracers_that_enter_the_brain_get_none(setup, tracer):
    rng = np.random.default_rng(1)
    case = draw_case(setup, None, "test", rng, tracer=tracer)
    assert predict_mumap(setup.scan(case.activity, case.mu.values, rng)).warnings == []


def test_a_header_that_names_fluoride_is_enough(scan):
    (warning,) = predict_mumap(replace(scan, acquisition=Acquisition(radiopharmaceutical="NaF"))).warnings
    assert "header names fluoride" in warning


def test_fluoride_is_told_from_other_names():
    air = np.zeros((4, 4, 4))
    maps, inputs = HeadMaps(np.stack([1 + air, air, air]), air, air, 0.0), {"images": np.stack([air, air])}
    fluorides = ["Sodium fluoride F^18^", "[18F]NaF", "18FNaF", "Na18F", "Na[18F]F", "F-18 -- Fluoride"]
    others = [
        "Fluorocolina 18F",
        "Fluciclovina (18F)",
        "FDG",
        "Fluorodeoxyglucose",
        "Florbetapir",
        "NAV4694",
        "Na-22",
        "Solution",
        None,
    ]
    assert [name for name in fluorides + others if screen_tracer(name, maps, inputs)] == fluorides


def test_the_brain_is_measured_in_the_top_of_the_head():
    points = positions_mm((88, 104, 47), np.diag([2.5, 2.5, 3.27, 1]))
    head, brain = (ellipsoid(points, (110, 130, 0), (mm, mm + 20, 1e4)) > 0.5 for mm in (75, 55))
    uptake = np.where(brain & (points[2] > 80), 0.3, 2.0) * head
    assert brain_against_rim(uptake, head) == pytest.approx(0.15)
