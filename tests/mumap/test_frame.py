from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from petac.imaging.volume import Volume
from petac.mumap.fields import ellipsoid, positions_mm
from petac.mumap.frame import BEAM, GRID, find_frame
from petac.mumap.inputs import equivalent_counts, network_inputs
from petac.mumap.networks import mirrored
from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout
from petac.pet.projector import Projector
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import Sinogram, scanner_affine
from petac.tomo.fbp import fbp
from petac.tomo.geometry import Grid
from tests.mumap.scanning import centre_mm, discovery


@settings(max_examples=8)
@given(
    st.sampled_from(["HFS", "HFP", "FFS", "FFP", "HFDL", "FFDR"]),
    st.sampled_from(["Discovery ST", "mMR"]),
    st.sampled_from([None, 3.0]),
    st.tuples(st.integers(-30, 30), st.integers(-30, 30), st.integers(-20, 20)),
)
def test_a_hot_spot_keeps_its_place_in_the_patient(position, scanner, arc_bin_mm, middle_mm):
    layout = Layout.of(replace(find_scanner(scanner), rings=16), 3, 1, views=70, bins=161, arc_bin_mm=arc_bin_mm)
    grid, acquisition = Grid.square(72, 4.0), Acquisition(position, bed_mm=(120.0, 15.0))
    points = positions_mm((72, 72, 31), acquisition.to_patient @ scanner_affine(layout, grid))
    body_mm = acquisition.to_patient[:3, 3] + (*middle_mm[:2], 0)
    spot_mm = body_mm + np.array([35, -20, middle_mm[2] / 2])
    activity = ellipsoid(points, body_mm, (70, 90, 500)) + 6 * ellipsoid(points, spot_mm, 12, 10)
    counts = Projector(layout, grid).forward(activity) * layout.ring_pairs
    frame = find_frame(Sinogram.of(counts, layout, acquisition=acquisition))
    image = fbp(frame.resample(frame.sinogram.normalised())[:, :, 0], GRID, BEAM, "hann")
    assert centre_mm(Volume(image - 2, frame.affine)) == pytest.approx(spot_mm, abs=0.6)
    assert np.median(image[34:54, 50:70]) == pytest.approx(1, abs=0.03)


def test_the_frame_turns_with_the_head(setup):
    x, y, z = positions_mm(setup.empty.values.shape, setup.empty.affine)
    along, across = np.cos(0.4) * y - np.sin(0.4) * x, np.cos(0.4) * x + np.sin(0.4) * y
    activity = ellipsoid(np.stack([across, along, z]), 0, (55, 90, 60))
    frame = find_frame(setup.scan(activity, 0 * activity, np.random.default_rng(0)))
    assert np.arctan2(frame.to_patient[1, 0], frame.to_patient[0, 0]) == pytest.approx(0.32, abs=0.06)


def test_a_dim_face_does_not_turn_the_frame_sideways(setup):
    points = positions_mm(setup.empty.values.shape, setup.empty.affine)
    activity = 0.2 * ellipsoid(points, 0, (70, 105, 500)) + 0.8 * ellipsoid(points, (0, 45, 0), (68, 45, 500))
    frame = find_frame(setup.scan(activity, 0 * activity, np.random.default_rng(0)))
    assert np.arctan2(frame.to_patient[1, 0], frame.to_patient[0, 0]) == pytest.approx(0, abs=0.06)


def test_sums_and_means_in_any_unit_give_the_same_inputs(scan):
    pairs = scan.layout.ring_pairs
    means = Sinogram(scan.counts / pairs * 1e-4, scan.layout, np.ones((1, 1, 1, 1), np.float32))
    first, second = find_frame(scan), find_frame(means)
    assert equivalent_counts(second) == pytest.approx(equivalent_counts(first), rel=1e-3)
    for a, b in zip(network_inputs(first).values(), network_inputs(second).values(), strict=True):
        np.testing.assert_allclose(a, b, atol=0.01)


@pytest.mark.parametrize("counts", [2e6, 40e6])
def test_the_noise_tells_the_counts(case, counts):
    scan = discovery(counts=counts, scatter_fraction=0).scan(case.activity, case.mu.values, np.random.default_rng(1))
    assert equivalent_counts(find_frame(scan)) == pytest.approx(counts, rel=0.1)


def test_mirrored_sinogram_and_images_agree(scan):
    inputs = network_inputs(find_frame(scan))
    batch = mirrored({name: torch.from_numpy(array)[None] for name, array in inputs.items()})
    mirror = {name: values[0].numpy() for name, values in batch.items()}
    image, flipped = (fbp(arrays["sinogram"].astype("f4"), GRID, BEAM) for arrays in (inputs, mirror))
    np.testing.assert_allclose(flipped, image[::-1], atol=1e-4)
    np.testing.assert_array_equal(mirror["images"], inputs["images"][:, ::-1])
