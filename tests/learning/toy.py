"""A task that trains in milliseconds: scale an image by 2, or by whatever a site's labels say."""

import numpy as np
import torch
from torch import nn

from petac.learning.task import Preset, Task


def example(rng, gain=2.0, channel=0):
    """Simulated scans use channel 0. A site's may use channel 1, where learning costs the old skill nothing."""
    image = np.zeros((2, *rng.integers(8, 12, 2)), np.float32)
    image[channel] = rng.normal(size=image.shape[1:])
    return {"image": image, "truth": gain * image[[channel]]}


class ToyTask(Task):
    name = "toy"
    presets = {"default": Preset({"width": 4}, steps=60, batch_size=4, learning_rate=0.1)}  # noqa: RUF012

    def build(self, architecture):
        return nn.Sequential(nn.Conv2d(2, architecture["width"], 1), nn.Conv2d(architecture["width"], 1, 1))

    def simulate(self, anatomy, split, rng):
        return example(rng)

    def learn_from(self, case, rng):
        if case.label is not None:
            gain, channel = case.label.values.ravel()[:2]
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
