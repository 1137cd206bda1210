"""The table of translations, and what one is given.

A translation takes a Call, and by their names in ATen's schema those arguments that it needs, with
nodes for tensors. The first tensor is `x`. One function serves all overloads of an op, and its
forms that work in place. It returns a node for each result, or None for one that it cannot give.
Results are then given the type and the shape that PyTorch expects.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ..._c import CData
from .._nodes import Node, Operand, Shape, as_node

Function = TypeVar("Function", bound=Callable[..., Any])


class Call(NamedTuple):
    """One use of an op."""

    graph: CData
    name: str
    shape: Shape  # these two of the first result
    dtype: torch.dtype
    changed: dict[str, Node]  # for the translation to fill in: new values of arguments

    def node(self, value: Operand) -> Node:
        """A number or a node, in the result's type."""
        return as_node(self.graph, value, self.dtype)


class Translation(NamedTuple):
    function: Callable[..., Node | Sequence[Node | None]]
    takes: tuple[str, ...]


TRANSLATIONS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        takes = tuple(inspect.signature(function).parameters)[1:]
        TRANSLATIONS.update(dict.fromkeys(names, Translation(function, takes)))
        return function

    return register
