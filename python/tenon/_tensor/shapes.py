"""Views, which follow their base and write through to it, and joining and repeating tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from .._c import CData, lib
from .._errors import ArgumentError
from .._lazy.node import ON_HOST, Op, apply
from .handle import wrap
from .operands import (
    Dims,
    TensorLike,
    as_handle,
    axes_of,
    axis_of,
    choose,
    node_of,
    numpy_keywords,
    promoted,
    sizes_of,
)
from .views import Rearrange, positions

if TYPE_CHECKING:
    from .tensor import Tensor

__all__ = [
    "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "movedim",
    "broadcast_to", "select", "narrow", "split", "chunk", "unbind", "cat", "concat", "concatenate",
    "stack", "tile", "repeat_interleave", "flip", "roll", "tril", "triu", "hstack", "vstack",
    "meshgrid", "diag",
]  # fmt: skip

ON_HOST[lib.tn_reshape] = np.reshape
ON_HOST[lib.tn_permute] = np.transpose


def _view(input: TensorLike, op: Op, sizes: tuple[int, ...]) -> Tensor:
    return as_handle(input)._view(Rearrange(op, sizes))


def reshape(input: TensorLike, *shape: Any) -> Tensor:
    """One size may be -1."""
    return _view(input, lib.tn_reshape, sizes_of(shape))


def flatten(input: TensorLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input.shape
    first, end = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape)) + 1
    return reshape(input, *shape[:first], prod(shape[first:end]), *shape[end:])


def unflatten(input: TensorLike, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = axis_of(dim, input.ndim)
    return reshape(input, *input.shape[:axis], *sizes, *input.shape[axis + 1 :])


@numpy_keywords
def squeeze(input: TensorLike, dim: Dims = None) -> Tensor:
    axes = axes_of(dim, input.ndim)
    return reshape(input, [n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes])


def unsqueeze(input: TensorLike, dim: int) -> Tensor:
    axis = axis_of(dim, input.ndim + 1)
    return reshape(input, *input.shape[:axis], 1, *input.shape[axis:])


def permute(input: TensorLike, *dims: Any) -> Tensor:
    return _view(input, lib.tn_permute, axes_of(sizes_of(dims), input.ndim))


def transpose(input: TensorLike, *dims: Any) -> Tensor:
    """Swaps two axes, as in PyTorch. With no axes or all of them, it is NumPy's."""
    order = list(range(input.ndim))
    if len(dims) != 2:
        return permute(input, sizes_of(dims) or order[::-1])
    first, second = (axis_of(dim, input.ndim) for dim in dims)
    swap = {first: second, second: first}
    return permute(input, [swap.get(axis, axis) for axis in order])


def movedim(input: TensorLike, source: int, destination: int) -> Tensor:
    order = list(range(input.ndim))
    order.insert(axis_of(destination, input.ndim), order.pop(axis_of(source, input.ndim)))
    return permute(input, order)


def broadcast_to(input: TensorLike, *sizes: Any) -> Tensor:
    """A size of -1 stays as it is."""
    shape = sizes_of(sizes)
    own = (-1,) * (len(shape) - input.ndim) + tuple(input.shape)
    shape = tuple([old if new == -1 else new for new, old in zip(shape, own)])
    return _view(input, lib.tn_broadcast, shape)


def _along(input: TensorLike, dim: int, key: int | slice) -> Tensor:
    return as_handle(input)[(slice(None),) * axis_of(dim, input.ndim) + (key,)]


def select(input: TensorLike, dim: int, index: int) -> Tensor:
    return _along(input, dim, index)


def narrow(input: TensorLike, dim: int, start: int, length: int) -> Tensor:
    size = input.shape[axis_of(dim, input.ndim)]
    start += size if start < 0 else 0
    if not 0 <= start <= start + length <= size:
        raise ArgumentError(f"an axis of {size} has no {length} positions from {start} on")
    return _along(input, dim, slice(start, start + length))


