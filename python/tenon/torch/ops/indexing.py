"""Ops that move elements: joining, padding, gathering and scattering."""

from collections.abc import Sequence
from math import prod

import torch

from ..._c import lib
from ..._errors import UnsupportedError
from .._nodes import Node, Operand, Shape, tn
from .reductions import with_an_axis
from .table import Call, translates

_PADDINGS = {
    f"{name}_pad{axes}d": mode
    for name, mode in (("reflection", lib.TN_PAD_REFLECT), ("replication", lib.TN_PAD_EDGE))
    for axes in (1, 2, 3)
} | {"constant_pad_nd": lib.TN_PAD_CONSTANT}
_COMBINATIONS = {
    None: lib.TN_METHOD_REPLACE,
    "add": lib.TN_METHOD_SUM,
    "sum": lib.TN_METHOD_SUM,
    "mean": lib.TN_METHOD_SUM,
    "multiply": lib.TN_METHOD_PRODUCT,
    "prod": lib.TN_METHOD_PRODUCT,
    "amax": lib.TN_METHOD_MAX,
    "amin": lib.TN_METHOD_MIN,
}


@translates("cat")
def _concatenate(call: Call, tensors: list[Node], dim: int) -> Node:
    parts = [call.node(part) for part in tensors if 0 not in part.shape]
    return tn.concat(parts, len(parts), dim)


@translates("flip")
def _flip(call: Call, x: Node, dims: list[int]) -> Node:
    for axis in dims if x.rank else ():
        x = tn.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@translates("repeat")
def _repeat(call: Call, x: Node, repeats: list[int]) -> Node:
    return tn.repeat(x, tuple(repeats))


@translates(*_PADDINGS)
def _pad(
    call: Call, x: Node, pad: Sequence[int] = (), padding: Sequence[int] = (), value: float = 0
) -> Node:
    amounts = (*pad, *padding, *(0,) * 2 * x.rank)[: 2 * x.rank]
    return tn.pad(x, amounts[-2::-2], amounts[::-2], _PADDINGS[call.name], value)


@translates("embedding")
def _embedding(
    call: Call, weight: Node, indices: Node, padding_idx: int, scale_grad_by_freq: bool
) -> Node:
    if scale_grad_by_freq:
        raise UnsupportedError("with scale_grad_by_freq")
    rows = tn.gather(weight, indices, 0)
    if padding_idx < 0:
        return rows
    is_padding = indices.equals(padding_idx).reshape(*indices.shape, 1)
    return tn.stop_gradient(rows).where(is_padding, rows)


@translates("index_select")
def _index_select(call: Call, x: Node, dim: int, index: Node) -> Node:
    return tn.gather(with_an_axis(x), index, dim)


@translates("gather")
def _gather(call: Call, x: Node, dim: int, index: Node) -> Node:
    x, index = with_an_axis(x), with_an_axis(index)
    return tn.gather_elements(x, index, dim)


def _joint_index(indices: Sequence[Node], sizes: Sequence[int], wraps: bool) -> Node:
    """Indices of several axes as one of their product. One out of range stays so."""
    joint = indices[0].to(torch.int64).like(0)
    for index, size in zip(indices, sizes):
        index = index.to(torch.int64)
        index = (index + size).where(index < 0, index) if wraps else index
        if len(sizes) > 1:
            index = index.like(prod(sizes)).where(index < 0, index).where(index < size, prod(sizes))
        joint = joint * size + index if len(sizes) > 1 else index
    return joint


class _Indexing:
    """NumPy's indexing by arrays, as one gather along `axis` of `source`."""

    def __init__(self, x: Node, indices: list[Node | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index}
        others = [axis for axis in range(x.rank) if axis not in given]
        are_neighbours = max(given) - min(given) + 1 == len(given)
        self.axis = min(given) if are_neighbours else 0
        self.order = [*others[: self.axis], *given, *others[self.axis :]]
        sizes = [x.shape[axis] for axis in given]
        self.index = _joint_index(list(given.values()), sizes, wraps=True)
        self._rest = [x.shape[axis] for axis in others]
        self.source = x.permute(self.order).reshape(*self.around((prod(sizes),)))

    def around(self, middle: Shape) -> Shape:
        return (*self._rest[: self.axis], *middle, *self._rest[self.axis :])


@translates("index", "_unsafe_index")
def _index(call: Call, x: Node, indices: list[Node | None]) -> Node:
    at = _Indexing(x, indices)
    return tn.gather(at.source, at.index, at.axis)


@translates("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(
    call: Call, x: Node, indices: list[Node | None], values: Node, accumulate: bool
) -> Node:
    at = _Indexing(x, indices)
    shape = at.around(at.index.shape)
    values = call.node(values).reshape(*values.shape[max(0, values.rank - len(shape)) :])
    method = _COMBINATIONS["sum" if accumulate else None]
    result = tn.scatter(at.source, at.index, values.broadcast(shape), at.axis, method)
    result = result.reshape(*(x.shape[axis] for axis in at.order))
    return result.permute([at.order.index(axis) for axis in range(x.rank)])


@translates("scatter", "scatter_add", "scatter_reduce")
def _scatter(
    call: Call,
    x: Node,
    dim: int,
    index: Node,
    src: Node | None = None,
    value: Operand = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Node:
    x, index = with_an_axis(x), with_an_axis(index)
    updates = call.node(src or value)
    for axis in range(updates.rank):
        updates = tn.slice(updates, axis, 0, index.shape[axis], 1)
    updates = updates.broadcast(index.shape)
    places = [x.positions(size, axis, x.rank) for axis, size in enumerate(index.shape)]
    places[dim] = index
    flat, at = x.reshape(-1), _joint_index(places, x.shape, wraps=False)
    method = _COMBINATIONS["sum" if call.name == "scatter_add" else reduce]
    if not include_self:
        flat = tn.scatter(
            flat,
            at,
            flat.like(_neutral(method, x.dtype)).broadcast(at.shape),
            0,
            lib.TN_METHOD_REPLACE,
        )
    flat = tn.scatter(flat, at, updates, 0, method)
    if reduce != "mean":
        return flat
    ones = flat.like(1)
    counts = flat.like(include_self).broadcast(flat.shape)
    counts = tn.maximum(tn.scatter_add(counts, at, ones.broadcast(at.shape), 0), ones)
    return flat / counts if x.dtype.is_floating_point else tn.floor_divide(flat, counts)


def _neutral(method: int, dtype: torch.dtype) -> float:
    if method in (lib.TN_METHOD_SUM, lib.TN_METHOD_PRODUCT):
        return bool(method == lib.TN_METHOD_PRODUCT)
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return float(limits.min if method == lib.TN_METHOD_MAX else limits.max)
