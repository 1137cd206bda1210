"""The steps that make a view from its base, and writing a view's new value back."""

from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import TypeAlias

from .._c import CData, lib
from .._dtypes import I32, I64
from .._lazy.engine import Shape
from .._lazy.node import Node, Op, apply, detach, number

Step: TypeAlias = Callable[[Node], Node]


class Rearrange:
    """A step that is tn_reshape, tn_permute or tn_broadcast."""

    def __init__(self, op: Op, sizes: Shape) -> None:
        self.op, self.sizes = op, sizes

    def __call__(self, node: Node) -> Node:
        return apply(self.op, [node], self.sizes)


def _positions(like: CData, count: int) -> CData:
    return lib.tn_range(lib.tn_node_graph(like), lib.tn_node_type(like), count, 0, 1)


def positions(count: int) -> Node:
    """0, 1, ... in i32 if that holds them, as some devices have no i64."""
    return apply(_positions, [number(0, I32 if count < 2**31 else I64)], count)


def _undo(step: Step, shape: Shape, node: Node) -> Node:
    if isinstance(step, Rearrange) and step.op is lib.tn_permute:
        return apply(step.op, [node], tuple(map(step.sizes.index, range(len(shape)))))
    return apply(lib.tn_reshape, [node], shape)


def replace(whole: Node, steps: tuple[Step, ...], part: Node) -> Node:
    """`whole` with `part` in place of the elements that the steps choose."""
    every = apply(lib.tn_reshape, [positions(prod(whole.shape))], whole.shape)
    *before, chosen = accumulate(steps, lambda node, step: step(node), initial=every)
    part = apply(lib.tn_broadcast, [part], chosen.shape)
    if all(
        x is detach or (isinstance(x, Rearrange) and x.op is not lib.tn_broadcast) for x in steps
    ):
        for step, node in zip(reversed(steps), reversed(before)):
            part = _undo(step, node.shape, part)
        return part
    flat = [apply(lib.tn_reshape, [each], (prod(each.shape),)) for each in (whole, chosen, part)]
    written = apply(lib.tn_scatter, flat, 0, lib.TN_METHOD_REPLACE)
    return apply(lib.tn_reshape, [written], whole.shape)
