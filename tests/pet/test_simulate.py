from dataclasses import replace

import numpy as np
import pytest

from petac.pet.layout import Layout
from petac.pet.scanner import find_scanner
from petac.pet.simulate import Protocol, simulate_scan
from petac.tomo.geometry import Grid

GRID = Grid.square(60, 4.0)
LAYOUT = Layout.of(replace(find_scanner("Discovery 690"), rings=8), 3, 1, views=48, bins=101, arc_bin_mm=4.0)
DISC = np.repeat(np.hypot(GRID.positions_mm(0)[:, None], GRID.positions_mm(1))[..., None] < 80, 15, 2).astype("f4")
CLEAN = Protocol(counts=1e8, scatter_fraction=0)


def scan(mu_per_cm=0.0, activity=DISC, layout=LAYOUT, **changes):
    return simulate_scan(
        activity, mu_per_cm * activity, layout, GRID, replace(CLEAN, **changes), np.random.default_rng(0)
    )


def test_attenuation_follows_beer_and_lambert():
    free, dimmed = (scan(mu).counts.mean((0, 2, 3)) for mu in (0, 0.096))
    centre, side = 50, 65  # chords of 160 and 106 mm
    assert dimmed[centre] / free[centre] / (dimmed[side] / free[side]) == pytest.approx(np.exp(-0.096 * 5.4), rel=0.03)
    assert free.sum() * 48 * 15 == pytest.approx(1e8, rel=1e-3)


def test_scatter_and_randoms_take_their_shares():
    scattered, delayed = scan(scatter_fraction=0.3), scan(randoms_fraction=0.2)
    assert scattered.counts.sum() == pytest.approx(1e8, rel=1e-3)
    assert 0.07 < scattered.counts[:, abs(LAYOUT.offsets_mm) > 90].sum() / 1e8 < 0.12
    assert delayed.randoms.sum() / delayed.counts.sum() == pytest.approx(0.2, rel=1e-2)
    assert scan(randoms_fraction=0.2, calibrated=False).randoms is None


def test_calibration_undoes_the_detectors():
    faulty = scan(efficiency_spread=0.1, gap_every=9)
    assert np.mean(faulty.counts[:, 40:60] == 0) == pytest.approx(1 - (8 / 9) ** 2, abs=0.03)
    middle = faulty.normalised()[:, 48:53]
    assert middle.std() / middle.mean() < 0.03


def test_rebinning_blurs_along_the_axis_away_from_the_centre():
    layout = Layout.of(find_scanner("Discovery 690"), 5, 22, views=48, bins=101, arc_bin_mm=4.0)
    spreads = []
    for x in (30, 55):
        point = np.zeros((60, 60, 47), np.float32)
        point[x, 30, 23] = 1
        planes = scan(activity=point, layout=layout, fwhm_mm=2).normalised().sum((0, 1, 2))
        spreads.append(np.sqrt(np.average((np.arange(47) - 23) ** 2, weights=planes)) * 3.27)
    assert spreads[0] < 2
    assert spreads[1] == pytest.approx(100 * 22 * 6.54 / 829 / np.sqrt(6), rel=0.25)
