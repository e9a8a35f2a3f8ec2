"""What the networks are trained to get right."""

import torch
from torch import Tensor
from torch.nn import functional

from petac.mumap.frame import PIXEL_MM
from petac.mumap.networks import BONE, Estimate

CLASS_EDGES_PER_CM = (0.048, 0.1134)
"""Between air, soft tissue and bone: -500 and 300 HU at 120 kVp."""
CLASS_MU_PER_CM = (0.0, 0.097, 0.14)
"""Their means in the training heads."""


def mumap_loss(estimate: Estimate, mu_per_cm: Tensor, class_weights: tuple[float, ...] | None) -> Tensor:
    """Against a head's true map."""
    error = estimate.mu_per_cm - mu_per_cm
    spread = estimate.error_per_cm
    return (
        _classes(estimate.logits, classes_of(mu_per_cm), class_weights)
        + _voxels(error)
        + _line_integrals(error, mu_per_cm)
        + 0.05 * (error.detach().abs() / spread + (spread / 0.004).log()).mean()
        + _taken_for_foreign(estimate)
    )


def foreign_object_loss(estimate: Estimate) -> Tensor:
    """Of a scan that is not a head, only that is to be learnt."""
    return 0.6 * functional.softplus(-estimate.foreign).mean()


def classes_of(mu_per_cm: Tensor) -> Tensor:
    return (mu_per_cm >= CLASS_EDGES_PER_CM[0]).long() + (mu_per_cm >= CLASS_EDGES_PER_CM[1])


def _taken_for_foreign(estimate: Estimate) -> Tensor:
    return 0.2 * functional.softplus(estimate.foreign).mean()


def _classes(logits: Tensor, labels: Tensor, class_weights: tuple[float, ...] | None) -> Tensor:
    if class_weights is not None:
        # The paper's weighted cross-entropy. The weights shift each logit by their logarithm, which is put in here,
        # so that the network's own logits stay the odds of each class.
        weights = logits.new_tensor(class_weights)
        return functional.cross_entropy(logits + weights.log()[:, None, None, None], labels, weights)
    log_odds = logits.log_softmax(1)
    bone, true_bone = log_odds[:, BONE].exp(), labels == BONE
    dice = (2 * (bone * true_bone).sum() + 100) / (bone.sum() + true_bone.sum() + 100)
    return functional.nll_loss(log_odds, labels) + 0.15 * (1 - dice)


def _voxels(error: Tensor) -> Tensor:
    return 2 * functional.huber_loss(error / 0.02, torch.zeros_like(error), delta=1.5)


def _line_integrals(error: Tensor, mu_per_cm: Tensor) -> Tensor:
    """PET's bias follows the error summed along lines through the head, which voxel losses hardly see."""
    total = error.new_zeros(())
    for axis in (1, 2):
        sums = functional.avg_pool2d(error.sum(axis) * PIXEL_MM / 10, 4, ceil_mode=True)
        through = functional.avg_pool2d(mu_per_cm.sum(axis) * PIXEL_MM / 10, 4, ceil_mode=True)
        total = total + (through * functional.huber_loss(sums / 0.04, 0 * sums.detach(), "none")).mean()
    return 0.08 * total
