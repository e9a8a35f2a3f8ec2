import copy

import numpy as np
import pytest
import torch

from petac.jobs.site_skills import skills_of
from petac.jobs.tasks import load_task
from petac.learning.rehearsal import Rehearsing, for_rehearsal
from petac.learning.store import ModelStore


@pytest.mark.parametrize("name", ["sino2mumap", "dli_mar", "dlp_mar"])
def test_rehearsal_costs_nothing_until_the_network_drifts_and_then_pulls_it_back(name):
    task = load_task(name)
    teacher, example = ModelStore().load(task).network, task.simulate(None, "test", np.random.default_rng(0))
    rehearsing, network = Rehearsing(task, skills_of(task).answers, teacher), copy.deepcopy(teacher).train()

    def loss(task, *examples):
        return task.loss(network, examples, np.random.default_rng(1))

    rehearsed = for_rehearsal(example)
    assert loss(rehearsing, rehearsed).item() == pytest.approx(0, abs=1e-4)
    assert loss(rehearsing, example, rehearsed).item() == pytest.approx(loss(task, example).item() / 2, abs=1e-4)

    *_, bias = (weight for name, weight in network.named_parameters() if "grain" not in name)
    shift = torch.full_like(bias, 0.2)
    bias.data += shift
    loss(rehearsing, rehearsed).backward()
    assert bias.grad @ shift > 1e-4
