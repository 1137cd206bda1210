"""NumPy's indexing, as slices and one gather, and PyTorch's functions of indices."""

from __future__ import annotations

import operator
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Array
from .._c import CData, ffi, lib
from .._dtypes import BOOL, CATEGORY, DTYPES, I32, I64
from .._errors import BadIndexError
from .._lazy.flush import read
from .._lazy.node import ON_HOST, Node, apply, cast, known_array, number
from .._lazy.state import state
from .handle import wrap
from .operands import TensorLike, as_handle, axis_of, from_data, node_of, typed
from .views import positions, replace

if TYPE_CHECKING:
    from .tensor import Tensor

__all__ = [
    "nonzero",
    "masked_select",
    "index_select",
    "index_add",
    "gather",
    "scatter",
    "scatter_add",
]


def _slice(x: CData, start: CData, axis: int, count: int, step: int) -> CData:
    """A start that changes between runs is an input, and then the slice is a gather."""
    first = ffi.new("int64_t *")
    if lib.tn_node_evaluate(lib.tn_cast(start, I64), first, 8) == lib.TN_OK:
        return lib.tn_slice(x, axis, first[0], count, step)
    steps = lib.tn_range(lib.tn_node_graph(x), lib.tn_node_type(start), count, 0, step)
    return lib.tn_gather(x, lib.tn_add(steps, start), axis)


def _slice_on_host(x: Array, start: Array, axis: int, count: int, step: int) -> Array:
    before = (slice(None),) * axis
    return x[(*before, slice(int(start), None, step))][(*before, slice(count))]


def _gather_on_host(x: Array, index: Array, axis: int) -> Array:
    _check_range(index, 0, x.shape[axis])
    return np.take(x, index, axis)


ON_HOST[_slice] = _slice_on_host
ON_HOST[lib.tn_gather] = _gather_on_host


def _check_range(index: Array | int, low: int, size: int) -> None:
    for each in (
        [index] if isinstance(index, int) else [index.min(), index.max()] if index.size else []
    ):
        if not low <= each < size:
            raise BadIndexError(f"the index {each} is out of range for an axis of {size}")


def index_node(index: TensorLike) -> Node:
    node = node_of(index)
    if CATEGORY[node.type] != 1 and prod(node.shape):
        raise BadIndexError(f"indices must be integers, not {DTYPES[node.type].name}")
    array = known_array(node)
    if node.type in (I32, I64):
        return node
    return cast(node, I64) if array is None else from_data(array, I64)


def _mask_array(mask: Node) -> Array:
    known = known_array(mask)
    return read(mask) if known is None else known


def _parse(key: Any) -> list[Any]:
    """Each entry is None, Ellipsis, a slice, an int, or a node of indices or of a mask."""
    entries = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, bool | np.bool_):
            entry = from_data(np.array(entry))
        elif isinstance(entry, int | np.integer):
            entry = operator.index(entry)
        elif not (entry is None or entry is ... or isinstance(entry, slice)):
            given = as_handle(entry)
            entry = given._operand() if given._type == BOOL else index_node(given)
        entries.append(entry)
    return entries


def _is_mask(entry: object) -> bool:
    return isinstance(entry, Node) and entry.type == BOOL


def _axes_used(entry: Any) -> int:
    return len(entry.shape) if _is_mask(entry) else int(entry is not None and entry is not ...)


def _flat_index(indices: list[Node], sizes: list[int]) -> Node:
    """Row-major positions. Negative indices count from the end, and a bad one stays bad."""
    try:
        np.broadcast_shapes(*(index.shape for index in indices))
    except ValueError:
        shapes = ", ".join(str(index.shape) for index in indices)
        raise BadIndexError(f"indices of the shapes {shapes} do not broadcast") from None
    known = []
    for array, size in zip(map(known_array, indices), sizes):
        if array is not None:
            _check_range(array, -size, size)
            known.append(np.where(array < 0, array + size, array))
    if len(known) == len(indices) and prod(sizes):
        return from_data(np.asarray(np.ravel_multi_index(known, sizes)))
    flat: Any = 0
    is_bad: Any = False
    for index, size in zip(map(wrap, indices), sizes):
        flat = (index + size).where(index < 0, index) + flat * size
        is_bad = (index < -size) | (index >= size) | is_bad
    return node_of(flat.where(~is_bad, wrap(indices[0]) if len(indices) == 1 else prod(sizes)))


def _indices_of(entry: Node | int, covered: tuple[int, ...]) -> list[Node]:
    if isinstance(entry, int):
        return [number(entry, I64)]
    if entry.type != BOOL:
        return [entry]
    if entry.shape != covered:
        raise BadIndexError(f"a mask of shape {entry.shape} does not fit axes of {covered}")
    return [from_data(each) for each in np.nonzero(np.atleast_1d(_mask_array(entry)))]


