"""Gradients. One node stands for all that tn_gradients will build."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from math import prod
from typing import TYPE_CHECKING, Any

from .._c import lib
from .._errors import ArgumentError
from .._lazy.flush import flush_all
from .._lazy.node import Node, apply, link_many, number, ordered, variable
from .._lazy.program import gradients
from .._lazy.state import state
from .handle import Handle, blank
from .operands import TensorLike, typed

if TYPE_CHECKING:
    from .tensor import Tensor

_TWICE = "a gradient has passed these tensors before; give that backward() retain_graph=True"

# Each is given the leaves whose gradients a backward pass has just changed.
after_backward: list[Callable[[list[Handle]], None]] = []


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _total(outputs: Sequence[Tensor], seeds: Sequence[TensorLike]) -> Node:
    """A node whose gradient is the sum of the outputs' gradients, weighted by the seeds."""
    terms = []
    for output, seed in zip(outputs, seeds, strict=True):
        node = output._tracked()
        if not node.requires_grad:
            raise ArgumentError(
                "the tensor does not require a gradient: it depends on no tensor that does, was "
                "made under no_grad, or is the result of a compiled function"
            )
        if seed is None and prod(node.shape) != 1:
            raise ArgumentError(f"a tensor of shape {node.shape} needs a `gradient` to start from")
        if seed is not None:
            weights = typed(seed, node.type)
            if weights.shape != node.shape:
                raise ArgumentError(f"the gradient is {weights.shape}, but the tensor {node.shape}")
            node = apply(lib.tn_multiply, [node, weights])
        terms.append(node)
    total = terms[0]
    for term in terms[1:]:
        sums = [apply(lib.tn_cast, [apply(lib.tn_sum, [x])], total.type) for x in (total, term)]
        total = apply(lib.tn_add, sums)
    return total


def _way_back(total: Node) -> list[Node]:
    path = [x for x in ordered([total], lambda node: node.requires_grad) if x.requires_grad]
    for node in path:
        if node.barrier:
            raise ArgumentError(node.barrier)
    return path


def _differentiate(path: list[Node], wanted: list[Node], keep: bool, track: bool) -> list[Node]:
    """The gradients of the path's last node. The part of it that has run is gathered again."""
    again: dict[Node | None, Node] = {}
    for node in path:
        node.engine = path[-1].engine
        if node.has_run or not again.keys().isdisjoint(node.inputs):
            again[node] = twin = copy(node)
            twin.inputs = tuple([again.get(each, each) for each in node.inputs])
            twin.value, twin.has_run = None, False
    inputs = [again.get(node, node) for node in (path[-1], *wanted)]
    results = link_many(gradients, inputs, (), [(node.type, node.shape) for node in wanted])
    for each in () if track else (*results, *results[0].inputs):
        assert each
        each.requires_grad = False
    for node in () if keep else path:
        if node.op is not variable:
            node.barrier = _TWICE
            if node.has_run:
                node.inputs, node.value = (), node.value or _TWICE
    return results


def _sum_by_owner(owners: list[Handle], nodes: list[Node]) -> tuple[list[Handle], list[Node]]:
    sums: dict[int, Node] = {}
    for owner, node in zip(owners, nodes):
        earlier = sums.get(id(owner))
        sums[id(owner)] = apply(lib.tn_add, [earlier, node]) if earlier else node
    return list({id(owner): owner for owner in owners}.values()), list(sums.values())


def _accumulate(path: list[Node], keep: bool, track: bool) -> list[Handle]:
    found = [(node, node.owner() if node.owner else None) for node in path]
    wanted = [node for node, owner in found if owner is not None]
    if not wanted:
        return []
    owners = [owner for _, owner in found if owner is not None]
    owners, nodes = _sum_by_owner(owners, _differentiate(path, wanted, keep, track))
    for owner, node in zip(owners, nodes):
        earlier = owner._take_gradient()
        owner._set_gradient(apply(lib.tn_add, [earlier, node]) if earlier else node)
    return owners


def backward(
    tensor: Tensor,
    gradient: TensorLike = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Adds the tensor's gradient to .grad of each leaf that it was computed from."""
    keep = create_graph if retain_graph is None else retain_graph
    owners = _accumulate(_way_back(_total([tensor], [gradient])), keep, create_graph)
    for hook in after_backward:
        hook(owners)
    # A loop that neither reads nor steps an optimiser would gather all of its passes.
    if "backward" in state.marks and not state.trace:
        flush_all()
    else:
        state.marks["backward"] = True


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: TensorLike = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients of the outputs' sum by each input. No .grad changes."""
    outputs = _listed(outputs)
    seeds = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    path = _way_back(_total(outputs, seeds))
    owners: list[Handle] = []
    wanted = []
    for index, tensor in enumerate(_listed(inputs)):
        own = None if tensor._requires_grad else tensor._tracked()
        uses = [x for x in path if x is own or (not own and x.owner and x.owner() is tensor)]
        if not uses and not allow_unused:
            raise ArgumentError(f"input {index} is not used, or requires no gradient")
        if not any(owner is tensor for owner in owners):
            owners += [tensor] * len(uses)
            wanted += uses
    keep = create_graph if retain_graph is None else retain_graph
    nodes = _differentiate(path, wanted, keep, create_graph) if wanted else []
    results = {id(owner): blank(node) for owner, node in zip(*_sum_by_owner(owners, nodes))}
    return tuple(results.get(id(tensor)) for tensor in _listed(inputs))


def zero_gradients(leaves: Iterable[Handle], set_to_none: bool) -> None:
    for each in leaves:
        if set_to_none:
            each._set_gradient(None)
        elif each._take_gradient():
            each._set_gradient(apply(lib.tn_broadcast, [number(0, each._type)], each.shape))
