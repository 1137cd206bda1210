"""Reductions, and what else runs along axes: running sums, sorting and softmax."""

from __future__ import annotations

import math
from math import inf, nan
from typing import TYPE_CHECKING, Any, NamedTuple

from .._c import CData, ffi, lib
from .._dtypes import BOOL, FLOATS, I32, I64, type_named
from .._lazy.node import Node, apply, apply_many, cast
from .arithmetic import masked_fill, maximum, minimum
from .handle import Handle, blank, wrap
from .operands import (
    Dims,
    TensorLike,
    as_handle,
    axes_of,
    floating,
    node_of,
    numpy_keywords,
    promoted,
    typed,
)

if TYPE_CHECKING:
    from .tensor import Tensor

__all__ = [
    "sum", "prod", "mean", "amax", "amin", "any", "all", "argmax", "argmin", "max", "min", "var",
    "std", "norm", "logsumexp", "softmax", "log_softmax", "cumsum", "cumprod", "topk", "sort",
    "argsort",
]  # fmt: skip


class Found(NamedTuple):
    values: Tensor
    indices: Tensor


def _reduce(node: Node, method: int, dim: Dims, keepdim: bool) -> Node:
    return apply(lib.tn_reduce, [node], method, axes_of(dim, len(node.shape)), bool(keepdim))


def _floats(input: TensorLike, dtype: Any) -> Node:
    return floating(input) if dtype is None else typed(input, type_named(dtype))


def _summable(input: TensorLike, dtype: Any) -> Node:
    """Integers and bools are summed as int64."""
    node = node_of(input)
    if dtype is not None:
        return cast(node, type_named(dtype))
    return node if node.type in FLOATS else cast(node, I64)


def _comparable(node: Node) -> Node:
    return cast(node, I32) if node.type == BOOL else node