def split(input: TensorLike, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Into parts of one size, of which the last may be shorter, or of the listed sizes."""
    size = input.shape[axis_of(dim, input.ndim)]
    if isinstance(split_size, Sequence):
        bounds = [0, *accumulate(split_size)]
    else:
        bounds = [*range(0, max(size, 1), split_size), size]
    if bounds[-1] != size or bounds != sorted(bounds):
        raise ArgumentError(f"an axis of {size} cannot be split into {split_size}")
    return tuple(_along(input, dim, slice(*each)) for each in pairwise(bounds))


def chunk(input: TensorLike, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, max(1, -(-input.shape[axis_of(dim, input.ndim)] // chunks)), dim)


def unbind(input: TensorLike, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_along(input, dim, i) for i in range(input.shape[axis_of(dim, input.ndim)]))


def _join(*arguments: Any) -> CData:
    *parts, function, axis = arguments
    return function(parts, len(parts), axis)


def _joined(tensors: Sequence[TensorLike], function: Op, dim: int) -> Tensor:
    if len(tensors) == 0:
        raise ArgumentError("there are no tensors to join")
    return wrap(apply(_join, promoted(*tensors), function, dim))


@numpy_keywords
def cat(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    """As in PyTorch, a tensor of shape (0,) fits any other."""
    parts = [each for each in map(as_handle, tensors) if each.shape != (0,)]
    return _joined(parts or tensors, lib.tn_concat, dim)


concat = concatenate = cat


@numpy_keywords
def stack(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    return _joined(tensors, lib.tn_stack, dim)


def hstack(tensors: Sequence[TensorLike]) -> Tensor:
    return cat(tensors, min(1, tensors[0].ndim - 1))


def vstack(tensors: Sequence[TensorLike]) -> Tensor:
    return cat([each if each.ndim > 1 else reshape(each, 1, -1) for each in tensors])


def meshgrid(*tensors: TensorLike, indexing: str = "ij") -> tuple[Tensor, ...]:
    swaps = choose("indexing", indexing, {"ij": False, "xy": len(tensors) > 1})
    sizes = [len(each) for each in tensors]
    columns = [
        reshape(each, -1, *(1,) * (len(sizes) - 1 - axis)) for axis, each in enumerate(tensors)
    ]
    return tuple(broadcast_to(each, sizes).transpose(0, int(swaps)) for each in columns)


def tile(input: TensorLike, *dims: Any) -> Tensor:
    """The whole tensor, so many times along each axis."""
    counts = sizes_of(dims)
    return wrap(apply(lib.tn_repeat, [node_of(input)], (1,) * (input.ndim - len(counts)) + counts))


def repeat_interleave(input: TensorLike, repeats: int, dim: int | None = None) -> Tensor:
    """Each element, so many times in a row."""
    x = flatten(input) if dim is None else input
    axis = axis_of(dim or 0, x.ndim)
    sizes = [*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]]
    return flatten(broadcast_to(unsqueeze(x, axis + 1), sizes), axis, axis + 1).clone()


def flip(input: TensorLike, dims: Dims) -> Tensor:
    axes = axes_of(dims, input.ndim)
    steps = [slice(None, None, -1 if axis in axes else 1) for axis in range(input.ndim)]
    return as_handle(input)[tuple(steps)].clone()


def roll(input: TensorLike, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    if dims is None:
        return reshape(roll(flatten(input), shifts, 0), input.shape)
    x = as_handle(input)
    for shift, axis in zip(sizes_of([shifts]), axes_of(dims, x.ndim), strict=True):
        cut = -shift % max(x.shape[axis], 1)
        x = cat([_along(x, axis, slice(cut, None)), _along(x, axis, slice(cut))], axis)
    return x


def _diagonals(input: TensorLike) -> Tensor:
    """For each element of a matrix, how far it lies above the diagonal."""
    rows, columns = input.shape[-2:]
    return wrap(positions(columns)) - wrap(positions(rows))[:, None]


def tril(input: TensorLike, diagonal: int = 0) -> Tensor:
    return as_handle(input).masked_fill(_diagonals(input) > diagonal, 0)


def triu(input: TensorLike, diagonal: int = 0) -> Tensor:
    return as_handle(input).masked_fill(_diagonals(input) < diagonal, 0)


def diag(input: TensorLike) -> Tensor:
    """The diagonal of a matrix, or the matrix that has a vector for its diagonal."""
    if input.ndim == 2:
        return flatten(input)[:: input.shape[1] + 1][: min(input.shape)].clone()
    square = broadcast_to(input, len(input), len(input))
    return square.masked_fill(_diagonals(square) != 0, 0)
