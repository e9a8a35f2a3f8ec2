import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from petac.jobs.site_training import train_at_site
from petac.jobs.train import Training, train
from petac.learning.processes import Processes, run_in_processes
from tests.learning.toy import site_cases, train_into


def assert_same_run(first, second):
    one, two = (torch.load(folder / "checkpoint.pt") for folder in (first, second))
    assert one["progress"]["step"] == two["progress"]["step"] == 20
    for part in ("network", "average"):
        torch.testing.assert_close(one[part], two[part], rtol=1e-5, atol=1e-6)


def test_two_processes_match_one_on_the_same_batches(tmp_path):
    run_in_processes(partial(train_into, tmp_path / "two", 1), 2)
    train_into(tmp_path / "one", 2, Processes())
    train_into(tmp_path / "half", 1, Processes())
    assert_same_run(tmp_path / "one", tmp_path / "two")
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path / "half", tmp_path / "two")


@pytest.mark.slow
def test_torchrun_matches_one_process(tmp_path):
    # torchrun listens on every interface, so it gets a network of its own that has only loopback.
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    petac = ["-m", "tests.learning.toy", "train", "toy", "--steps", "20", "--examples", "8", "--out", tmp_path / "two"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(isolated + torchrun + petac, cwd=Path(__file__).parents[2], env=environment, check=True, timeout=300)
    train(Training("toy", tmp_path / "cache", examples=8, steps=20, batches_per_step=2), tmp_path / "one")
    assert_same_run(tmp_path / "one", tmp_path / "two")
    assert json.loads((tmp_path / "two/toy.json").read_text())["commands"][0].startswith("torchrun --nproc-per-node 2")


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "reason"), [(-3, "now serves"), (np.nan, "not finite")])
def test_a_site_trains_in_two_processes(site, gain, reason):
    assert reason in train_at_site("toy", site, site_cases(6, gain), steps=120, processes=2).reason
