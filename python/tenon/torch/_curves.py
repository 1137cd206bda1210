"""Recognising activations that a model spells out, as GPT-2 does its GELU.

The gradient of the parts would keep several of their results, and the activation's keeps none. A
chain of analytic ops on one tensor is known by its values at some points, however it is written.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from ._nodes import NARROW, Node, tn

_ANALYTIC = ("add", "sub", "rsub", "mul", "div", "neg", "pow", "tanh", "erf", "sigmoid")
_POINTS = torch.linspace(-9.7, 10.3, 64, dtype=torch.float64, device="cpu")
_ACTIVATIONS = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
_TOLERANCE = 1e-7  # as f32 rounds


class Curve(NamedTuple):
    """A function of one node, at _POINTS."""

    argument: Node
    values: torch.Tensor


class Curves:
    """The nodes of one graph that are such functions."""

    def __init__(self) -> None:
        self._known: dict[Node, Curve] = {}

    def _of(self, node: Node) -> Curve:
        while node not in self._known and node.uncast is not node:
            node = node.uncast
        return self._known.get(node, Curve(node, _POINTS))

    def simplest(
        self, op: Any, args: Any, options: Any, node: Callable[[torch.Tensor], Node], result: Node
    ) -> Node:
        """The result of the op, as an activation if it completes one."""
        name = op.overloadpacket.__name__
        is_analytic = name in _ANALYTIC and not options.get("rounding_mode")
        if not is_analytic or result.dtype not in (torch.float32, *NARROW):
            return result
        operands = [node(each) if isinstance(each, torch.Tensor) else each for each in args]
        curves = {each: self._of(each) for each in operands if isinstance(each, Node)}
        argument, *others = {curve.argument for curve in curves.values()}
        if others or not argument.dtype.is_floating_point or result in curves:
            return result
        values = op(*(curves[it].values if it in curves else it for it in operands), **options)
        for activation, function in _ACTIVATIONS.items():
            if name in ("mul", "div") and torch.allclose(values, function(_POINTS), 0, _TOLERANCE):
                result = getattr(tn, activation)(argument)
        self._known[result] = Curve(argument, values)
        return result
