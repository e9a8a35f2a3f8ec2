import numpy as np
import pytest
import torch

from petac.ct.evaluate import image_figures, summarise
from petac.ct.examples import simulated_example
from petac.ct.simulate import simulate_slice
from petac.ct.tasks import DliTask, DlpTask
from tests.ct.patients import distance_mm, limb_scan


@pytest.mark.parametrize(
    ("task", "preset"),
    [(DliTask(), "default"), (DliTask(), "paper-both"), (DlpTask(), "default"), (DlpTask(), "paper-ct")],
)
def test_a_few_steps_lower_the_loss(task, preset):
    torch.manual_seed(0)
    rng = np.random.default_rng(4)
    example = simulated_example(simulate_slice(None, "train", rng, size=64), rng)
    network = task.build(task.presets[preset].architecture)
    optimiser, losses = torch.optim.Adam(network.parameters(), 2e-4), []
    for _ in range(5):
        optimiser.zero_grad()
        loss = task.loss(network, [example], np.random.default_rng(0))
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("task", [DliTask(), DlpTask()])
def test_slices_of_several_sizes_share_a_batch(task):
    rng = np.random.default_rng(4)
    examples = [simulated_example(simulate_slice(None, "train", rng, size=size), rng) for size in (64, 96, 64)]
    assert 0 < task.loss(task.build(task.presets["default"].architecture), examples, rng).item() < 100


def test_the_mu_to_learn_is_the_materials():
    scan = limb_scan("cocr")
    example = simulated_example(scan, np.random.default_rng(0))
    assert example["metal_mu"][scan.metal] == pytest.approx(0.685, rel=0.03)


def test_figures_leave_out_the_metal_and_the_air():
    scan = limb_scan()
    hu = np.where(scan.metal | (distance_mm((0, 0)) > 105), 3000, scan.truth + 40)
    figures = image_figures(hu, scan.truth, scan.metal)
    assert figures["rmse_hu"] == pytest.approx(40)
    assert figures["psnr_db"] == pytest.approx(40.2, abs=0.05)


def test_the_summary_pairs_scans_and_splits_by_material():
    rows = [
        {"method": method, "site": "hip", "material": material, "rmse_hu": rmse_hu}
        for material, pair in zip(["gold", "gold", "iron"], [(110, 100), (212, 200), (41, 30)], strict=True)
        for method, rmse_hu in zip(["nmar", "dli"], pair, strict=True)
    ]
    summary = summarise(rows)
    assert summary["nmar"]["p_rmse"] == pytest.approx(0.0027, abs=1e-4)
    assert summary["dli"]["rmse_hu_by_material"]["gold"].startswith("150 ")
