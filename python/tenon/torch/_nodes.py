"""A graph's nodes with Python's operators, and the functions of ops.h on them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import torch

from .._arrays import from_shape, to_shape
from .._c import CData, ffi, lib
from .._errors import UnsupportedError

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Node | float"

TYPES: dict[torch.dtype, int] = {
    torch.float32: lib.TN_F32,
    torch.float16: lib.TN_F16,
    torch.bfloat16: lib.TN_BF16,
    torch.float64: lib.TN_F64,
    torch.int64: lib.TN_I64,
    torch.int32: lib.TN_I32,
    torch.int16: lib.TN_I16,
    torch.int8: lib.TN_I8,
    torch.uint8: lib.TN_U8,
    torch.bool: lib.TN_BOOL,
    torch.uint16: lib.TN_U16,
    torch.uint32: lib.TN_U32,
    torch.uint64: lib.TN_U64,
}
DTYPES = {type: dtype for dtype, type in TYPES.items()}
NARROW = (torch.float16, torch.bfloat16)


def type_of(dtype: torch.dtype) -> int:
    if dtype not in TYPES:
        raise UnsupportedError(f"on {dtype}")
    return TYPES[dtype]


def address(tensor: torch.Tensor) -> CData:
    """The memory of a contiguous tensor, which the caller keeps."""
    return ffi.cast("void *", tensor.data_ptr())


def packed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().resolve_neg().contiguous()


def _argument(value: Any) -> Any:
    if isinstance(value, Node):
        return value.handle
    if isinstance(value, torch.dtype):
        return type_of(value)
    if isinstance(value, tuple):
        return to_shape(value)
    if isinstance(value, list):
        return [_argument(each) for each in value]
    return ffi.NULL if value is None else value


class _Ops:
    """`tn.add(a, b)` is tn_add. A tuple is a tn_shape, a list an array, a dtype a tn_type."""

    def __getattr__(self, name: str) -> Callable[..., "Node"]:
        function = getattr(lib, "tn_" + name)
        return lambda *arguments: Node(function(*map(_argument, arguments)))


tn = _Ops()


def _operator(name: str, reflected: bool = False) -> Callable[["Node", Operand], "Node"]:
    def apply(self: "Node", other: Operand) -> "Node":
        operands = (self.like(other), self) if reflected else (self, self.like(other))
        return getattr(tn, name)(*operands)  # type: ignore[no-any-return]

    return apply


class Node:
    """A tn_node. The other operand of an operator takes its type."""

    def __init__(self, handle: CData) -> None:
        self.handle = handle
        self.uncast = self  # the same floats before they were cast
        self.logits: Node | None = None  # if this is their log-softmax along the last axis

    @cached_property
    def shape(self) -> Shape:
        return from_shape(lib.tn_node_shape(self.handle))

    @cached_property
    def dtype(self) -> torch.dtype:
        return DTYPES[lib.tn_node_type(self.handle)]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def graph(self) -> CData:
        return lib.tn_node_graph(self.handle)

    def like(self, value: Operand) -> "Node":
        return as_node(self.graph, value, self.dtype)

    def to(self, dtype: torch.dtype) -> "Node":
        if dtype == self.dtype:
            return self
        cast = tn.cast(self, dtype)
        if self.dtype.is_floating_point:
            cast.uncast = self
        return cast

    def widen(self) -> "Node":
        return self.to(torch.float32) if self.dtype in NARROW else self

    def reshape(self, *shape: int) -> "Node":
        if shape == self.shape:
            return self
        result = tn.reshape(self, shape)
        if self.uncast is not self:
            result.uncast = tn.reshape(self.uncast, shape)
        return result

    def permute(self, order: Sequence[int]) -> "Node":
        return self if list(order) == sorted(order) else tn.permute(self, tuple(order))

    def broadcast(self, shape: Shape) -> "Node":
        return self if shape == self.shape else tn.broadcast(self, shape)

    def positions(self, count: int, axis: int = 0, rank: int = 1) -> "Node":
        """0, 1, ... along one of `rank` axes."""
        line = tn.range(self.graph, torch.int32, count, 0, 1)
        return line.reshape(*(count if each == axis else 1 for each in range(rank)))

    def where(self, condition: "Node", otherwise: Operand) -> "Node":
        return tn.where(condition, self, self.like(otherwise))

    def equals(self, other: Operand) -> "Node":
        return tn.equal(self, self.like(other))

    def __neg__(self) -> "Node":
        return tn.negate(self)

    def __invert__(self) -> "Node":
        return Node(lib.tn_not(self.handle))

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__ = _operator("divide")
    __lt__, __gt__ = _operator("less"), _operator("greater")


def as_node(graph: CData, value: Operand, dtype: torch.dtype) -> Node:
    if isinstance(value, Node):
        return value.to(dtype)
    if isinstance(value, int) and dtype == torch.int64 and abs(value) > 2**53:
        return tn.constant(graph, dtype, (), ffi.new("int64_t *", value))
    return tn.fill(graph, dtype, (), float(value))


def constant(graph: CData, tensor: torch.Tensor) -> Node:
    """Holds the tensor's values once along each axis on which they repeat, as a mask's do."""
    shape = tuple(tensor.shape)
    if tensor.numel() == 0:
        return tn.fill(graph, tensor.dtype, shape, 0)
    for axis in range(tensor.dim()):
        first = tensor.narrow(axis, 0, 1)
        if torch.equal(tensor, first.expand_as(tensor)):
            tensor = first
    if tensor.numel() == 1:
        return as_node(graph, tensor.item(), tensor.dtype).broadcast(shape)
    tensor = packed(tensor)
    return tn.constant(graph, tensor.dtype, tuple(tensor.shape), address(tensor)).broadcast(shape)
