from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from petac.pet.layout import Layout
from petac.pet.projector import Projector, attenuation_factors
from petac.tomo.geometry import Grid
from tests.pet.phantoms import FULL, GRID, REBINNED, SCANNER, TOF, cylinder, scanner_bead


@settings(max_examples=15)
@given(
    rings=st.sampled_from([1, 8, 11, 35]),
    span=st.sampled_from([1, 2, 3, 99]),
    tof_mash=st.sampled_from([0, 1, 3]),
    centre_mm=st.floats(-40, 40),
    seed=st.integers(0, 99),
)
def test_the_adjoint_is_exact(rings, span, tof_mash, centre_mm, seed):
    layout = Layout.of(replace(SCANNER, rings=rings), span, views=8, bins=24, tof_mash=tof_mash)
    projector, rng = Projector(layout, Grid((17, 22), (7, 5), (centre_mm, 9))), np.random.default_rng(seed)
    image = rng.standard_normal(projector.image_shape, np.float32)
    forward = projector.forward(image, views := slice(1, None, 2))
    values = rng.standard_normal(forward.shape, np.float32)
    difference = np.vdot(forward, values) - np.vdot(image, projector.adjoint(values, views))
    assert abs(difference) < 1e-5 * np.linalg.norm(forward) * np.linalg.norm(values) / 10


@pytest.mark.parametrize("layout", [FULL, Layout.of(SCANNER, 3, views=32, arc_bin_mm=5.0, tof_mash=1)])
def test_an_off_centre_point_lands_where_stir_puts_it(layout):
    x, y, z = 52.0, -31.0, 4.0
    sinogram = Projector(layout, GRID).forward(scanner_bead((x, y, z), layout, sigma_mm=5))
    phi = layout.angles_rad
    s, u = x * np.cos(phi) + y * np.sin(phi), x * np.sin(phi) - y * np.cos(phi)

    def mean(values, positions):
        return values @ positions / values.sum(axis=1)

    assert mean(sinogram.sum(axis=(2, 3)) * np.gradient(layout.offsets_mm), layout.offsets_mm) == pytest.approx(
        s, abs=0.6
    )
    segment = next(segment for segment in layout.segments if segment.mean_difference == 3)
    planes = layout.segment_planes[segment]
    m = z + u * 3 * 10 / (2 * np.sqrt(250**2 - s**2))
    found = mean(sinogram[..., planes].sum(axis=(1, 2)), layout.plane_z_mm[planes])
    assert abs(found - m).mean() < 0.3
    assert np.corrcoef(found, m)[0, 1] > 0.95
    if layout.tof_bins > 1:
        assert abs(mean(sinogram.sum(axis=(1, 3)), layout.tof_centres_mm) - u).mean() < layout.tof_bin_mm / 40


def test_lines_through_a_cylinder_have_their_true_lengths():
    lengths = Projector(FULL, GRID).forward(cylinder(FULL, centre_mm=(0, 0)))[:, :, 0]
    inside = abs(FULL.offsets_mm) < 60
    chords = 2 * np.sqrt(80**2 - FULL.offsets_mm[inside] ** 2)
    for segment, planes in FULL.segment_planes.items():
        slant = np.hypot(1, segment.mean_difference * 10 / (2 * np.sqrt(250**2 - FULL.offsets_mm[inside] ** 2)))
        np.testing.assert_allclose(lengths[:, inside, planes].mean(axis=(0, 2)), chords * slant, rtol=0.003)


def test_time_of_flight_bins_have_the_scanners_resolution_and_add_up():
    image = scanner_bead((0, 0, 0), TOF)
    timed = Projector(TOF, GRID).forward(image)
    np.testing.assert_allclose(timed.sum(axis=2), Projector(REBINNED, GRID).forward(image)[:, :, 0], atol=1e-3)
    edges_mm = (np.arange(10) - 4.5) * 300 * 0.1499
    expected = np.diff(special.ndtr(edges_mm / np.hypot(500 * 0.1499 / 2.355, 7)))
    assert timed.sum(axis=(0, 1, 3)) / timed.sum() == pytest.approx(expected, abs=0.004)


def test_twenty_cm_of_water_pass_fifteen_percent():
    survival = attenuation_factors(0.096 * cylinder(TOF, radius_mm=100, centre_mm=(0, 0)), TOF, GRID)
    assert survival.shape == (64, 59, 1, 15)
    np.testing.assert_allclose(-np.log(survival[:, 29]), 1.92, rtol=0.01)


def test_threads_change_nothing(monkeypatch):
    projector, image = Projector(FULL, GRID), scanner_bead((30, 10, -5), FULL)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(projector.adjoint(projector.forward(image)))
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)


def test_a_line_whose_pixels_lie_on_the_edges_of_slabs_keeps_them_all():
    scanner, grid = replace(SCANNER, view_offset_deg=0, tof_fwhm_ps=200, tof_bins=21), Grid.square(16, 8.0)
    timed, untimed = (Projector(Layout.of(scanner, span=15, tof_mash=mash), grid) for mash in (1, 0))
    image = np.ones(timed.image_shape, np.float32)
    np.testing.assert_allclose(timed.forward(image).sum(axis=2, keepdims=True), untimed.forward(image), atol=1e-3)