@numpy_keywords
def sum(input: TensorLike, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return wrap(_reduce(_summable(input, dtype), lib.TN_METHOD_SUM, dim, keepdim))


@numpy_keywords
def prod(input: TensorLike, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return wrap(_reduce(_summable(input, dtype), lib.TN_METHOD_PRODUCT, dim, keepdim))


@numpy_keywords
def mean(input: TensorLike, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return wrap(_reduce(_floats(input, dtype), lib.TN_METHOD_MEAN, dim, keepdim))


def _extreme(node: Node, method: int, dim: Dims, keepdim: bool) -> Tensor:
    return wrap(cast(_reduce(_comparable(node), method, dim, keepdim), node.type))


@numpy_keywords
def amax(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(node_of(input), lib.TN_METHOD_MAX, dim, keepdim)


@numpy_keywords
def amin(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(node_of(input), lib.TN_METHOD_MIN, dim, keepdim)


@numpy_keywords
def any(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return sum(wrap(typed(input, BOOL)), dim, keepdim) > 0


@numpy_keywords
def all(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ~any(~wrap(typed(input, BOOL)), dim, keepdim)


def _position(x: Tensor, method: int, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None or not x.ndim:
        found = _position(x.flatten(), method, 0, False)
        return found.reshape((1,) * x.ndim) if keepdim else found
    return wrap(cast(_reduce(_comparable(node_of(x)), method, dim, keepdim), I64))


@numpy_keywords
def argmax(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(as_handle(input), lib.TN_METHOD_ARGMAX, dim, keepdim)


@numpy_keywords
def argmin(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(as_handle(input), lib.TN_METHOD_ARGMIN, dim, keepdim)


def _found(input: TensorLike, indices: Tensor, dim: int, keepdim: bool) -> Found:
    values = as_handle(input).gather(dim, indices)
    return Found(values, indices) if keepdim else Found(values.squeeze(dim), indices.squeeze(dim))


@numpy_keywords
def max(input: TensorLike, dim: Any = None, keepdim: bool = False) -> Any:
    """Of all elements; along an axis, as (values, indices); or with another tensor."""
    if isinstance(dim, Handle):
        return maximum(input, dim)
    if dim is None:
        return amax(input, None, keepdim)
    return _found(input, argmax(input, dim, True), dim, keepdim)


@numpy_keywords
def min(input: TensorLike, dim: Any = None, keepdim: bool = False) -> Any:
    """Like max."""
    if isinstance(dim, Handle):
        return minimum(input, dim)
    if dim is None:
        return amin(input, None, keepdim)
    return _found(input, argmin(input, dim, True), dim, keepdim)


@numpy_keywords
def var(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Divides by N - 1, as PyTorch does, or by N - correction."""
    x = wrap(floating(input))
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    count = math.prod(x.shape[axis] for axis in axes_of(dim, x.ndim))
    freedom = count - (unbiased if correction is None else correction)
    squares = sum((x - mean(x, dim, True)).square(), dim, keepdim)
    return wrap(apply(lib.tn_divide, promoted(squares, freedom if freedom > 0 else nan)))


def std(input: TensorLike, *arguments: Any, **keywords: Any) -> Tensor:
    """The root of var, with its arguments."""
    return var(input, *arguments, **keywords).sqrt()


@numpy_keywords
def norm(input: TensorLike, p: Any = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The p-norm of the elements as vectors. Its gradient at 0 is 0."""
    x = wrap(floating(input))
    p = 2 if p == "fro" else p
    if p in (inf, -inf):
        return (amax if p > 0 else amin)(x.abs(), dim, keepdim)
    if p in (0, 1):
        return sum(x.abs() if p else (x != 0).to(x.dtype), dim, keepdim)
    total = sum(x.square() if p == 2 else x.abs() ** p, dim, keepdim)
    safe = total.masked_fill(total == 0, 1)
    root: Tensor = safe.sqrt() if p == 2 else safe ** (1 / p)
    return masked_fill(root, total == 0, 0)


@numpy_keywords
def logsumexp(input: TensorLike, dim: Dims, keepdim: bool = False) -> Tensor:
    node = floating(input)
    return wrap(apply(lib.tn_log_sum_exp, [node], axes_of(dim, len(node.shape)), bool(keepdim)))


@numpy_keywords
def softmax(input: TensorLike, dim: int = -1, dtype: Any = None) -> Tensor:
    return wrap(apply(lib.tn_softmax, [_floats(input, dtype)], dim))


@numpy_keywords
def log_softmax(input: TensorLike, dim: int = -1, dtype: Any = None) -> Tensor:
    return wrap(apply(lib.tn_log_softmax, [_floats(input, dtype)], dim))


@numpy_keywords
def cumsum(input: TensorLike, dim: int, dtype: Any = None) -> Tensor:
    return wrap(apply(lib.tn_scan, [_summable(input, dtype)], lib.TN_METHOD_SUM, dim))


@numpy_keywords
def cumprod(input: TensorLike, dim: int, dtype: Any = None) -> Tensor:
    return wrap(apply(lib.tn_scan, [_summable(input, dtype)], lib.TN_METHOD_PRODUCT, dim))


def _first_in_order(x: CData, count: int, axis: int, descending: bool) -> list[CData]:
    indices = ffi.new("tn_node *")
    values = lib.tn_top_k(x, count, axis, descending, indices)
    return [values, lib.tn_cast(indices[0], I64)]


def topk(
    input: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Found:
    """Equal values keep their order, and a NaN is the largest."""
    node = node_of(input)
    values, indices = apply_many(_first_in_order, [_comparable(node)], k, dim, bool(largest))
    return Found(blank(cast(values, node.type)), wrap(indices))


@numpy_keywords
def sort(input: TensorLike, dim: int = -1, descending: bool = False, stable: bool = True) -> Found:
    return topk(input, input.shape[axes_of(dim, input.ndim)[0]], dim, descending)


def argsort(input: TensorLike, *arguments: Any, **keywords: Any) -> Tensor:
    """The indices of sort, with its arguments."""
    return sort(input, *arguments, **keywords).indices
