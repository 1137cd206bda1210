"""Flushing: one run that gives a value to every tensor that waits for one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from .._arrays import Array
from .._c import CData, lib
from .._errors import ArgumentError
from .engine import Engine, Slot, Value, engine_for, lock
from .node import Node, Op, leaf, ordered
from .program import Listing, held, program_for
from .state import state

if TYPE_CHECKING:
    from .._tensor.handle import Handle


class Update(NamedTuple):
    """An op that assigns slots itself, as an optimiser's step does."""

    op: Op
    inputs: list[Node]
    attributes: tuple[Any, ...]
    weights: list[Slot]
    own_slots: list[Slot]  # which no tensor reads


def _assign(value: CData, name: bytes) -> None:
    lib.tn_assign(lib.tn_parameter(lib.tn_node_graph(value), name), value)


def _waiting_tensors() -> list[Handle]:
    found = {id(tensor): tensor for each in state.waiting if (tensor := each()) is not None}
    return [tensor for tensor in found.values() if tensor._waits()]


def _take_work(engine: Engine) -> tuple[list[Handle], list[Update]]:
    tensors = _waiting_tensors()
    state.waiting = [ref(each) for each in tensors if each._engine() not in (engine, None)]
    updates = [each for each in state.updates if each.weights[0].engine is engine]
    state.updates = [each for each in state.updates if each.weights[0].engine is not engine]
    state.load, state.marks = 0, {}
    for update in updates:
        for slot in update.weights:
            slot.is_updating = False
    return [each for each in tensors if each._engine() in (engine, None)], updates


def _keep_for_gradients(order: list[Node], results: dict[Node, None]) -> set[Node]:
    """Finds the nodes that a later gradient may build again. What they read joins the results."""
    for node in order:
        for each in node.inputs if node.requires_grad else ():
            if each and each.barrier:
                node.barrier = each.barrier
    kept = {node for node in results if node.requires_grad and not node.barrier}
    for node in reversed(order if kept else ()):
        for each in node.inputs if node in kept and node.value is None else ():
            if each and each.requires_grad:
                kept.add(each)
            elif each and each.value is None:
                results[each] = None
    return kept


def _renew_leaves(order: list[Node], kept: set[Node], written: list[Slot]) -> list[Node]:
    """Gives the nodes that end with this run leaves of their own for the slots that it writes.

    Whatever then still holds an old leaf will read it later, and needs a copy.
    """
    old = [node for slot in written if (node := slot.engine.leaves.get(slot))]
    new: dict[Node | None, Node] = {
        node: leaf(node.value, node.engine) for node in old if isinstance(node.value, Slot)
    }
    for node in order:
        if node.value is None and node not in kept and not new.keys().isdisjoint(node.inputs):
            node.inputs = tuple([new.get(each, each) for each in node.inputs])
    order[:] = [node for node in order if node not in new]
    return list(new.values())


def _list(
    order: list[Node], results: dict[Node, None], stored: list[Handle], updates: list[Update]
) -> Listing:
    listing = Listing(order)
    for node in results:
        listing.add_output(node)
    for tensor in stored:
        assert tensor._slot
        listing.add(_assign, [tensor._node], (tensor._slot.name,))
        listing.slots.append(tensor._slot)
    for update in updates:
        listing.add(update.op, update.inputs, update.attributes)
        listing.slots += update.weights + update.own_slots
    return listing


def _run(
    engine: Engine, wanted: Sequence[Node], tensors: list[Handle], updates: list[Update]
) -> None:
    stored = [tensor for tensor in tensors if tensor._slot]
    nodes = [*wanted, *(each._node for each in tensors if each._node and not each._slot)]
    results = dict.fromkeys(node for node in nodes if node.value is None)
    sinks = [each._node for each in stored if each._node]
    sinks += [node for update in updates for node in update.inputs]
    if not results and not sinks:
        return
    order = ordered([*results, *sinks], lambda node: node.value is None)
    kept = _keep_for_gradients(order, results)
    listing = _list(order, results, stored, updates)
    program = program_for(engine, listing)
    inputs, slots = [listing.inputs[index] for index in program.fed], listing.slots
    written = [each._slot for each in stored if each._slot]
    written += [slot for update in updates for slot in update.weights]
    del listing, sinks, nodes
    ending = _renew_leaves(order, kept, written)
    copies = [(slot, node) for slot in written if (node := slot.keep_for_readers())]
    if state.trace:
        state.trace.add_run(program, inputs, list(results), copies, slots, written)
    try:
        values = program.run([held(node) for node in inputs])
    except BaseException:
        engine.leaves.update({node.value: node for node in ending if isinstance(node.value, Slot)})
        raise
    for node, value in zip(results, values):
        node.value = value
        if node not in kept:
            node.inputs = ()
    for node in order:
        node.has_run = True
    for node in ending:
        node.value = "it was computed from a weight that has been overwritten since"


def flush(engine: Engine, *wanted: Node) -> None:
    """After a failure, no write has been made or is still due, and other tensors wait as before."""
    with lock:
        tensors, updates = _take_work(engine)
        try:
            _run(engine, wanted, tensors, updates)
        except BaseException:
            for tensor in tensors:
                tensor._abandon_write()
            raise
        for tensor in tensors:
            if tensor._slot:
                tensor._node = None


def flush_all(*wanted: Node) -> None:
    engines: list[Engine | None] = [each.weights[0].engine for each in state.updates]
    engines += [node.engine for node in wanted if node.value is None]
    engines += [tensor._engine() for tensor in _waiting_tensors()]
    chosen = [engine for engine in dict.fromkeys(engines) if engine]
    for engine in chosen or ([engine_for()] if engines else []):
        flush(engine, *(node for node in wanted if node.engine in (engine, None)))
    state.waiting, state.load, state.marks = [], 0, {}


def abandon_writes() -> None:
    for engine in {each._engine() for each in _waiting_tensors() if each._slot} | {
        update.weights[0].engine for update in state.updates
    }:
        assert engine
        for tensor in _take_work(engine)[0]:
            tensor._abandon_write()


def evaluate(node: Node) -> Value:
    if node.value is None:
        flush(node.engine or engine_for(), node)
    if isinstance(node.value, str):
        raise ArgumentError(node.value)
    assert node.value is not None
    return node.value


def read(node: Node) -> Array:
    """A copy of the elements, in STORAGE[type]."""
    if state.trace:
        raise ArgumentError(state.trace.why_no_values)
    return evaluate(node).read()
