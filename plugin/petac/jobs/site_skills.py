"""What each network must not lose at a site: the answers that it rehearses, and the masks that the gate judges."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from petac.ct.examples import METAL
from petac.ct.frame import Frame
from petac.ct.inference import look_at_bright_parts
from petac.ct.losses import tissue_weight
from petac.ct.masks import find_masks
from petac.ct.networks import Findings
from petac.ct.tasks import dice_lacking
from petac.learning.gate import MaskErrors
from petac.learning.rehearsal import Answers, is_rehearsal
from petac.learning.task import Example, Task
from petac.mumap.networks import Estimate


@dataclass(frozen=True)
class Skills:
    answers: Answers | None = None
    """None to rehearse the truth."""
    mask_errors: MaskErrors = lambda network, examples: {}


def _map_answers(output: Tensor, batch: Mapping[str, Tensor]) -> list[Tensor]:
    """PET's bias follows the map's sums along lines, so they count most."""
    estimate = Estimate.of(output)
    mu = estimate.mu_per_cm[:, None]
    doubts = [0.03 * estimate.error_per_cm.log(), 0.03 * estimate.foreign]
    along_lines = [600 * functional.avg_pool2d(mu.mean(axis), 8, ceil_mode=True) for axis in (2, 3)]
    # Chances alone would not hold back the odds of tissue in empty planes until it appeared there.
    odds = estimate.logits.log_softmax(1)
    return [200 * mu, *along_lines, 4 * odds.exp(), 0.15 * odds, *doubts]


def _image_answers(output: tuple[Tensor, ...], batch: Mapping[str, Tensor]) -> list[Tensor]:
    hu = output[0] * tissue_weight(batch)
    # The few pixels beside the metal hold most of the error, and of its harm to PET.
    beside = functional.avg_pool2d(batch["nearness"], 2) * functional.avg_pool2d(hu, 4)
    return [hu / 50, functional.avg_pool2d(hu, 8) / 30, beside / 12]


def _metal_answers(findings: Findings, batch: Mapping[str, Tensor]) -> list[Tensor]:
    # Each slice counts the same, whether it holds a seed or a hip.
    bright = batch["bright"]
    per_area = bright[0].numel() / (60 + bright.sum((1, 2, 3), keepdim=True))
    # Wider than a probability, which would have no slope left to bring back a pixel that has changed sides.
    near = functional.max_pool2d(bright, 3, 1, 1)
    masks = [3 * per_area * near * (findings.metal_logit / 6).tanh(), per_area * findings.contrast_logit.sigmoid()]
    mu = 2 * per_area * (batch["kind"] == METAL) * findings.log_metal_mu
    return [*_image_answers(findings, batch), *masks, mu, 0.05 * findings.log_error_hu]


def _metal_mask_errors(network: nn.Module, examples: Iterable[Example]) -> dict[str, float]:
    """Of the mask that NMAR and DLP-MAR are given. The kinds are apart, since real slices are far the fewest."""
    errors = defaultdict(list)
    for example in (example for example in examples if example["bright"].any()):
        ct, metal = example["ct"], example["kind"] == METAL
        frame = Frame.around(ct.shape, np.full(2, example["pixel_mm"]))
        inputs = {name: example[name] for name in example.keys() - {"foci"}}
        found = find_masks(look_at_bright_parts(network, inputs), frame, ct, None).metal
        kind = "simulated" if is_rehearsal(example) else "fitted" if "truth" in example else "labelled"
        errors[kind].append(dice_lacking(found, metal))
    return {kind: fmean(values) for kind, values in errors.items()}


_SKILLS = {
    "sino2mumap": Skills(_map_answers),
    "dli_mar": Skills(_metal_answers, _metal_mask_errors),
    "dlp_mar": Skills(_image_answers),
}


def skills_of(task: Task) -> Skills:
    return _SKILLS.get(task.name, Skills())
