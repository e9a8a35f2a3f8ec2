from dataclasses import replace

import numpy as np
import pytest

from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout
from petac.pet.read import read_sinogram
from petac.pet.scanner import find_scanner
from petac.pet.sensitivity import holds_sums
from petac.pet.write import write_projections, write_sinogram
from tests.pet.phantoms import REBINNED, SCANNER, cylinder, noisy, scan, scanner_bead


@pytest.mark.parametrize("last", [7, 3])
@pytest.mark.parametrize("kind", ["sums", "means", "weighted sums", "weighted means", "counts with even sensitivity"])
def test_sums_and_means_are_told_apart_by_the_data(tmp_path, kind, last):
    layout = Layout.of(SCANNER, 15, last)
    ideal = scan(0.05 * cylinder() * np.linspace(1, 2, 15, dtype=np.float32) ** 2, layout=layout)
    pairs = layout.ring_pairs
    counts = {
        "sums": noisy(ideal).counts,
        "means": noisy(ideal).counts / pairs,
        "weighted sums": noisy(ideal).counts * 0.37,
        "weighted means": noisy(ideal).counts * 0.37 / pairs,
        "counts with even sensitivity": noisy(replace(ideal, counts=ideal.counts / pairs)).counts,
    }[kind]
    write_sinogram(replace(ideal, counts=counts), tmp_path / "scan.hs")
    assert (read_sinogram(tmp_path / "scan.hs").sensitivity == (pairs if "sums" in kind else 1)).all()


@pytest.mark.parametrize(("scanner", "counts"), [("Discovery ST", 3e5), ("mMR", 3e6)])
@pytest.mark.parametrize("sums", [True, False])
def test_noise_does_not_turn_sums_into_means_or_back(scanner, counts, sums):
    layout, rng = Layout.of(find_scanner(scanner), span=999), np.random.default_rng(0)
    head = np.clip(1 - np.linspace(-1.1, 0.7, layout.planes) ** 2, 0, 1) ** 1.5 + 0.08
    shares = head * (layout.ring_pairs if sums else 1)
    for totals in rng.poisson(counts * shares / shares.sum(), (50, layout.planes)):
        assert holds_sums(totals, totals.reshape(1, 1, 1, -1) // 1000, layout) == sums


def test_prompts_less_delayeds_are_sums_however_noisy(tmp_path):
    trues, rng = scan(0.008 * cylinder(), 0.096 * cylinder()), np.random.default_rng(0)
    randoms = np.ones_like(trues.counts) * REBINNED.ring_pairs
    for _ in range(8):
        net = rng.poisson(trues.counts + randoms) - rng.poisson(randoms)
        write_projections(net, REBINNED, Acquisition(), tmp_path / "scan.hs")
        assert (read_sinogram(tmp_path / "scan.hs").sensitivity == REBINNED.ring_pairs).all()


@pytest.mark.parametrize("stored_as", ["factors", "efficiencies", "factors with the ring pairs"])
def test_a_normalisation_and_randoms_are_undone(tmp_path, stored_as):
    ideal = scan(cylinder(radius_mm=150, centre_mm=(0, 0)))
    efficiency = np.random.default_rng(0).uniform(0.6, 1.4, (64, 59, 1, 1)).astype(np.float32) + 0 * ideal.counts
    efficiency[:, 25] = 0
    factors = np.where(efficiency > 0, 1 / np.maximum(efficiency, 0.1), 1e20)
    norm = {"factors": factors, "efficiencies": efficiency}.get(stored_as, factors / REBINNED.ring_pairs)
    for name, values in (("scan", ideal.counts * efficiency + 7), ("r", 7 + 0 * efficiency), ("n", norm)):
        write_projections(values, REBINNED, Acquisition(), tmp_path / f"{name}.hs")
    read = read_sinogram(tmp_path / "scan.hs", randoms=tmp_path / "r.hs", norm=tmp_path / "n.hs")
    np.testing.assert_allclose(read.normalised()[:, 10:50], ideal.normalised()[:, 10:50], rtol=0.01)
    write_sinogram(read, tmp_path / "all.zip")
    np.testing.assert_allclose(read_sinogram(tmp_path / "all.zip").normalised(), read.normalised(), atol=1e-3)


def test_measured_delayeds_are_smoothed_and_keep_their_total(tmp_path):
    delayeds = np.random.default_rng(0).poisson(2, REBINNED.shape)
    write_projections(delayeds, REBINNED, Acquisition(), tmp_path / "delayeds.hs")
    write_sinogram(scan(cylinder()), tmp_path / "scan.hs")
    randoms = read_sinogram(tmp_path / "scan.hs", randoms=tmp_path / "delayeds.hs").randoms
    assert randoms.mean() == pytest.approx(delayeds.mean(), rel=1e-3)
    assert randoms.std() < delayeds.std() / 6


def test_detector_gaps_are_found_without_a_normalisation(tmp_path):
    sinogram = noisy(scan(0.1 * cylinder(radius_mm=150, centre_mm=(0, 0))))
    views, bins = np.indices((64, 59))
    gaps = ((views + bins // 2) % 9 == 0) & (abs(bins - 29) < 20)
    sinogram.counts[gaps] = 0
    write_sinogram(sinogram, tmp_path / "gaps.hs")
    assert ((read_sinogram(tmp_path / "gaps.hs").sensitivity[:, :, 0, 0] == 0) == gaps).all()
    write_sinogram(
        noisy(scan(scanner_bead((40, 0, 0), REBINNED) + scanner_bead((0, 0, 0), REBINNED))), tmp_path / "beads.hs"
    )
    assert read_sinogram(tmp_path / "beads.hs").sensitivity.all()
