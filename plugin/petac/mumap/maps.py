"""A network's answer for one scan, in the head's frame."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from petac.learning.precision import inference
from petac.mumap.fields import largest_part
from petac.mumap.frame import PIXEL_MM, PLANE_MM
from petac.mumap.networks import AIR, BONE, Estimate, MumapNetwork, mirrored

# Fitted to simulated scans: a head with much that may or may not be bone is further off than the network expects.
_OWN_GUESS_SHARE, _ERROR_OF_DOUBT_PER_CM = 0.72, 0.047


@dataclass(frozen=True)
class HeadMaps:
    """Each is `[x, y, plane]`, after a class axis for `chances`."""

    chances: np.ndarray
    mu_per_cm: np.ndarray
    error_per_cm: np.ndarray
    """The expected absolute error of mu."""
    foreign: float
    """The chance that the subject is not a head."""
    stray_ml: float = 0.0
    """Tissue that the network drew apart from the head, and that is left out."""

    @property
    def tissue(self) -> np.ndarray:
        return self.chances[AIR] < 0.5

    @property
    def score(self) -> float:
        """The expected error over the head, in percent of its mean mu."""
        bone = self.chances[BONE]
        expected = _OWN_GUESS_SHARE * self.error_per_cm + _ERROR_OF_DOUBT_PER_CM * bone * (1 - bone)
        return float(100 * expected[self.tissue].sum() / self.mu_per_cm[self.tissue].sum())


def estimate_maps(network: MumapNetwork, inputs: Mapping[str, np.ndarray]) -> HeadMaps:
    """The mean of the answers for the scan and for its mirror image."""
    batch = network.batch([inputs])
    with inference(network):
        straight, flipped = (Estimate.of(network(copy)) for copy in (batch, mirrored(batch)))

    def mean(first: torch.Tensor, second: torch.Tensor) -> np.ndarray:
        return ((first + second.flip(-3))[0] / 2).cpu().numpy()

    chances = mean(straight.logits.softmax(1), flipped.logits.softmax(1))
    mu = mean(straight.mu_per_cm, flipped.mu_per_cm)
    # A trace of mu in the air would add up along lines, and hide the body's outline from a scatter fit.
    head = largest_part(ndimage.maximum_filter(chances[AIR] < 0.8, 3))
    stray_ml = np.count_nonzero(chances[AIR, ~head] < 0.5) * PIXEL_MM**2 * PLANE_MM / 1000
    mu, chances[:, ~head] = np.maximum(mu, 0) * head, np.eye(len(chances))[:, [AIR]]
    foreign = torch.sigmoid((straight.foreign.mean() + flipped.foreign.mean()) / 2)
    return HeadMaps(chances, mu, mean(straight.error_per_cm, flipped.error_per_cm), float(foreign), stray_ml)