class _Index:
    """A key, worked out for one shape: cuts, a reshape, and a gather if it holds arrays."""

    def __init__(self, shape: tuple[int, ...], entries: list[Any]) -> None:
        used = sum(map(_axes_used, entries))
        if used > len(shape):
            raise BadIndexError(f"there are {used} indices for a tensor of rank {len(shape)}")
        if sum(entry is ... for entry in entries) > 1:
            raise BadIndexError("an index has at most one ellipsis")
        self.is_view = not any(isinstance(entry, Node) for entry in entries)
        self.cuts: list[tuple[int, range]] = []
        self.sizes: list[int] = []  # after the cuts, with the new axes
        self.indices: dict[int, Node] = {}  # by their axes among those
        axis = 0
        for entry in entries:
            count = len(shape) - used if entry is ... else _axes_used(entry)
            self._add(entry, axis, shape[axis : axis + count])
            axis += count
        self.sizes += shape[axis:]
        if not self.is_view:
            axes = list(self.indices)
            self.flat = _flat_index(list(self.indices.values()), [self.sizes[at] for at in axes])
            # As in NumPy, the indices' axes come first if anything stands between two of them.
            places = [at for at, entry in enumerate(entries) if isinstance(entry, Node | int)]
            self.first = axes[0] if places[-1] - places[0] < len(places) else 0

    def _add(self, entry: Any, axis: int, covered: tuple[int, ...]) -> None:
        if isinstance(entry, Node | int) and not self.is_view:
            self.indices.update(enumerate(_indices_of(entry, covered), len(self.sizes)))
            self.sizes += covered or [1]
        elif isinstance(entry, int):
            _check_range(entry, -covered[0], covered[0])
            self.cuts.append((axis, range(entry % covered[0], entry % covered[0] + 1)))
        elif isinstance(entry, slice):
            kept = range(*entry.indices(covered[0]))
            if kept != range(covered[0]):
                self.cuts.append((axis, kept))
            self.sizes.append(len(kept))
        else:
            self.sizes += [1] if entry is None else covered

    def __call__(self, node: Node) -> Node:
        for axis, kept in self.cuts:
            start = number(kept.start if kept else 0, I32 if node.shape[axis] < 2**31 else I64)
            node = apply(_slice, [node, start], axis, len(kept), kept.step if len(kept) > 1 else 1)
        node = apply(lib.tn_reshape, [node], tuple(self.sizes))
        if self.is_view:
            return node
        first, others = self.first, [at for at in range(len(self.sizes)) if at not in self.indices]
        node = apply(lib.tn_permute, [node], (*others[:first], *self.indices, *others[first:]))
        rest = [self.sizes[at] for at in others]
        rest.insert(first, prod(self.sizes[at] for at in self.indices))
        return apply(lib.tn_gather, [apply(lib.tn_reshape, [node], tuple(rest)), self.flat], first)


def get_item(x: Tensor, key: Any) -> Tensor:
    """A mask has to be read, as the result's shape depends on it."""
    index = _Index(x.shape, _parse(key))
    return x._view(index) if index.is_view else wrap(index(x._operand()))


def set_item(x: Tensor, key: Any, value: TensorLike) -> None:
    entries, part = _parse(key), typed(value, x._type)
    while part.shape[:1] == (1,):
        part = apply(lib.tn_reshape, [part], part.shape[1:])
    mask = entries[0] if len(entries) == 1 and _is_mask(entries[0]) else None
    rest = x.ndim - len(mask.shape) if mask else -1
    if mask and mask.shape == x.shape[: len(mask.shape)] and len(part.shape) <= rest:
        mask = apply(lib.tn_reshape, [mask], mask.shape + (1,) * rest)
        whole = apply(lib.tn_where, [mask, apply(lib.tn_broadcast, [part], x.shape), x._operand()])
    else:
        index = _Index(x.shape, entries)
        whole = replace(x._operand(), (index,), part)
    x._overwrite(whole, state.is_grad_enabled)


def nonzero(input: TensorLike, as_tuple: bool = False) -> Any:
    """It reads the tensor, as the result's shape depends on the values."""
    found = wrap(from_data(np.argwhere(_mask_array(typed(input, BOOL)))))
    return found.unbind(1) if as_tuple else found


def masked_select(input: TensorLike, mask: TensorLike) -> Tensor:
    """It reads the mask, which is broadcast."""
    x, chosen = as_handle(input), as_handle(mask)
    shape = np.broadcast_shapes(x.shape, chosen.shape)
    return get_item(x.expand(shape), chosen.expand(shape))


def index_select(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    return wrap(apply(lib.tn_gather, [node_of(input), index_node(index)], axis_of(dim, input.ndim)))


def index_add(input: TensorLike, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    x = node_of(input)
    return wrap(apply(lib.tn_scatter_add, [x, index_node(index), typed(source, x.type)], dim))


def gather(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """y[i][j] = input[i][index[i][j]] for dim 1."""
    if input.ndim == 1 and np.ndim(index) == 0:
        return index_select(input, dim, index)
    return wrap(apply(lib.tn_gather_elements, [node_of(input), index_node(index)], dim))


def _scatter(
    input: TensorLike, dim: int, index: TensorLike, src: TensorLike, method: int
) -> Tensor:
    x = as_handle(input)
    chosen = gather(wrap(positions(x.numel())).reshape(x.shape), dim, index)
    values = wrap(typed(src, x._type))
    values = values[tuple(map(slice, chosen.shape))] if values.ndim else values.expand(chosen.shape)
    nodes = [node_of(each.flatten()) for each in (x, chosen, values)]
    return wrap(apply(lib.tn_reshape, [apply(lib.tn_scatter, nodes, 0, method)], x.shape))


def scatter(
    input: TensorLike, dim: int, index: TensorLike, src: TensorLike = None, *, value: Any = None
) -> Tensor:
    """y[i][index[i][j]] = src[i][j] for dim 1. The last of repeated indices wins."""
    return _scatter(input, dim, index, value if src is None else src, lib.TN_METHOD_REPLACE)


def scatter_add(input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    return _scatter(input, dim, index, src, lib.TN_METHOD_SUM)
