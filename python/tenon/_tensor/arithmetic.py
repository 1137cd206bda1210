"""Functions of each element: arithmetic, comparisons and logic. Operands broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from math import log as natural_log
from typing import TYPE_CHECKING

import numpy as np

from .._c import lib
from .._dtypes import BOOL, F32, FLOATS, I32
from .._errors import ArgumentError
from .._lazy.node import Op, apply, identity
from .handle import wrap
from .operands import TensorLike, as_handle, choose, floating, node_of, promoted, typed

if TYPE_CHECKING:
    from .tensor import Tensor

    Unary = Callable[[TensorLike], Tensor]
    Binary = Callable[[TensorLike, TensorLike], Tensor]

__all__ = [
    "sqrt", "rsqrt", "reciprocal", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin",
    "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "sigmoid", "isnan",
    "isfinite", "neg", "abs", "sign", "square", "floor", "ceil", "bitwise_not", "mul",
    "true_divide", "floor_divide", "remainder", "fmod", "minimum", "maximum", "eq", "ne", "lt",
    "le", "gt", "ge", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift",
    "bitwise_right_shift", "logical_and", "logical_or", "logical_xor", "logical_not", "clone",
    "add", "sub", "div", "pow", "round", "trunc", "log2", "log10", "isinf", "relu", "where",
    "masked_fill", "clamp", "clip", "lerp", "addcmul", "addcdiv", "isclose", "allclose", "equal",
    "nan_to_num",
]  # fmt: skip


def of_floats(op: Op) -> Unary:
    return lambda input: wrap(apply(op, [floating(input)]))


def _of_numbers(op: Op) -> Unary:
    return lambda input: wrap(apply(op, [node_of(input)]))


def _binary(op: Op, of_bools: Op | None = None, at_least: int = BOOL) -> Binary:
    def function(input: TensorLike, other: TensorLike) -> Tensor:
        nodes = promoted(input, other, at_least=at_least)
        return wrap(apply(of_bools if of_bools and nodes[0].type == BOOL else op, nodes))

    return function


def _logical(op: Op) -> Binary:
    return lambda input, other: wrap(apply(op, [typed(input, BOOL), typed(other, BOOL)]))


sqrt = of_floats(lib.tn_sqrt)
rsqrt = of_floats(lib.tn_rsqrt)
reciprocal = of_floats(lib.tn_reciprocal)
exp = of_floats(lib.tn_exp)
expm1 = of_floats(lib.tn_expm1)
log = of_floats(lib.tn_log)
log1p = of_floats(lib.tn_log1p)
sin = of_floats(lib.tn_sin)
cos = of_floats(lib.tn_cos)
tan = of_floats(lib.tn_tan)
asin = of_floats(lib.tn_asin)
acos = of_floats(lib.tn_acos)
atan = of_floats(lib.tn_atan)
sinh = of_floats(lib.tn_sinh)
cosh = of_floats(lib.tn_cosh)
tanh = of_floats(lib.tn_tanh)
asinh = of_floats(lib.tn_asinh)
acosh = of_floats(lib.tn_acosh)
atanh = of_floats(lib.tn_atanh)
erf = of_floats(lib.tn_erf)
sigmoid = of_floats(lib.tn_sigmoid)
isnan = of_floats(lib.tn_is_nan)
isfinite = of_floats(lib.tn_is_finite)

neg = _of_numbers(lib.tn_negate)
abs = _of_numbers(lib.tn_abs)
sign = _of_numbers(lib.tn_sign)
square = _of_numbers(lib.tn_square)
floor = _of_numbers(lib.tn_floor)
ceil = _of_numbers(lib.tn_ceil)
bitwise_not = _of_numbers(lib.tn_not)
_round = _of_numbers(lib.tn_round)

_add = _binary(lib.tn_add, lib.tn_or)
_subtract = _binary(lib.tn_subtract)
_truncating_divide = _binary(lib.tn_divide)
_pow = _binary(lib.tn_pow)
mul = _binary(lib.tn_multiply, lib.tn_and)
true_divide = _binary(lib.tn_divide, at_least=F32)
floor_divide = _binary(lib.tn_floor_divide)
remainder = _binary(lib.tn_floor_mod)
fmod = _binary(lib.tn_mod)
minimum = _binary(lib.tn_minimum, lib.tn_and)
maximum = _binary(lib.tn_maximum, lib.tn_or)

eq = _binary(lib.tn_equal)
ne = _binary(lib.tn_not_equal)
lt = _binary(lib.tn_less, at_least=I32)
le = _binary(lib.tn_less_equal, at_least=I32)
gt = _binary(lib.tn_greater, at_least=I32)
ge = _binary(lib.tn_greater_equal, at_least=I32)

bitwise_and = _binary(lib.tn_and)
bitwise_or = _binary(lib.tn_or)
bitwise_xor = _binary(lib.tn_xor)
bitwise_left_shift = _binary(lib.tn_shift_left)
bitwise_right_shift = _binary(lib.tn_shift_right)
logical_and = _logical(lib.tn_and)
logical_or = _logical(lib.tn_or)
logical_xor = _logical(lib.tn_xor)


def logical_not(input: TensorLike) -> Tensor:
    return wrap(apply(lib.tn_not, [typed(input, BOOL)]))


def clone(input: TensorLike) -> Tensor:
    return wrap(identity(node_of(input)))


def add(input: TensorLike, other: TensorLike, *, alpha: float | None = None) -> Tensor:
    return _add(input, other if alpha is None else other * alpha)


def sub(input: TensorLike, other: TensorLike, *, alpha: float | None = None) -> Tensor:
    return _subtract(input, other if alpha is None else other * alpha)


def div(input: TensorLike, other: TensorLike, *, rounding_mode: str | None = None) -> Tensor:
    modes = {None: true_divide, "floor": floor_divide, "trunc": _truncating_divide}
    quotient = choose("rounding_mode", rounding_mode, modes)(input, other)
    return trunc(quotient) if rounding_mode == "trunc" else quotient


def pow(input: TensorLike, exponent: TensorLike) -> Tensor:
    if isinstance(exponent, int) and exponent == 2:
        return square(input)
    return _pow(input, exponent)


def round(input: TensorLike, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    return _round(mul(input, 10.0**decimals)) / 10.0**decimals if decimals else _round(input)


def trunc(input: TensorLike) -> Tensor:
    return where(lt(input, 0), ceil(input), floor(input))


def log2(input: TensorLike) -> Tensor:
    return log(input) / natural_log(2)


def log10(input: TensorLike) -> Tensor:
    return log(input) / natural_log(10)


def isinf(input: TensorLike) -> Tensor:
    return ~(isfinite(input) | isnan(input))


def relu(input: TensorLike) -> Tensor:
    node = node_of(input)
    return wrap(apply(lib.tn_relu, [node])) if node.type in FLOATS else maximum(input, 0)


def where(condition: TensorLike, input: TensorLike, other: TensorLike) -> Tensor:
    return wrap(apply(lib.tn_where, [typed(condition, BOOL), *promoted(input, other)]))


def masked_fill(input: TensorLike, mask: TensorLike, value: TensorLike) -> Tensor:
    node = node_of(input)
    return wrap(apply(lib.tn_where, [typed(mask, BOOL), typed(value, node.type), node]))


def clamp(input: TensorLike, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    """A value that equals a bound keeps its gradient, and NaN is passed on."""
    if min is None and max is None:
        raise ArgumentError("clamp needs `min` or `max`")
    x = as_handle(input)
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


clip = clamp


def nan_to_num(
    input: TensorLike, nan: float = 0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """An infinity becomes the type's largest number, unless another is given."""
    x = wrap(floating(input))
    largest = (
        (2 - 2**-7) * 2.0**127 if x._type == lib.TN_BF16 else float(np.finfo(x.dtype.dtype).max)
    )
    x = x.masked_fill(x == inf, largest if posinf is None else posinf)
    return x.masked_fill(x == -inf, -largest if neginf is None else neginf).masked_fill(x != x, nan)


def lerp(input: TensorLike, end: TensorLike, weight: TensorLike) -> Tensor:
    return add(input, sub(end, input) * weight)


def addcmul(input: TensorLike, a: TensorLike, b: TensorLike, *, value: float = 1) -> Tensor:
    return add(input, mul(a, b) * value)


def addcdiv(input: TensorLike, a: TensorLike, b: TensorLike, *, value: float = 1) -> Tensor:
    return add(input, div(a, b) * value)


def isclose(input: TensorLike, other: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    is_near = abs(sub(input, other)) <= abs(other) * rtol + atol
    return eq(input, other) | (is_near & isfinite(other))


def allclose(input: TensorLike, other: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    return bool(isclose(input, other, rtol, atol).all())


def equal(input: TensorLike, other: TensorLike) -> bool:
    return as_handle(input).shape == as_handle(other).shape and bool(eq(input, other).all())
