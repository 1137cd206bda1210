"""Traces: the runs that one call of a function has made, to repeat without its Python.

Values pass between the runs in a list of registers. Whatever else the call has depended on is
watched or checked, and whatever else it has changed is changed again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary, ref

from .engine import Host, Number, Slot, serials
from .flush import abandon_writes
from .node import Node, leaf
from .program import Program, held
from .state import change, shared, state

if TYPE_CHECKING:
    from .._tensor.handle import Handle

Registers: TypeAlias = list[Any]
_Attributes: TypeAlias = dict[tuple[int, str], tuple[object, str, object]]


class Trace:
    why_no_values = (
        "a tensor's value cannot be read inside a compiled function: its Python runs only once, "
        "so later calls would not see their own values. Return the tensor and read it outside, "
        "choose with tenon.where, or take the decorator away"
    )

    def __init__(self) -> None:
        self.serial = next(serials)
        self.registers: Registers = []  # constants; None where a replay brings the value
        self.actions: list[Callable[[Registers], None]] = []
        self.watched: _Attributes = {}
        self.changes: _Attributes = {}
        self.checks: list[Callable[[], bool]] = []  # for what changes without raising the epoch
        self.reset_gradients: dict[int, Handle] = {}
        self.slots: list[Slot] = []  # kept alive for the programs
        self.can_repeat = True
        self.settled_at = -1  # the epoch in which a replay would find and change nothing new
        # Only while it is recorded:
        self.places: WeakKeyDictionary[Node, int] = WeakKeyDictionary()
        self.made: list[ref[Handle]] = []
        self.met: dict[int, Handle] = {}
        self.captured: list[tuple[Handle, Node]] = []
        self.watch(shared, "generation")

    def has_made(self, owner: object) -> bool:
        return getattr(owner, "_born", None) == self.serial

    def watch(self, owner: object, name: str) -> None:
        key = id(owner), name
        if key not in self.changes and not self.has_made(owner):
            self.watched.setdefault(key, (owner, name, getattr(owner, name)))

    def add_register(self, node: Node) -> int:
        """For a node whose value differs between replays, and so must not be built in."""
        if isinstance(node.value, Number):
            node.value = Host(node.value.array, node.type)
        self.places[node] = len(self.registers)
        self.registers.append(None)
        return self.places[node]

    def register_of(self, node: Node) -> int:
        if node in self.places:
            return self.places[node]
        self.registers.append(held(node))
        return len(self.registers) - 1

    def add_source(self, node: Node, make: Callable[[], object]) -> None:
        """At this point of each replay, `make` gives the node's value."""
        place = self.add_register(node)
        self.actions.append(lambda registers: registers.__setitem__(place, make()))

    def meet(self, tensor: Handle) -> None:
        """A tensor from outside is read anew by each replay."""
        if id(tensor) in self.met:
            return
        self.met[id(tensor)] = tensor
        self.watch(tensor, "_requires_grad")
        if tensor._requires_grad:
            tensor._become_resident()
        if tensor._is_resident or tensor._node is None:
            return
        if tensor._node.requires_grad and not tensor._node.barrier:
            self.can_repeat = False  # its gradient goes on into a graph that is not traced
            return
        form = tensor._type, tensor.shape
        tensor._node = leaf(tensor._plain_value(), tensor._node.engine)
        self.captured.append((tensor, tensor._node))
        self.add_source(tensor._node, tensor._plain_value)
        self.checks.append(lambda: (tensor._type, tensor.shape) == form)

    def add_run(
        self,
        program: Program,
        inputs: list[Node],
        results: list[Node],
        copies: list[tuple[Slot, Node]],
        slots: list[Slot],
        written: list[Slot],
    ) -> None:
        self.slots += slots
        for slot, node in copies:
            self.add_source(node, lambda slot=slot: Host(slot.read(), slot.type))  # type: ignore[misc]
        sources = [self.register_of(node) for node in inputs]
        first = len(self.registers)
        for node in results:
            self.add_register(node)
        end, leaves, overwritten = len(self.registers), program.engine.leaves, set(written)

        def run(registers: Registers) -> None:
            if leaves:
                for slot in overwritten.intersection(leaves):
                    slot.keep_for_readers()
            registers[first:end] = program.run([registers[place] for place in sources])

        self.actions.append(run)

    def has_left_tensors(self) -> bool:
        """After the call: whether it has put a new tensor somewhere, which no replay would do."""
        return any(each() is not None for each in self.made)

    def end(self) -> None:
        self.places, self.made, self.met, self.captured = WeakKeyDictionary(), [], {}, []

    def _finds_all_as_it_was(self) -> bool:
        return all(getattr(owner, name) == value for owner, name, value in self.watched.values())

    def is_outdated(self) -> bool:
        return self.watched[id(shared), "generation"][2] != shared.generation

    def fits(self) -> bool:
        for check in self.checks:
            if not check():
                return False
        return self.settled_at == shared.epoch or self._finds_all_as_it_was()

    def replay(self, arguments: Registers) -> Registers:
        """The arguments are the first registers. The lock must be held."""
        if self.settled_at != shared.epoch:
            for tensor in self.reset_gradients.values():
                tensor._part_with_gradient()
            for attribute in self.changes.values():
                change(*attribute)
            self.settled_at = shared.epoch if self._finds_all_as_it_was() else -1
        registers = self.registers.copy()
        registers[: len(arguments)] = arguments
        for action in self.actions:
            action(registers)
        return registers


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    """No write that waits at the end is ever made, so a call that raises changes no weight."""
    state.trace, state.marks = trace, {}
    try:
        yield
    finally:
        abandon_writes()
        state.trace, state.marks = None, {}
        trace.end()
