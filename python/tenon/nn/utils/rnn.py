"""Batches of sequences of different lengths, for recurrent layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._tensor import Tensor
from ..._tensor.creation import arange
from ..._tensor.operands import as_handle
from .. import functional as F


class PackedSequence(NamedTuple):
    """It stays padded, so that one plan serves all lengths."""

    data: Tensor
    lengths: Tensor
    batch_first: bool


def pack_padded_sequence(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """The lengths may come in any order."""
    return PackedSequence(as_handle(input), as_handle(lengths), batch_first)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The steps are as many as were packed, or total_length."""
    x = sequence.data.transpose(0, 1) if sequence.batch_first else sequence.data
    x = F.pad(x, (0, 0) * (x.ndim - 1) + (0, (total_length or len(x)) - len(x)))
    is_past = arange(len(x))[:, None] >= sequence.lengths
    x = x.masked_fill(is_past.reshape(*is_past.shape, *(1,) * (x.ndim - 2)), padding_value)
    return x.transpose(0, 1) if batch_first else x, sequence.lengths


def pad_sequence(
    sequences: Sequence[Any], batch_first: bool = False, padding_value: float = 0
) -> Tensor:
    """Tensors of [length, ...] as one of [longest, B, ...]. It reads them, and pads on the host."""
    arrays = [as_handle(each).numpy() for each in sequences]
    padded = np.full(
        (len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), padding_value, arrays[0].dtype
    )
    for row, array in zip(padded, arrays):
        row[: len(array)] = array
    return as_handle(padded if batch_first else padded.swapaxes(0, 1))
