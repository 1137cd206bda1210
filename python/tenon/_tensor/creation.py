"""Making tensors, and converting them to another type or device.

The `options` of each function are `dtype`, `device` and `requires_grad`.
"""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._c import lib
from .._devices import Device
from .._dtypes import BOOL, DTYPES, F32, F64, I32, I64, type_named
from .._errors import ArgumentError
from .._lazy.engine import DeviceLike, Engine, placement
from .._lazy.node import Node, apply, cast, detach, known_array, number
from .handle import Handle, moved, snapshot, wrap
from .operands import TensorLike, as_handle, from_data, node_of, number_type, sizes_of, typed
from .views import positions

if TYPE_CHECKING:
    from .tensor import Tensor

__all__ = [
    "tensor", "as_tensor", "from_numpy", "full", "zeros", "ones", "full_like", "zeros_like",
    "ones_like", "empty", "empty_like", "arange", "linspace", "eye", "is_tensor", "FloatTensor",
    "DoubleTensor", "LongTensor", "IntTensor", "BoolTensor", "from_dlpack",
]  # fmt: skip

Options: TypeAlias = dict[str, Any]  # the keywords of `finish`


def type_among(options: Options, default: int) -> int:
    return default if options.get("dtype") is None else type_named(options["dtype"])


def finish(
    node: Node, dtype: Any = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    made = wrap(converted(node, None if dtype is None else type_named(dtype), placement(device)))
    return made.requires_grad_() if requires_grad else made


def converted(node: Node, type: int | None, engine: Engine | None) -> Node:
    """A known array goes between float32 and float64 on the host, as GPUs may lack the latter."""
    array = known_array(node)
    if array is not None and {node.type, type} == {F32, F64}:
        return moved(from_data(array, type), engine or node.engine)
    return moved(node if type is None else cast(node, type), engine)


def like(x: TensorLike, options: Options) -> Options:
    x = as_handle(x)
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": x.dtype, "device": x.device, **given}


def tensor(
    data: Any, dtype: Any = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A copy of an array, list or number. An array keeps its type; Python's floats are float32."""
    if isinstance(data, Handle):
        return finish(snapshot(detach(data._readable())), dtype, device, requires_grad)
    type = None if dtype is None else type_named(dtype)
    if data.__class__ in (bool, int, float):
        node = node_of(data) if type is None else number(data, type)
    else:
        node = from_data(data, type)
    return finish(node, None, device, requires_grad)


def from_data_or_sizes(data: tuple[Any, ...], type: int) -> Node:
    are_sizes = all(isinstance(each, int) for each in data)
    return from_data(np.zeros(data or 0) if are_sizes else data[0], type)


class _Constructor:
    """Makes a tensor of its type, of numbers or of zeros for sizes. It also serves as a dtype."""

    def __init__(self, type: int) -> None:
        self._type, self.dtype = type, DTYPES[type].dtype

    def __call__(self, *data: Any) -> Tensor:
        return wrap(from_data_or_sizes(data, self._type))


FloatTensor, DoubleTensor = _Constructor(F32), _Constructor(F64)
LongTensor, IntTensor, BoolTensor = _Constructor(I64), _Constructor(I32), _Constructor(BOOL)


def as_tensor(data: Any, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    """A tensor itself, where it fits, and otherwise a copy."""
    if isinstance(data, Handle._public):
        return to(data, dtype=dtype, device=device)
    return tensor(data, dtype, device)


def is_tensor(value: object) -> bool:
    return isinstance(value, Handle)


def from_numpy(array: Any) -> Tensor:
    """A copy: ops run later than they are written, so tensors share no memory with NumPy."""
    return tensor(array)


from_dlpack = from_numpy


def parse_target(
    *targets: Any, dtype: Any = None, device: DeviceLike = None, non_blocking: bool = False
) -> tuple[int | None, Engine | None]:
    """The type and the engine that the arguments of `to` name. A text is a device list."""
    for target in targets:
        if isinstance(target, Handle._public):
            dtype, device = target.dtype, target.device
        elif isinstance(target, str | Device | None):
            device = target
        else:
            dtype = target
    return None if dtype is None else type_named(dtype), placement(device)


def to(x: Tensor, *targets: Any, **named: Any) -> Tensor:
    """In another type, on another device list, or both. It is x if nothing changes."""
    type, engine = parse_target(*targets, **named)
    if type in (None, x._type) and engine in (None, x._engine()):
        return x
    return wrap(converted(x._operand(), type, engine))


def full(size: Any, fill_value: TensorLike, **options: Any) -> Tensor:
    value = typed(fill_value, type_among(options, node_of(fill_value).type))
    return finish(apply(lib.tn_broadcast, [value], sizes_of([size])), **options)


def zeros(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
    return full(sizes_of(sizes or size or ()), 0.0, **options)


def ones(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
    return full(sizes_of(sizes or size or ()), 1.0, **options)


def full_like(input: TensorLike, fill_value: TensorLike, **options: Any) -> Tensor:
    return full(input.shape, fill_value, **like(input, options))


def zeros_like(input: TensorLike, **options: Any) -> Tensor:
    return full_like(input, 0, **options)


def ones_like(input: TensorLike, **options: Any) -> Tensor:
    return full_like(input, 1, **options)


empty, empty_like = zeros, zeros_like


def arange(start: Any, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    start, end = (0, start) if end is None else (start, end)
    if step == 0:
        raise ArgumentError("the step of arange must not be 0")
    count = max(0, ceil((end - start) / step))
    if F32 in map(number_type, (start, end, step)):
        values = start + step * np.arange(count)
        return finish(from_data(values, type_among(options, F32)), **options)
    steps = apply(lib.tn_multiply, [cast(positions(count), I64), number(step, I64)])
    return finish(apply(lib.tn_add, [steps, number(start, I64)]), **options)


def linspace(start: float, end: float, steps: int, **options: Any) -> Tensor:
    return finish(from_data(np.linspace(start, end, steps), type_among(options, F32)), **options)


def eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    form = type_among(options, F32), n if m is None else m
    return finish(apply(lib.tn_one_hot, [positions(n)], *form), **options)
