"""What the metal networks are trained to reduce."""

import torch
from torch import Tensor
from torch.nn import functional

from petac.ct.examples import CONTRAST, METAL, PADDING
from petac.ct.features import Batch
from petac.ct.networks import Findings
from petac.imaging.hounsfield import CT_CEILING_HU

_UNIT_HU = 100.0


def image_loss(hu: Tensor, batch: Batch, weight: Tensor, squared: bool = False) -> Tensor:
    """The paper's squared error or, by default, errors of each pixel, of each slice, and of the blurred image.

    PET sees only the last: a bias of a few HU along a whole line harms it, and so does a patch beside the implant.
    """
    error = _error(hu, batch)
    mean_square = (weight * error**2).mean((1, 2, 3))
    if squared:
        return mean_square.mean()
    blurred = functional.avg_pool2d(weight * error, 8)
    near = functional.avg_pool2d(batch["nearness"], 2) * (functional.avg_pool2d(batch["truth"], 4) > -500)
    beside = (near * _soft_abs(functional.avg_pool2d(weight * error, 4))).sum((1, 2, 3)) / (near.sum((1, 2, 3)) + 30)
    pixels, slices = (weight * _soft_abs(error)).mean(), (mean_square + 1e-4).sqrt().mean()
    return pixels + 0.7 * slices + 0.7 * _soft_abs(blurred).mean() + 0.4 * beside.mean()


def structure_loss(hu: Tensor, batch: Batch, weight: Tensor) -> Tensor:
    """1 - SSIM over the body, which sees the fine streaks that are too faint for the other losses."""
    truth = (batch["truth"].clamp(-1000, 1600) + 1000) / 2600
    result = truth + (hu.clamp(max=1600) - batch["truth"].clamp(max=1600)) / 2600
    moments = torch.cat([result, truth, result**2 + truth**2, (result - truth) ** 2], 1)
    first, second, power, squared_error = functional.avg_pool2d(moments, 6, 3).unbind(1)
    level = first**2 + second**2
    unlike = (squared_error - (first - second) ** 2) / (power - level + 9e-4) + (first - second) ** 2 / (level + 1e-3)
    weight = functional.avg_pool2d(weight * (batch["truth"] > -930), 6, 3)[:, 0]
    return ((weight * unlike.clamp(max=1.5)).sum((1, 2)) / (weight.sum((1, 2)) + 30)).mean()


def texture_loss(hu: Tensor, batch: Batch) -> Tensor:
    """How far soft tissue's own grain is damped. Smoothing lowers every other loss a little, and hides lesions."""
    soft = -functional.max_pool2d(-((batch["truth"] > -250) & (batch["truth"] < 200)).float(), 3, 1, 1)
    weight = soft * batch["known"]
    result, truth, scanned = (
        weight * (image - functional.avg_pool2d(image, 3, 1, 1)) for image in (hu, batch["truth"], batch["ct"])
    )
    shared, power, scanned_power = (
        (a * b).sum((1, 2, 3)) + 100 for a, b in ((result, truth), (truth, truth), (scanned, scanned))
    )
    # Where streaks drown the grain, it cannot be had back.
    return (1.5 * (power / scanned_power).clamp(max=1) ** 2 * (1 - shared / power) ** 2).mean()


def findings_loss(findings: Findings, batch: Batch, weight: Tensor) -> Tensor:
    """The masks, the metal's mu, and the network's guess of its own error."""
    metal, contrast = (batch["kind"] == METAL).float(), (batch["kind"] == CONTRAST).float()
    # Each slice counts the same, whether it holds a seed or a hip.
    area = 60 + (torch.maximum(batch["bright"], metal) + contrast).sum((1, 2, 3), keepdim=True)
    entropy = functional.binary_cross_entropy_with_logits
    masks = entropy(findings.metal_logit, metal, reduction="none")
    masks = masks + 0.2 * entropy(findings.contrast_logit, contrast, reduction="none") * batch["known"]
    mu_known = (batch["metal_mu"] > 0).float()
    # Squared, so that an implant that may be titanium or steel is given a mu between the two and not the likelier's.
    true_log_mu = batch["metal_mu"].clamp(min=0.1).log()
    mu = functional.huber_loss(findings.log_metal_mu, true_log_mu, "none", delta=0.7) * mu_known
    mu = 5 * mu / (30 + mu_known.sum((1, 2, 3), keepdim=True))
    error_hu = _UNIT_HU * _error(findings.hu.detach(), batch).abs() + 1
    laplace = error_hu * torch.exp(-findings.log_error_hu.clamp(min=-1)) + findings.log_error_hu - error_hu.log()
    return (0.6 * masks / area + 0.4 * mu).sum() / len(metal) + 0.02 * (laplace * weight).mean()


def tissue_weight(batch: Batch) -> Tensor:
    """Metal and contrast are put back afterwards, so what lies there matters only where a mask turns out too small."""
    covered = ((batch["kind"] == METAL) | (batch["kind"] == CONTRAST) & (batch["bright"] > 0)).float()
    return (
        (1 - 0.97 * covered)
        * (1 - 0.5 * (functional.avg_pool2d(covered, 3, 1, 1) > 0))
        * (batch["kind"] != PADDING)
        * batch["known"]
    )


def _error(hu: Tensor, batch: Batch) -> Tensor:
    return (hu - batch["truth"].clamp(max=CT_CEILING_HU)) / _UNIT_HU


def _soft_abs(values: Tensor) -> Tensor:
    return (values**2 + 0.03**2).sqrt()
