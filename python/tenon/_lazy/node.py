"""Nodes: an op with its operands, or a value. The C library gives each its type and shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import ref

import numpy as np

from .._arrays import STORAGE, Array, from_shape, pack, to_shape
from .._c import CData, check, ffi, lib
from .._devices import new_parameters, open_context
from .._dtypes import F32, FLOATS
from .._errors import ArgumentError
from .engine import Engine, Host, Number, Shape, Slot, Value
from .state import state

if TYPE_CHECKING:
    from .._tensor.handle import Handle

# A function of the library, or one made of those: tn_nodes, then attributes -> one tn_node or a
# list. Attributes are hashable, and a tuple reaches the library as a tn_shape.
Op: TypeAlias = Callable[..., Any]
Form: TypeAlias = tuple[int, Shape]

# NumPy's way to do an op on known arrays, so that cutting a batch does not upload the data set.
ON_HOST: dict[Op, Callable[..., Array]] = {}


class Node:
    op: Op
    inputs: tuple[Node | None, ...] = ()
    attributes: tuple[Any, ...] = ()
    autocast = F32
    # A text in place of a value says why there is none, and never will be.
    value: Value | str | None = None
    requires_grad = False
    has_run = False  # so a gradient has to build it again, from `inputs`
    barrier = ""  # why no gradient can pass it, as after one has
    owner: ref[Handle] | None = None  # the tensor whose .grad receives the gradient by it

    def __init__(self, type: int, shape: Shape, engine: Engine | None) -> None:
        self.type, self.shape, self.engine = type, shape, engine


def leaf(value: Value, engine: Engine | None = None) -> Node:
    node = Node(value.type, value.shape, engine)
    node.value = value
    return node


def slot_leaf(slot: Slot) -> Node:
    """The node for what a slot holds now."""
    node = slot.engine.leaves.get(slot)
    if node is None:
        node = slot.engine.leaves[slot] = leaf(slot, slot.engine)
    return node


def number(value: Any, type: int) -> Node:
    array = pack(value, type) if type == lib.TN_BF16 else np.array(value, STORAGE[type])
    return leaf(Number(array, type))


def known_array(node: Node | None) -> Array | None:
    """Its elements, if they are on the host and are the same in each replay of a trace."""
    if node and isinstance(node.value, Host) and not (state.trace and node in state.trace.places):
        return node.value.array
    return None


def call(op: Op, inputs: Iterable[CData], attributes: Sequence[Any]) -> Any:
    """Adds an op to a tn_graph."""
    if isinstance(op, BuiltinFunctionType):
        attributes = [to_shape(each) if isinstance(each, tuple) else each for each in attributes]
    return op(*inputs, *attributes)


@cache
def scratch_context() -> CData:
    """For graphs that are never run."""
    return open_context("cpu:threads=1")


@cache
def _scratch_parameters() -> CData:
    return new_parameters(scratch_context())


def _stand_in(graph: CData, index: int, form: Form) -> CData:
    """An input behind a node without a label, so that messages do not show its name."""
    return lib.tn_stop_gradient(lib.tn_input(graph, b"%d" % index, form[0], to_shape(form[1])))


@lru_cache(maxsize=8192)
def _infer(
    op: Op, forms: tuple[Form | None, ...], attributes: tuple[Any, ...], autocast: int
) -> list[Form]:
    """Tries the op in a graph of its own, so that a mistake is raised where it is made."""
    graph = lib.tn_graph_new(_scratch_parameters())
    try:
        lib.tn_graph_set_autocast(graph, autocast)
        inputs = [
            _stand_in(graph, index, form) if form else ffi.NULL for index, form in enumerate(forms)
        ]
        built = call(op, inputs, attributes)
        check(lib.tn_graph_status(graph))
        results = built if isinstance(built, list) else [built]
        return [(lib.tn_node_type(each), from_shape(lib.tn_node_shape(each))) for each in results]
    finally:
        lib.tn_graph_free(graph)


def link(op: Op, inputs: Sequence[Node | None], attributes: tuple[Any, ...], form: Form) -> Node:
    """A node whose type and shape are known."""
    node = Node(*form, None)
    node.op, node.inputs, node.attributes = op, tuple(inputs), attributes
    for each in inputs:
        if each is None:
            continue
        if isinstance(each.value, str):
            raise ArgumentError(each.value)
        if each.requires_grad and node.type in FLOATS:
            node.requires_grad = True
        if each.engine and each.engine is not node.engine:
            if node.engine:
                names = f"{node.engine.name} and {each.engine.name}"
                raise ArgumentError(f"the tensors are on {names}; move them with .to(device)")
            node.engine = each.engine
    return node


def _forms_of(op: Op, inputs: Sequence[Node | None], attributes: tuple[Any, ...]) -> list[Form]:
    forms = tuple([(each.type, each.shape) if each else None for each in inputs])
    return _infer(op, forms, attributes, state.autocast)


def apply(op: Op, inputs: Sequence[Node | None], *attributes: Any) -> Node:
    node = link(op, inputs, attributes, _forms_of(op, inputs, attributes)[0])
    node.autocast = state.autocast
    if op in ON_HOST and not node.requires_grad:
        arrays = [known_array(each) for each in inputs]
        if all(array is not None for array in arrays):
            return leaf(Host(np.asarray(ON_HOST[op](*arrays, *attributes)), node.type), node.engine)
    return node


def pick(results: list[CData], index: int) -> CData:
    return results[index]


def link_many(
    op: Op, inputs: Sequence[Node | None], attributes: tuple[Any, ...], forms: Iterable[Form]
) -> list[Node]:
    whole = link(op, inputs, attributes, (F32, ()))
    whole.autocast = state.autocast
    return [link(pick, [whole], (index,), form) for index, form in enumerate(forms)]


def apply_many(op: Op, inputs: Sequence[Node | None], *attributes: Any) -> list[Node]:
    """For an op that gives a list."""
    return link_many(op, inputs, attributes, _forms_of(op, inputs, attributes))


def same(x: CData) -> CData:
    return x


def variable(x: CData) -> CData:
    """Where gradients end: a use of a tensor that requires them."""
    return x


def identity(node: Node) -> Node:
    return link(same, [node], (), (node.type, node.shape))


def detach(node: Node) -> Node:
    if not node.requires_grad:
        return node
    if node.value is None and node.op is variable and node.inputs[0]:
        return node.inputs[0]
    if node.value is not None and not isinstance(node.value, str) and not state.trace:
        return leaf(node.value, node.engine)
    detached = link(lib.tn_stop_gradient, [node], (), (node.type, node.shape))
    detached.requires_grad = False
    return detached


def cast(node: Node, type: int) -> Node:
    return node if node.type == type else apply(lib.tn_cast, [node], type)


def ordered(roots: Iterable[Node], is_open: Callable[[Node], bool]) -> list[Node]:
    """The roots and all that open nodes among them need, each after its inputs. No recursion."""
    order: list[Node] = []
    seen: set[Node | None] = {None}
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if is_open(node):
                    stack.append((node, iter(node.inputs)))
                    break
                order.append(node)
        else:
            order.append(stack.pop()[0])
    return order[:-1]
