"""Sparse matrices on a GPU: built there in blocks that fit its memory, and kept while there is room."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from petac import devices

_BYTES_AN_ENTRY = 64
_KEPT_SHARE = 1 / 8


class Entries(NamedTuple):
    """A sparse matrix's entries, in any order."""

    rows: Tensor
    columns: Tensor
    weights: Tensor
    shape: tuple[int, int]


class _Matrix(NamedTuple):
    """Compressed rows."""

    starts: Tensor
    columns: Tensor
    weights: Tensor


_kept: OrderedDict[Hashable, _Matrix] = OrderedDict()
_lock = threading.Lock()


def blocks(count: int, entries_each: int, device: torch.device) -> list[range]:
    """`range(count)`, in pieces whose entries can be sorted on the device."""
    return devices.batches(count, _BYTES_AN_ENTRY * entries_each, device)


def multiply(values: Tensor, entries: Callable[..., Entries], *geometry: Hashable, transposed: bool = False) -> Tensor:
    """The matrix `entries(*geometry, device)`, or its transpose, times `values[column, plane]`."""
    key = entries, geometry, values.device, transposed
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            matrix = _kept[key]
        else:
            matrix = _kept[key] = _compressed(entries(*geometry, values.device), transposed)
            excess = sum(map(_bytes, _kept.values())) - _KEPT_SHARE * devices.memory_bytes(values.device)
            while excess > 0:
                excess -= _bytes(_kept.popitem(last=False)[1])
    # This is a sparse product that takes 32-bit indices, adds in a fixed order and stays float32 under autocast.
    return embedding_bag(
        matrix.columns, values.contiguous(), matrix.starts, mode="sum", per_sample_weights=matrix.weights
    )


def _bytes(matrix: _Matrix) -> int:
    return sum(part.nbytes for part in matrix)


def _compressed(entries: Entries, transposed: bool) -> _Matrix:
    rows, columns = (entries.columns, entries.rows) if transposed else (entries.rows, entries.columns)
    rows, order = rows.int().sort(stable=True)
    every_row = torch.arange(entries.shape[transposed], dtype=torch.int32, device=rows.device)
    return _Matrix(torch.searchsorted(rows, every_row, out_int32=True), columns.int()[order], entries.weights[order])
