"""The loss of a batch whose examples cannot all be treated alike."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def mean_over_groups(keys: Sequence[int], loss: Callable[[list[int]], Tensor]) -> Tensor:
    """`loss` is given the rows that share a key, lowest key first. Every row counts the same."""
    groups = [[row for row, its_key in enumerate(keys) if its_key == key] for key in sorted(set(keys))]
    return torch.stack([len(rows) * loss(rows) for rows in groups]).sum() / len(keys)
