import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from petac.cli.main import app
from petac.mumap.evaluate import summarise
from petac.mumap.metrics import label_figures, regional_bias_pct, suvr_figures


def test_label_figures_of_a_known_case():
    found = label_figures(np.array([0, 1, 2, 2, 2, 1]), np.array([0, 0.09, 0.15, 0.15, 0.1, 0.1]))
    names = ("accuracy", "precision", "recall", "dice", "iou")
    assert [found[f"bone_{name}"] for name in names] == pytest.approx([5 / 6, 2 / 3, 1, 0.8, 2 / 3])


def test_a_bias_in_one_region_stays_there():
    reference = np.ones((9, 9, 9))
    image = reference.copy()
    image[6:, :3, :3] = 1.1
    assert sorted(regional_bias_pct(image, reference, reference > 0)) == pytest.approx([0] * 26 + [10])


def test_suvr_ignores_scale_and_sees_structure():
    image = np.random.default_rng(0).uniform(0, 2, (20, 20, 3))
    everywhere = image > -1
    assert suvr_figures(3 * image, image, everywhere, everywhere) == pytest.approx({"suvr_mse": 0, "suvr_ssim": 1})
    shuffled = suvr_figures(image[::-1], image, everywhere, everywhere)
    assert shuffled["suvr_mse"] == pytest.approx(2 / 3, rel=0.15)
    assert shuffled["suvr_ssim"] < 0.2


def test_models_are_tested_in_pairs_and_refusals_are_counted():
    rows = [{"scan": n, "model": m, "dice": 0.1 * n + (m == "b") * 0.01 * (n + 1)} for n in range(6) for m in "ab"]
    summary = summarise([*rows, *({"scan": 6, "model": model, "refused": "noisy"} for model in "ab")])
    assert summary["a"] == pytest.approx({"scans": 6, "refused": 1, "dice": 0.25, "dice_sd": 0.1708}, abs=1e-4)
    assert summary["b"]["dice_p"] == pytest.approx(2 / 2**6)


def test_the_command_scores_a_phantom():
    done = CliRunner().invoke(app, ["evaluate", "mumap", "--scans", "1", "--scanner", "Discovery ST"])
    row = json.loads(done.stdout.splitlines()[0])
    assert row["bone_dice"] > 0.7
    assert 0 < row["worst_region_pct"] < 8
    assert row["suvr_ssim"] > 0.98


@pytest.mark.shared
def test_scans_from_another_simulator(shared):
    command = [sys.executable, shared / "checks/score.py", "mumap", shared / "checks/mumap"]
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    means, timed = json.loads(lines[-1]), next(line.split() for line in lines if line.startswith("d690"))
    assert means["bone_dice"] >= 0.8
    assert means["worst_region_pct"] <= 4.2
    assert float(timed[timed.index("defect_open") + 1]) >= 0.7
