"""Ops along axes: reductions, running ones, sorting, softmax and the loss."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch

from ..._c import ffi, lib
from ..._errors import UnsupportedError
from .._nodes import Node, Shape, tn
from .table import Call, translates

Dims: TypeAlias = int | Sequence[int] | None

_METHODS = {
    name: method
    for method, names in {
        lib.TN_METHOD_SUM: ("sum", "cumsum"),
        lib.TN_METHOD_MEAN: ("mean",),
        lib.TN_METHOD_PRODUCT: ("prod", "cumprod"),
        lib.TN_METHOD_MAX: ("amax", "max", "any"),
        lib.TN_METHOD_MIN: ("amin", "min", "all"),
        lib.TN_METHOD_ARGMAX: ("argmax",),
        lib.TN_METHOD_ARGMIN: ("argmin",),
    }.items()
    for name in names
}
_LOSS_REDUCTIONS = (lib.TN_LOSS_EACH, lib.TN_LOSS_MEAN, lib.TN_LOSS_SUM)


def _axes(x: Node, dim: Dims) -> Shape:
    listed = [dim] if isinstance(dim, int) else dim
    return tuple(listed if listed and x.rank else range(x.rank))


def reduce(x: Node, name: str, dim: Dims) -> Node:
    """The axes stay, with size 1."""
    x = x.to(torch.int32) if x.dtype == torch.bool else x
    return tn.reduce(x, _METHODS[name], _axes(x, dim), True)


def with_an_axis(x: Node) -> Node:
    """PyTorch takes a number for a vector of one where it needs an axis."""
    return x if x.rank else x.reshape(1)


@translates("sum", "mean", "prod", "amax", "amin", "any", "all")
def _reduction(call: Call, x: Node, dim: Dims = None) -> Node:
    if call.name in ("any", "all") and 0 in x.shape:
        return call.node(call.name == "all")
    return reduce(x.to(torch.bool) if call.name in ("any", "all") else call.node(x), call.name, dim)


@translates("argmax", "argmin")
def _position(call: Call, x: Node, dim: int | None) -> Node:
    return reduce(x.reshape(-1) if dim is None else with_an_axis(x), call.name, dim or 0)


@translates("max", "min")
def _extreme(call: Call, x: Node, dim: int | None = None) -> Node | list[Node]:
    if dim is None:
        return reduce(x, call.name, None)
    # Along an axis, ties do not share the gradient.
    position = reduce(with_an_axis(x), "arg" + call.name, dim)
    return [tn.gather_elements(with_an_axis(x), position, dim), position]


@translates("var", "var_mean")
def _variance(call: Call, x: Node, dim: Dims, correction: float | None) -> Node | list[Node]:
    x = x.widen()
    mean = reduce(x, "mean", dim)
    count = math.prod(x.shape[axis] for axis in _axes(x, dim))
    freedom = max(0, count - (1 if correction is None else correction))
    variance = reduce(tn.square(x - mean), "sum", dim) / freedom
    return variance if call.name == "var" else [variance, mean]


@translates("linalg_vector_norm")
def _vector_norm(call: Call, x: Node, ord: float, dim: Dims) -> Node:
    x = call.node(x).widen()
    if math.isinf(ord):
        return reduce(tn.abs(x), "amax" if ord > 0 else "amin", dim)
    if ord == 0:
        return reduce(~x.equals(0), "sum", dim)
    total = reduce(tn.abs_power(x, ord), "sum", dim)
    # The root's slope at 0 is infinite, and PyTorch's gradient there is 0.
    has_length = ~total.equals(0)
    total = total.where(has_length, 1)
    root = tn.sqrt(total) if ord == 2 else tn.pow(total, total.like(1 / ord))
    return root.where(has_length, 0 if ord > 0 else math.inf)


@translates("logsumexp")
def _log_sum_exp(call: Call, x: Node, dim: Dims) -> Node:
    return tn.log_sum_exp(call.node(x), _axes(x, dim), True)


@translates("histc")
def _histogram(call: Call, x: Node, bins: int, min: float, max: float) -> Node:
    if min == max:
        raise UnsupportedError("without bounds")
    x = x.widen().reshape(-1, 1)
    place = tn.floor((x - min) * bins / (max - min)).where(~x.equals(max), bins - 1)
    return reduce(place.equals(x.positions(bins, 1, 2)), "sum", 0)


@translates("cumsum", "cumprod")
def _running(call: Call, x: Node, dim: int) -> Node:
    return tn.scan(with_an_axis(call.node(x)), _METHODS[call.name], dim)


@translates("topk")
def _top(call: Call, x: Node, k: int, dim: int, largest: bool) -> list[Node]:
    return top(x, k, dim, largest)


@translates("sort")
def _sort(call: Call, x: Node, dim: int, descending: bool) -> list[Node]:
    return top(x, with_an_axis(x).shape[dim], dim, descending)


def top(x: Node, count: int, axis: int, largest: bool) -> list[Node]:
    """The first values in sorted order, and where they were."""
    indices = ffi.new("tn_node *")
    x = with_an_axis(x.to(torch.int32) if x.dtype == torch.bool else x)
    return [tn.top_k(x, count, axis, largest, indices), Node(indices[0])]


@translates("_softmax")
def _softmax(call: Call, x: Node, dim: int) -> Node:
    return tn.softmax(with_an_axis(call.node(x)), dim)


@translates("_safe_softmax")
def safe_softmax(call: Call, x: Node, dim: int) -> Node:
    """A row of only -infinity gives zeros."""
    x = with_an_axis(call.node(x))
    is_empty = reduce(x, "amax", dim).equals(-math.inf)
    return x.like(0).where(is_empty, tn.softmax(x, dim))


@translates("_log_softmax")
def _log_softmax(call: Call, x: Node, dim: int) -> Node:
    result = tn.log_softmax(with_an_axis(call.node(x)), dim)
    if dim in (-1, x.rank - 1):
        result.logits = x.uncast if x.uncast.dtype.itemsize < x.dtype.itemsize else x
    return result


@translates("nll_loss_forward", "nll_loss2d_forward")
def _negative_log_likelihood(
    call: Call, x: Node, target: Node, weight: Node | None, reduction: int, ignore_index: int
) -> list[Node | None]:
    target = target.to(torch.int64)
    if x.logits and x.rank == 2 and not weight:
        kind = _LOSS_REDUCTIONS[reduction]
        return [tn.softmax_crossentropy_with(x.logits, target, ignore_index, 0, kind), None]
    counts = ~target.equals(ignore_index)
    target, axis = target.where(counts, 0), min(x.rank - 1, 1)
    column = target.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    losses = -tn.gather_elements(x, column, axis).reshape(*target.shape).widen()
    weights = losses.like(tn.gather(weight, target, 0) if weight else 1).where(counts, 0)
    losses = (losses * weights).where(counts, 0)
    if _LOSS_REDUCTIONS[reduction] != lib.TN_LOSS_EACH:
        losses = tn.sum(losses)
    return [losses / tn.sum(weights) if reduction == 1 else losses, tn.sum(weights)]
