from dataclasses import replace

import numpy as np
import pytest

from petac.imaging.resample import resample
from petac.mumap.defects import open_defect
from petac.mumap.fields import ellipsoid
from petac.mumap.maps import HeadMaps
from petac.mumap.predict import predict_mumap
from petac.pet.acquisition import Acquisition
from tests.mumap.scanning import discovery

TIMED = discovery("690", tof_mash=5, counts=100e6)


@pytest.mark.parametrize(("position", "flips"), [("HFS", ()), ("FFS", (0, 2))])
def test_time_of_flight_finds_a_flap_that_the_activity_does_not_show(case, position, flips):
    flap = (ellipsoid(case.subject.head_mm, (70, 0, 20), (40, 45, 38)) > 0.5) & (case.mu.values > 0.1)
    images = (np.flip(image, flips) for image in (case.activity, np.where(flap, np.float32(0.098), case.mu.values)))
    left_mm, back_mm = TIMED.grid.centre_mm
    setup = replace(TIMED, grid=replace(TIMED.grid, centre_mm=(-left_mm if flips else left_mm, back_mm)))
    result = predict_mumap(replace(setup.scan(*images, np.random.default_rng(0)), acquisition=Acquisition(position)))
    mu = resample(result.mu, flap.shape, case.mu.affine).values
    bone = case.mu.values > 0.125
    assert np.mean(mu[flap & bone] < 0.113) > 0.7
    other_side = bone & (case.subject.head_mm[0] < -30) & (case.subject.head_mm[2] > 0)
    assert np.mean(mu[other_side] > 0.113) > 0.8
    assert "of skull missing" in result.warnings[0]


def test_a_flap_that_is_only_suspected_stays_in_the_map_and_raises_its_uncertainty(monkeypatch):
    flap = np.float32([1, 0]).reshape(2, 1, 1)
    bone = HeadMaps(np.float32([0, 0, 1]).reshape(3, 1, 1, 1).repeat(2, 1), 0 * flap + 0.15, 0 * flap + 0.005, 0.0)
    monkeypatch.setattr("petac.mumap.defects.likeliest_flap", lambda frame, maps: (flap, -3.0))
    after, missing_ml, (warning,) = open_defect(None, bone)
    assert missing_ml == 0
    assert np.array_equal(after.mu_per_cm, bone.mu_per_cm)
    assert after.error_per_cm.ravel() == pytest.approx([0.031, 0.005])
    assert "hints at missing or thin skull" in warning


def test_a_whole_skull_stays_whole(case):
    result = predict_mumap(TIMED.scan(case.activity, case.mu.values, np.random.default_rng(0)))
    assert result.missing_bone_ml == 0
    assert result.warnings == []
