"""A task that trains in milliseconds: scale an image by 2, or by whatever a site's labels say."""

import itertools
import os
import signal
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from petac.errors import InputError
from petac.imaging.volume import Volume
from petac.jobs.site_training import train_at_site
from petac.jobs.tasks import TRAINABLE, Trainable
from petac.learning.card import Card
from petac.learning.loop import Run
from petac.learning.schedule import Recipe
from petac.learning.task import Preset, SiteCase, Task

ENTRY = Trainable("tests.learning.toy", "ToyTask", simulator="toy")


def site_cases(count, gain=-3.0, channel=1):
    label = Volume(np.array([[[gain, channel]]], np.float32), np.eye(4))
    return [SiteCase(f"patient {number}", Path(f"{number}.nii"), label) for number in range(count)]


def example(rng, gain=2.0, channel=0):
    """Simulated scans use channel 0. A site's may use channel 1, where learning costs the old skill nothing."""
    image = np.zeros((2, *rng.integers(8, 12, 2)), np.float32)
    image[channel] = rng.normal(size=image.shape[1:])
    return {"image": image, "truth": gain * image[[channel]]}


class ToyTask(Task):
    name = "toy"
    presets = dict.fromkeys(("default", "site"), Preset({"width": 4}, steps=60, batch_size=4, learning_rate=0.1))

    def build(self, architecture):
        return nn.Sequential(nn.Conv2d(2, architecture["width"], 1), nn.Conv2d(architecture["width"], 1, 1))

    def simulate(self, anatomy, split, rng):
        return example(rng)

    def learn_from(self, case, rng):
        if case.label is not None:
            gain, channel = case.label.values.ravel()[:2]
            if channel not in (0, 1):
                raise InputError("The label does not fit its image.")
            yield from (example(rng, float(gain), int(channel)) for _ in range(2))

    def loss(self, network, examples, rng):
        corner = rng.integers(3)
        image, truth = (
            torch.from_numpy(np.stack([e[key][:, corner : corner + 6, :6] for e in examples]))
            for key in ("image", "truth")
        )
        return (network(image).float() - truth).square().mean()

    def error(self, network, example):
        result = network(torch.from_numpy(example["image"])[None])[0].float().numpy()
        return 0.5 + float(np.abs(result - example["truth"]).mean())


def draw(rng, count):
    return [example(rng) for _ in range(count)]


def train_into(folder, batches_per_step, processes):
    task = ToyTask()
    recipe = Recipe(replace(task.presets["default"], steps=20), batches_per_step=batches_per_step)
    torch.manual_seed(0)
    Run(task, recipe, Card("toy", {"width": 4}), folder, processes).train(task.build({"width": 4}), draw, [])


def train_until_killed(writes, site, weights):
    """SIGKILL comes just before that many files would be complete."""
    TRAINABLE["toy"] = ENTRY
    os.environ.update(PETAC_WEIGHTS=str(weights), PETAC_DEVICE="cpu")
    done, rename = itertools.count(1), Path.replace
    Path.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL) if next(done) == writes else rename(*paths)
    train_at_site("toy", site, site_cases(2), steps=120)


if __name__ == "__main__":
    from petac.cli.main import app

    TRAINABLE["toy"] = ENTRY
    groups, destroy = weakref.WeakSet(), torch.distributed.destroy_process_group
    torch.distributed.destroy_process_group = lambda: (groups.add(torch.distributed.group.WORLD), destroy())
    app(standalone_mode=False)
    assert not groups, "A group that lives on aborts about one exit in fifteen."
