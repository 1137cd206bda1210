"""The class Tensor. Most of its methods are the functions of the other files."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, Concatenate, ParamSpec
from weakref import ref

import numpy as np

from .. import _dtypes
from .._arrays import Array, unpack
from .._c import lib
from .._dtypes import CATEGORY, DTYPES, FLOATS
from .._errors import ArgumentError
from .._lazy import engine
from .._lazy.flush import read
from .._lazy.node import apply, cast, detach, identity
from .._lazy.state import change, state, watch
from . import arithmetic, autograd, creation, indexing, products, random, reductions, shapes
from .handle import Handle, wrap
from .operands import TensorLike, as_handle, typed

_Arguments = ParamSpec("_Arguments")


def _in_place(
    function: Callable[Concatenate[Any, _Arguments], Tensor],
) -> Callable[Concatenate[Tensor, _Arguments], Tensor]:
    def method(
        self: Tensor, /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs
    ) -> Tensor:
        node = function(self, *arguments, **keywords)._operand()
        if node.shape != self.shape or CATEGORY[node.type] > CATEGORY[self._type]:
            result = f"{DTYPES[node.type].name}{list(node.shape)}"
            raise ArgumentError(f"{result} does not fit in place of {self._describe()}")
        self._overwrite(cast(node, self._type), state.is_grad_enabled)
        return self

    return method


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, TensorLike], Tensor]:
    return lambda self, other: function(other, self)


def _converting(dtype: _dtypes.dtype) -> Callable[[Tensor], Tensor]:
    return lambda self: creation.to(self, dtype)


def _restore(kind: type[Tensor], array: Array, *settings: Any) -> Tensor:
    dtype, device, requires_grad, is_resident = settings
    made = creation.tensor(array, dtype, device, requires_grad)
    made.__class__ = kind
    if is_resident:
        made._become_resident()
    return made


class Tensor(Handle):
    """An array on a device, with NumPy's operators and indexing, and PyTorch's methods.

    Ops are gathered, and run when a value is read or an optimiser steps.
    """

    __array_priority__ = 1000  # so that `array + tensor` is a tensor

    def __init__(self, *data: Any) -> None:
        """Of float32: these numbers, or zeros for sizes. tenon.tensor keeps an array's type."""
        self._start(creation.from_data_or_sizes(data, _dtypes.F32))

    # ---- What it is ----

    @property
    def dtype(self) -> _dtypes.dtype:
        return DTYPES[self._type]

    @property
    def device(self) -> engine.device:
        return engine.device_of(self._engine())

    @property
    def ndim(self) -> builtins.int:
        return len(self.shape)

    def dim(self) -> builtins.int:
        return len(self.shape)

    def size(self, dim: builtins.int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> builtins.int:
        return prod(self.shape)

    nelement = numel

    def element_size(self) -> builtins.int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> builtins.int:
        return self.numel() * self.element_size()

    def is_floating_point(self) -> builtins.bool:
        return self._type in FLOATS

    def __len__(self) -> builtins.int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: TensorLike) -> builtins.bool:
        return builtins.bool((self == value).any())

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __hash__(self) -> builtins.int:
        return id(self)

    def _describe(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    # ---- Reading ----

    def numpy(self) -> Array:
        """A copy of the elements; float32 for bfloat16."""
        return unpack(read(self._readable()), self._type)

    def item(self) -> Any:
        if prod(self.shape) != 1:
            raise ArgumentError(f"{self._describe()} is not a single number")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return 1, 0  # the host, where the copy is

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __index__(self) -> builtins.int:
        if self._type in FLOATS or prod(self.shape) != 1:
            raise TypeError(f"{self._describe()} is not a single integer")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.shape else repr(self)

    def __repr__(self) -> str:
        if state.trace:
            return f"tensor({self._describe()}, traced)"
        values = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        is_usual = self.dtype in (_dtypes.float32, _dtypes.int64, _dtypes.bool)
        notes = "" if is_usual else f", dtype={self.dtype}"
        return f"tensor({values}{notes}{', requires_grad=True' * self.requires_grad})"

    def __reduce__(self) -> tuple[Any, ...]:
        device = str(self.device) if self._engine() else None
        settings = self.dtype.name, device, self._requires_grad, self._is_resident
        return _restore, (type(self), self.numpy(), *settings)

    # ---- Gradients ----

    @property
    def is_leaf(self) -> builtins.bool:
        if self._base is not None:
            return detach in self._steps or not self._tracked().requires_grad
        return self._node is None or not self._node.requires_grad

    @property
    def requires_grad(self) -> builtins.bool:
        watch(self, "_requires_grad")
        return self._requires_grad or not self.is_leaf

    @requires_grad.setter
    def requires_grad(self, wanted: builtins.bool) -> None:
        if not self.is_leaf:
            if not wanted:
                raise ArgumentError("only a leaf can stop requiring a gradient; use detach()")
            return
        if wanted and self._type not in FLOATS:
            raise ArgumentError(f"only floats have gradients, not {self.dtype.name}")
        if wanted:
            self._leave_base()
        change(self, "_requires_grad", builtins.bool(wanted))

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        return self._view_gradient()

    @grad.setter
    def grad(self, value: TensorLike) -> None:
        node = None if value is None else detach(typed(value, self._type))
        if node and node.shape != self.shape:
            raise ArgumentError(f"a gradient of shape {node.shape} does not fit {self._describe()}")
        if node is None or value is not (self._gradient_view and self._gradient_view()):
            self._set_gradient(None)
            self._set_gradient(node)

    def retain_grad(self) -> None:
        """Gives a tensor that is no leaf a .grad, for what is computed from it from now on."""
        if not self.is_leaf:
            self._leave_base()
            node = identity(self._tracked())
            node.owner = ref(self)
            self._start(node)

    def detach(self) -> Tensor:
        """The same values without a gradient. That of a leaf is a view."""
        return self._view(detach) if self.is_leaf else wrap(detach(self._tracked()))

    @property
    def data(self) -> Tensor:
        """A view without a gradient, through which writes are not tracked."""
        return self._view(detach)

    @data.setter
    def data(self, value: TensorLike) -> None:
        node = as_handle(value)._readable()
        fits = (node.type, node.shape) == (self._type, self.shape)
        if fits and node.engine in (None, self._engine()):
            self._part_with_views(value)
            self._overwrite(node, False)
        else:
            self._become(node)

    backward = autograd.backward

    # ---- Types and devices ----

    def astype(self, dtype: Any) -> Tensor:
        return self.to(dtype=dtype)

    type = astype
    to = type_as = creation.to
    float = _converting(_dtypes.float32)
    double = _converting(_dtypes.float64)
    half = _converting(_dtypes.float16)
    bfloat16 = _converting(_dtypes.bfloat16)
    long = _converting(_dtypes.int64)
    int = _converting(_dtypes.int32)
    bool = _converting(_dtypes.bool)

    def cpu(self) -> Tensor:
        return self.to("cpu") if self._engine() and self.device.type != "cpu" else self

    def contiguous(self) -> Tensor:
        return self

    def new_zeros(self, *size: Any, **options: Any) -> Tensor:
        return creation.zeros(*size, **creation.like(self, options))

    new_empty = new_zeros

    def new_ones(self, *size: Any, **options: Any) -> Tensor:
        return creation.ones(*size, **creation.like(self, options))

    def new_full(self, size: Any, fill_value: TensorLike, **options: Any) -> Tensor:
        return creation.full(size, fill_value, **creation.like(self, options))

    def new_tensor(self, data: Any, **options: Any) -> Tensor:
        return creation.tensor(data, **creation.like(self, options))

    # ---- In place ----

    def copy_(self, src: TensorLike) -> Tensor:
        node = typed(src, self._type)
        if node.shape != self.shape:
            node = apply(lib.tn_broadcast, [node], self.shape)
        self._overwrite(node, state.is_grad_enabled)
        return self

    fill_ = copy_

    def zero_(self) -> Tensor:
        return self.copy_(0)

    def uniform_(self, a: builtins.float = 0, b: builtins.float = 1) -> Tensor:
        return self.copy_(random.rand_like(self) * (b - a) + a)

    def normal_(self, mean: builtins.float = 0, std: builtins.float = 1) -> Tensor:
        return self.copy_(random.randn_like(self) * std + mean)

    def bernoulli_(self, p: TensorLike = 0.5) -> Tensor:
        return self.copy_(random.rand_like(self, dtype=_dtypes.float32) < p)

    add_ = __iadd__ = _in_place(arithmetic.add)
    sub_ = __isub__ = _in_place(arithmetic.sub)
    mul_ = __imul__ = _in_place(arithmetic.mul)
    div_ = __itruediv__ = _in_place(arithmetic.div)
    pow_ = __ipow__ = _in_place(arithmetic.pow)
    __ifloordiv__ = _in_place(arithmetic.floor_divide)
    __imod__ = _in_place(arithmetic.remainder)
    __iand__ = _in_place(arithmetic.bitwise_and)
    __ior__ = _in_place(arithmetic.bitwise_or)
    __ixor__ = _in_place(arithmetic.bitwise_xor)
    clamp_ = clip_ = _in_place(arithmetic.clamp)
    neg_ = _in_place(arithmetic.neg)
    abs_ = _in_place(arithmetic.abs)
    sqrt_ = _in_place(arithmetic.sqrt)
    exp_ = _in_place(arithmetic.exp)
    sigmoid_ = _in_place(arithmetic.sigmoid)
    tanh_ = _in_place(arithmetic.tanh)
    relu_ = _in_place(arithmetic.relu)
    lerp_ = _in_place(arithmetic.lerp)
    addcmul_ = _in_place(arithmetic.addcmul)
    addcdiv_ = _in_place(arithmetic.addcdiv)
    masked_fill_ = _in_place(arithmetic.masked_fill)
    scatter_ = _in_place(indexing.scatter)
    scatter_add_ = _in_place(indexing.scatter_add)
    index_add_ = _in_place(indexing.index_add)

    # ---- Operators ----

    add = __add__ = arithmetic.add
    __radd__ = _reflected(arithmetic.add)
    sub = __sub__ = arithmetic.sub
    __rsub__ = _reflected(arithmetic.sub)
    mul = __mul__ = arithmetic.mul
    __rmul__ = _reflected(arithmetic.mul)
    div = __truediv__ = arithmetic.div
    __rtruediv__ = _reflected(arithmetic.div)
    floor_divide = __floordiv__ = arithmetic.floor_divide
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    remainder = __mod__ = arithmetic.remainder
    __rmod__ = _reflected(arithmetic.remainder)
    pow = __pow__ = arithmetic.pow
    __rpow__ = _reflected(arithmetic.pow)
    __and__ = arithmetic.bitwise_and
    __rand__ = _reflected(arithmetic.bitwise_and)
    __or__ = arithmetic.bitwise_or
    __ror__ = _reflected(arithmetic.bitwise_or)
    __xor__ = arithmetic.bitwise_xor
    __rxor__ = _reflected(arithmetic.bitwise_xor)
    __lshift__ = arithmetic.bitwise_left_shift
    __rlshift__ = _reflected(arithmetic.bitwise_left_shift)
    __rshift__ = arithmetic.bitwise_right_shift
    __rrshift__ = _reflected(arithmetic.bitwise_right_shift)
    matmul = mm = bmm = mv = dot = __matmul__ = products.matmul
    __rmatmul__ = _reflected(products.matmul)
    lt = __lt__ = arithmetic.lt
    le = __le__ = arithmetic.le
    gt = __gt__ = arithmetic.gt
    ge = __ge__ = arithmetic.ge
    neg = __neg__ = arithmetic.neg
    abs = __abs__ = arithmetic.abs
    eq = arithmetic.eq
    ne = arithmetic.ne
    clone = copy = __pos__ = arithmetic.clone
    __invert__ = arithmetic.bitwise_not
    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.eq(other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.ne(other)

    # ---- Functions of each element ----

    def where(self, condition: TensorLike, other: TensorLike) -> Tensor:
        return arithmetic.where(condition, self, other)

    clamp = clip = arithmetic.clamp
    sqrt = arithmetic.sqrt
    rsqrt = arithmetic.rsqrt
    reciprocal = arithmetic.reciprocal
    exp = arithmetic.exp
    expm1 = arithmetic.expm1
    log = arithmetic.log
    log1p = arithmetic.log1p
    log2 = arithmetic.log2
    log10 = arithmetic.log10
    sin = arithmetic.sin
    cos = arithmetic.cos
    tan = arithmetic.tan
    asin = arithmetic.asin
    acos = arithmetic.acos
    atan = arithmetic.atan
    sinh = arithmetic.sinh
    cosh = arithmetic.cosh
    tanh = arithmetic.tanh
    erf = arithmetic.erf
    sigmoid = arithmetic.sigmoid
    relu = arithmetic.relu
    sign = arithmetic.sign
    square = arithmetic.square
    floor = arithmetic.floor
    ceil = arithmetic.ceil
    round = arithmetic.round
    trunc = arithmetic.trunc
    fmod = arithmetic.fmod
    minimum = arithmetic.minimum
    maximum = arithmetic.maximum
    lerp = arithmetic.lerp
    masked_fill = arithmetic.masked_fill
    nan_to_num = arithmetic.nan_to_num
    isnan = arithmetic.isnan
    isinf = arithmetic.isinf
    isfinite = arithmetic.isfinite
    logical_and = arithmetic.logical_and
    logical_or = arithmetic.logical_or
    logical_not = arithmetic.logical_not
    allclose = arithmetic.allclose
    equal = arithmetic.equal

    # ---- Shapes and indices ----

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def view_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    reshape_as = view_as
    reshape = view = shapes.reshape
    transpose = swapaxes = t = shapes.transpose
    broadcast_to = expand = shapes.broadcast_to
    tile = repeat = shapes.tile
    flatten = ravel = shapes.flatten
    unflatten = shapes.unflatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    permute = shapes.permute
    movedim = shapes.movedim
    select = shapes.select
    narrow = shapes.narrow
    split = shapes.split
    chunk = shapes.chunk
    unbind = shapes.unbind
    repeat_interleave = shapes.repeat_interleave
    flip = shapes.flip
    roll = shapes.roll
    diag = shapes.diag
    tril = shapes.tril
    triu = shapes.triu
    gather = indexing.gather
    scatter = indexing.scatter
    scatter_add = indexing.scatter_add
    index_select = indexing.index_select
    index_add = indexing.index_add
    nonzero = indexing.nonzero
    masked_select = indexing.masked_select

    # ---- Along axes ----

    prod = reductions.prod
    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    max = reductions.max
    min = reductions.min
    amax = reductions.amax
    amin = reductions.amin
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    logsumexp = reductions.logsumexp
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    cumsum = reductions.cumsum
    cumprod = reductions.cumprod
    sort = reductions.sort
    argsort = reductions.argsort
    topk = reductions.topk
    multinomial = random.multinomial


Handle._public = Tensor
