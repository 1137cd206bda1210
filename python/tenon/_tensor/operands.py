"""Turning what users pass into nodes: tensors, arrays, lists and numbers, and their promotion."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from .._arrays import STORAGE, as_numpy, pack, type_of
from .._c import lib
from .._dtypes import BOOL, CATEGORY, F32, F64, FLOATS, I64, promote
from .._errors import ArgumentError, BadIndexError
from .._lazy.engine import Host, Shape
from .._lazy.node import Node, cast, leaf, number
from .._lazy.state import state
from .handle import Handle, wrap

if TYPE_CHECKING:
    from .tensor import Tensor

TensorLike: TypeAlias = Any  # a tensor, an array, a list of numbers or a number
Dims: TypeAlias = int | Sequence[int] | None
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_BYTES_PER_LOAD = 4096
_AUTOCAST_TYPES = FLOATS - {F64}


def from_data(data: Any, type: int | None = None) -> Node:
    """A copy of an array or list. Python's floats become float32."""
    array = as_numpy(data, "the data")
    if type is None:
        named = getattr(data, "dtype", None)
        is_python = named is None and not hasattr(data, "__dlpack__")
        is_bf16 = array is not data and str(named).endswith("bfloat16")
        type = lib.TN_BF16 if is_bf16 else type_of(array.dtype)
        type = F32 if is_python and type == F64 else type
    stored = pack(array, type) if type == lib.TN_BF16 else np.array(array, STORAGE[type], order="C")
    state.load += stored.nbytes // _BYTES_PER_LOAD
    return leaf(Host(stored, type))


def number_type(value: object) -> int | None:
    """The type that a number has by itself, or None for anything else."""
    if isinstance(value, Handle):
        return None
    if isinstance(value, bool | np.bool_):
        return BOOL
    if isinstance(value, float | np.floating):
        return F32
    return I64 if isinstance(value, int | np.integer) else None


def node_of(value: TensorLike) -> Node:
    if isinstance(value, Handle):
        return value._operand()
    type = number_type(value)
    return from_data(value) if type is None else number(value, type)


def as_handle(value: TensorLike) -> Tensor:
    return value if isinstance(value, Handle._public) else wrap(node_of(value))


def typed(value: TensorLike, type: int) -> Node:
    if isinstance(value, Handle):
        return cast(value._operand(), type)
    return from_data(value, type) if number_type(value) is None else number(value, type)


def floating(value: TensorLike) -> Node:
    node = node_of(value)
    return node if node.type in FLOATS else cast(node, F32)


def promoted(*values: TensorLike, at_least: int = BOOL) -> list[Node]:
    """The operands in one type. A number or a tensor of rank 0 counts only with its category."""
    numbers = [number_type(value) for value in values]
    nodes = [node_of(value) if type is None else None for value, type in zip(values, numbers)]
    tiers = (
        [node.type for node in nodes if node and node.shape],
        [node.type for node in nodes if node and not node.shape],
        [at_least, *(type for type in numbers if type is not None)],
    )
    common = max((reduce(promote, tier) for tier in tiers if tier), key=CATEGORY.__getitem__)
    if CATEGORY[common] == 1 and common != I64:
        limits = np.iinfo(STORAGE[common])
        fit = [limits.min <= x <= limits.max for x, type in zip(values, numbers) if type == I64]
        common = common if all(fit) else I64
    return [cast(node, common) if node else number(x, common) for node, x in zip(nodes, values)]


def autocast_chooses(*types: int) -> bool:
    """Whether the library casts such operands of a product or a normalisation itself."""
    return state.autocast != F32 and _AUTOCAST_TYPES.issuperset(types)


def layer_operands(input: TensorLike, *weights: TensorLike) -> list[Node | None]:
    """The input and optional weights, in the first weight's type unless autocast chooses."""
    nodes = [node_of(input), *(None if each is None else node_of(each) for each in weights)]
    types = [node.type for node in nodes if node]
    if autocast_chooses(*types):
        return nodes
    common = next((type for type in (*types[1:], types[0]) if type in FLOATS), F32)
    return [node and cast(node, common) for node in nodes]


def sizes_of(sizes: Sequence[Any]) -> Shape:
    """From f(2, 3) or f((2, 3))."""
    if len(sizes) == 1 and isinstance(sizes[0], Sequence | np.ndarray):
        sizes = sizes[0]
    return tuple([operator.index(size) for size in sizes])


def axis_of(dim: int, rank: int) -> int:
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise BadIndexError(f"a tensor of rank {rank} has no axis {dim}")
    return operator.index(dim) % max(rank, 1)


def axes_of(dims: Dims, rank: int) -> Shape:
    if dims is None:
        return tuple(range(rank))
    axes = tuple([axis_of(dim, rank) for dim in sizes_of([dims])])
    return axes if rank else ()


def choose(what: str, name: object, choices: dict[Any, _Result]) -> _Result:
    if name not in choices:
        raise ArgumentError(f"{what} is one of {', '.join(map(repr, choices))}, not {name!r}")
    return choices[name]


_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim", "ddof": "correction"}


def numpy_keywords(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Also takes NumPy's names, and the `out=None` that np.sum(tensor) and its kin pass."""

    @wraps(function)
    def renaming(*arguments: Any, **keywords: Any) -> _Result:
        given = {
            _NUMPY_NAMES.get(name, name): value
            for name, value in keywords.items()
            if value is not None or name not in ("out", "dtype")
        }
        return function(*arguments, **given)

    return renaming
