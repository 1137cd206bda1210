"""Ops on each element: arithmetic, logic, activations, copies, fills and random numbers."""

import math
from typing import Any

import torch

from ..._errors import UnsupportedError
from .._nodes import NARROW, Node, Operand, as_node, tn
from .reductions import top
from .table import Call, translates

_SAME_NAME = """abs sign floor ceil reciprocal sqrt rsqrt exp expm1 log log1p sin cos tan asin acos
atan sinh cosh tanh asinh acosh atanh erf relu sigmoid silu"""
_UNARY = {name: name for name in _SAME_NAME.split()} | {
    "neg": "negate",
    "sgn": "sign",
    "bitwise_not": "not",
}
_BINARY = {
    "mul": "multiply",
    "floor_divide": "floor_divide",
    "remainder": "floor_mod",
    "fmod": "mod",
    "maximum": "maximum",
    "minimum": "minimum",
}
_BITWISE = {
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_left_shift": "shift_left",
    "bitwise_right_shift": "shift_right",
    "__lshift__": "shift_left",
    "__rshift__": "shift_right",
    "logical_and": "and",
    "logical_or": "or",
    "logical_xor": "xor",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _promoted(call: Call, *operands: Operand) -> list[Node]:
    """In the type to compute in. As in PyTorch, a number is not rounded to 16 bits first."""
    dtype = call.dtype
    numbers = [each for each in operands if not isinstance(each, Node)]
    if dtype in NARROW and torch.tensor(numbers, dtype=dtype).tolist() != numbers:
        dtype = torch.float32
    dtype = torch.int32 if dtype == torch.bool else dtype
    return [as_node(call.graph, each, dtype) for each in operands]


@translates(*_UNARY)
def _unary(call: Call, x: Node) -> Any:
    return getattr(tn, _UNARY[call.name])(call.node(x))


@translates(*_BINARY)
def _binary(call: Call, x: Operand, other: Operand) -> Any:
    return getattr(tn, _BINARY[call.name])(*_promoted(call, x, other))


@translates(*_BITWISE)
def _bitwise(call: Call, x: Operand, other: Operand) -> Any:
    return getattr(tn, _BITWISE[call.name])(call.node(x), call.node(other))


@translates(*_COMPARISONS)
def _comparison(call: Call, x: Node, other: Operand) -> Any:
    examples = (
        torch.empty((0,) * it.rank, dtype=it.dtype) if isinstance(it, Node) else it
        for it in (x, other)
    )
    dtype = torch.result_type(*examples)
    dtype = torch.int32 if dtype == torch.bool else dtype
    return getattr(tn, _COMPARISONS[call.name])(x.to(dtype), as_node(call.graph, other, dtype))


@translates("add", "sub", "rsub")
def _add(call: Call, x: Operand, other: Operand, alpha: float) -> Node:
    first, second, factor = _promoted(call, x, other, alpha)
    if call.name == "rsub":
        first, second = second, first
    second = second if alpha == 1 else second * factor
    return first + second if call.name == "add" else first - second


@translates("div")
def _divide(call: Call, x: Operand, other: Operand, rounding_mode: str | None = None) -> Node:
    dividend, divisor = _promoted(call, x, other)
    if rounding_mode == "floor":
        return tn.floor_divide(dividend, divisor)
    return _truncate(call, dividend / divisor) if rounding_mode else dividend / divisor


@translates("trunc")
def _truncate(call: Call, x: Node) -> Node:
    return tn.where(x < 0, tn.ceil(x), tn.floor(x))


@translates("round")
def _round(call: Call, x: Node, decimals: int = 0) -> Node:
    return tn.round(x.widen() * 10.0**decimals) / 10.0**decimals if decimals else tn.round(x)


@translates("pow")
def _power(call: Call, x: Operand, exponent: Operand) -> Node:
    if exponent == 2:
        return tn.square(call.node(x))
    return tn.pow(*_promoted(call, x, exponent))


@translates("log2", "log10")
def _logarithm(call: Call, x: Node) -> Node:
    return tn.log(call.node(x).widen()) / math.log(2 if call.name == "log2" else 10)


@translates("exp2")
def _exp2(call: Call, x: Node) -> Node:
    return _power(call, 2.0, x)


@translates("erfc")
def _erfc(call: Call, x: Node) -> Node:
    return 1 - tn.erf(call.node(x).widen())


@translates("atan2")
def _atan2(call: Call, x: Node, other: Node) -> Node:
    rise, run = call.node(x).widen(), call.node(other).widen()
    is_steep = tn.abs(rise) > tn.abs(run)
    larger, smaller = rise.where(is_steep, run), run.where(is_steep, rise)
    angle = tn.atan(smaller / larger.where(~larger.equals(0), 1))
    half_turn = rise.like(-math.pi).where(rise < 0, math.pi)
    return (half_turn * 0.5 - angle).where(is_steep, (angle + half_turn).where(run < 0, angle))


@translates("isnan")
def _is_nan(call: Call, x: Node) -> Node:
    return tn.is_nan(x) if x.dtype.is_floating_point else call.node(False)


@translates("logical_not")
def _logical_not(call: Call, x: Node) -> Node:
    return ~call.node(x)


@translates("where")
def _where(call: Call, condition: Node, x: Node, other: Node) -> Node:
    return call.node(x).where(condition.to(torch.bool), other)


@translates("masked_fill")
def _masked_fill(call: Call, x: Node, mask: Node, value: Operand) -> Node:
    return call.node(value).where(mask, x)


@translates("clamp", "clamp_min", "clamp_max")
def _clamp(call: Call, x: Node, min: "Operand | None" = None, max: "Operand | None" = None) -> Node:
    """Unlike tn_clamp, this passes the gradient at the bounds."""
    x = call.node(x)
    x = x if min is None else x.like(min).where(x < min, x)
    return x if max is None else x.like(max).where(x > max, x)


@translates("hardtanh")
def _hardtanh(call: Call, x: Node, min_val: float, max_val: float) -> Node:
    return tn.clamp(x, min_val, max_val)


@translates("gelu")
def _gelu(call: Call, x: Node, approximate: str) -> Node:
    return tn.gelu_tanh(x) if approximate == "tanh" else tn.gelu(x)


@translates("leaky_relu")
def _leaky_relu(call: Call, x: Node, negative_slope: float) -> Node:
    return tn.leaky_relu(x, negative_slope)


@translates("elu")
def _elu(call: Call, x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    x = x.widen()
    return x.where(x > 0, tn.expm1(tn.clamp(x, -math.inf, 0) * input_scale) * alpha) * scale


@translates("softplus")
def _softplus(call: Call, x: Node, beta: float, threshold: float) -> Node:
    x = x.widen()
    return x.where(x * beta > threshold, tn.softplus(x * beta) / beta)


@translates("clone", "_to_copy")
def _clone(call: Call, x: Node) -> Node:
    return x


@translates("copy")
def _copy(call: Call, src: Operand) -> Node:
    return call.node(src)


@translates("fill")
def _fill(call: Call, value: Operand) -> Node:
    return call.node(value)


@translates("full_like", "new_full")
def _full(call: Call, fill_value: float) -> Node:
    return call.node(fill_value)


@translates("ones_like", "new_ones")
def _ones(call: Call) -> Node:
    return call.node(1)


@translates("zero", "zeros_like", "new_zeros", "empty_like", "new_empty", "new_empty_strided")
def _zeros(call: Call) -> Node:
    return call.node(0)


def _draw_uniform(call: Call) -> Node:
    return tn.random_uniform(call.graph, torch.float32, call.shape)


@translates("rand", "rand_like")
def _rand(call: Call) -> Node:
    return tn.random_uniform(call.graph, call.dtype, call.shape)


@translates("uniform")
def _uniform(call: Call, low: float, high: float) -> Node:
    return _rand(call).widen() * (high - low) + low


@translates("randn", "randn_like", "normal", "normal_functional")
def _normal(call: Call, mean: Operand = 0, std: Operand = 1) -> Node:
    return tn.random_normal(call.graph, call.dtype, call.shape) * std + mean


@translates("randint", "randint_like")
def _randint(call: Call, high: int, low: int = 0) -> Node:
    if high - low > 2**24:
        raise UnsupportedError("over more than 2^24 values")
    return call.node(tn.floor(_draw_uniform(call) * (high - low))) + low


@translates("randperm")
def _randperm(call: Call) -> Node:
    return top(_draw_uniform(call), call.shape[0], 0, True)[1]


@translates("exponential")
def _exponential(call: Call, lambd: float) -> Node:
    # Half a step keeps the result from 0, whose logarithm Gumbel's noise takes.
    return tn.log(_draw_uniform(call) * (1 - 2**-24) + 2**-25) / -lambd


@translates("bernoulli")
def _bernoulli(call: Call, x: Node, p: "Operand | None" = None) -> Node:
    return _draw_uniform(call) < (x if p is None else p)
