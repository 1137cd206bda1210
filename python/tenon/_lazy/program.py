"""Programs, which are graphs as hashable lists of instructions, and the plans kept for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import proxy, ref

import numpy as np

from .._arrays import address, to_shape
from .._c import CData, callback, check, create, ffi, lib, sized
from .._dtypes import F32, F64, I64
from .._errors import ArgumentError, OutOfMemoryError
from .engine import Buffer, Engine, Host, Number, Shape, Slot, serials
from .node import Node, Op, call, variable
from .state import shared

# An op, the places of its inputs among the results so far, its attributes and its autocast type.
Instruction: TypeAlias = tuple[Op, tuple[int, ...], tuple[Any, ...], int]
ABSENT, GRAPH, FIRST_PLACE = 0, 1, 2

_MOST_PROGRAMS = 512
_MOST_SESSIONS = 256
# Sessions but the latest few are closed once they hold more than a share of the device's memory.
_SPARED_SESSIONS, _IDLE_SHARE = 4, 8


def constant(graph: CData, type: int, shape: Shape, data: bytes) -> CData:
    """A single number becomes a fill, which the library folds and recognises."""
    if not shape:
        value = ffi.new("double *")
        lib.tn_convert(value, F64, data, type, 1)
        if len(data) < 8 or type == F64 or abs(value[0]) < 2**53:
            return lib.tn_fill(graph, type, to_shape(()), value[0])
    return lib.tn_constant(graph, type, to_shape(shape), data)


def gradients(loss: CData, *nodes: CData) -> list[CData]:
    results = ffi.new("tn_node[]", len(nodes))
    lib.tn_gradients(loss, nodes, len(nodes), results)
    return list(results)


def begin_stretch(first: CData, *others: CData) -> CData:
    """Comes after a stretch's inputs, and as end_stretch's first input, before its ops."""
    lib.tn_recompute_begin(lib.tn_node_graph(first))
    return first


def end_stretch(begun: CData, *results: CData) -> list[CData]:
    lib.tn_recompute_end(lib.tn_node_graph(begun))
    return list(results)


def build(graph: CData, instructions: Sequence[Instruction]) -> None:
    asked = {place for op, inputs, _, _ in instructions if op is gradients for place in inputs[1:]}
    built: list[Any] = [ffi.NULL, graph]
    for op, inputs, attributes, autocast in instructions:
        lib.tn_graph_set_autocast(graph, autocast)
        if op is lib.tn_stop_gradient and not asked:
            built.append(built[inputs[0]])
            continue
        node = call(op, [built[place] for place in inputs], attributes)
        # An op that changes nothing gives its operand, whose other uses must not count.
        if len(built) in asked:
            is_leaf = op is variable
            node = lib.tn_stop_gradient(node) if is_leaf else lib.tn_negate(lib.tn_negate(node))
        built.append(node)


def held(node: Node) -> Host | Buffer:
    """The value of a node that has one, in a form that a run takes as an input."""
    if isinstance(node.value, Slot):
        return Host(node.value.read(), node.type)
    assert isinstance(node.value, Host | Buffer)
    return node.value


class Listing:
    """The instructions for some nodes, and the values that go into them."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.instructions: list[Instruction] = []
        self.places: dict[Node | None, int] = {None: ABSENT}
        self.inputs: list[Node] = []
        self.slots: list[Slot] = []
        self.outputs: list[tuple[bytes, int, Shape]] = []
        for place, node in enumerate(nodes, FIRST_PLACE):
            self.places[node] = place
            if node.value is None:
                self.add(node.op, node.inputs, node.attributes, node.autocast)
            elif isinstance(node.value, str):
                raise ArgumentError(node.value)
            elif isinstance(node.value, Slot):
                self.slots.append(node.value)
                self.instructions.append((lib.tn_parameter, (GRAPH,), (node.value.name,), F32))
            else:
                port = b"%d" % len(self.inputs), node.type, node.shape
                self.inputs.append(node)
                self.instructions.append((lib.tn_input, (GRAPH,), port, F32))

    def add(
        self,
        op: Op,
        inputs: Sequence[Node | None],
        attributes: tuple[Any, ...],
        autocast: int = F32,
    ) -> None:
        places = tuple([self.places[each] for each in inputs])
        self.instructions.append((op, places, attributes, autocast))

    def add_output(self, node: Node) -> None:
        self.outputs.append((b"result%d" % len(self.outputs), node.type, node.shape))
        self.add(lib.tn_output, [node], self.outputs[-1][:1])


class _Outline(NamedTuple):
    """What the programs of one session have in common: all but sizes and constants."""

    ops: tuple[tuple[Op, tuple[int, ...]], ...]
    slot_names: frozenset[bytes]
    precision: int


class Session:
    """A tn_session, whose plans share their memory. An input says which program is to run."""

    def __init__(self, engine: Engine, outline: _Outline) -> None:
        self.engine, self.outline, self.slot_names = engine, outline, outline.slot_names
        self.instructions: Sequence[Instruction] | None = None  # of the latest run
        self.fed: dict[bytes, int] = {}  # the serial number of each input's value
        self.used_at = next(serials)
        self.results: list[ref[Buffer]] = []  # of the latest run
        weak_self = proxy(self)

        def fill(user: CData, session: CData, graph: CData) -> int:
            check(lib.tn_session_input_value(session, b"program", ffi.new("const void **")))
            build(graph, weak_self.instructions)
            return int(lib.TN_OK)

        filler = callback("tn_session_build_fn", fill)
        self.handle: CData = create(
            lib.tn_session_new,
            *(engine.parameters, filler, ffi.NULL),
            sized("tn_session_options", precision=outline.precision),
            free=lib.tn_session_free,
            parents=(engine.parameters, filler),
        )
        _close_idle_sessions(engine)
        engine.sessions[outline] = self

    def memory(self) -> int:
        info = sized("tn_session_info")
        check(lib.tn_session_get_info(self.handle, info))
        return int(info.memory)

    def wait(self) -> None:
        if self.handle:
            check(lib.tn_session_wait(self.handle))

    def vacate(self) -> None:
        """Before its memory is used again, the results that are still wanted move out."""
        for each in self.results:
            if result := each():
                result.leave_session()
        self.results = []

    def close(self) -> None:
        if self.handle:
            self.vacate()
            del self.engine.sessions[self.outline]
            self.handle = None


def _close_idle_sessions(engine: Engine) -> None:
    room = (lib.tn_device_get_info(engine.first_device).memory or 8 << 30) // _IDLE_SHARE
    latest_first = sorted(engine.sessions.values(), key=lambda session: -session.used_at)
    for count, session in enumerate(latest_first[_SPARED_SESSIONS:], _SPARED_SESSIONS):
        room -= session.memory()
        if room < 0 or count >= _MOST_SESSIONS:
            session.close()


class Program:
    """A listing with some of its numbers built in. `fed` lists the inputs that are left."""

    def __init__(self, engine: Engine, listing: Listing, numbers: list[bytes | None]) -> None:
        self.engine, self.numbers = engine, numbers
        self.instructions = list(listing.instructions)
        for node, data in zip(listing.inputs, numbers):
            if data is not None:
                at = listing.places[node] - FIRST_PLACE
                self.instructions[at] = constant, (GRAPH,), (node.type, (), data), F32
        self.fed = [index for index, data in enumerate(numbers) if data is None]
        self.input_names = [b"%d" % index for index in self.fed]
        self.outputs = listing.outputs
        self.serial = next(serials)
        self.outline = _Outline(
            tuple([each[:2] for each in self.instructions]),
            frozenset([slot.name for slot in listing.slots]),
            shared.precision,
        )
        self.session: Session | None = None

    def run(self, values: Sequence[Host | Buffer]) -> list[Buffer]:
        """Enqueues one run. The lock must be held."""
        self.engine.tidy()
        try:
            return self._run(values)
        except OutOfMemoryError:
            others = [each for each in self.engine.sessions.values() if each is not self.session]
            if not others:
                raise
        for session in others:
            session.close()
        self.engine.spare, self.engine.spare_bytes = {}, 0
        return self._run(values)

    def _run(self, values: Sequence[Host | Buffer]) -> list[Buffer]:
        engine, session = self.engine, self.session
        if session is None or not session.handle:
            session = engine.sessions.get(self.outline) or Session(engine, self.outline)
            self.session = session
        handle, fed = session.handle, session.fed
        session.used_at = next(serials)
        session.vacate()
        if session.instructions is not self.instructions:
            serial = address(np.array([self.serial], np.int64))
            session.instructions = None
            check(lib.tn_session_set(handle, b"program", I64, to_shape(()), serial))
            session.instructions = self.instructions
        for name, value in zip(self.input_names, values):
            if fed.pop(name, None) != value.serial:
                value.feed(handle, name)
            fed[name] = value.serial
        check(lib.tn_session_run(handle))
        engine.unchecked.add(session)
        results = [Buffer(session, *port) for port in self.outputs]
        session.results = [ref(each) for each in results]
        return results


def program_for(engine: Engine, listing: Listing) -> Program:
    """A number that differs from the one that was built in is an input from then on."""
    key = tuple(listing.instructions), shared.precision
    numbers = [
        node.value.array.tobytes() if isinstance(node.value, Number) else None
        for node in listing.inputs
    ]
    program = engine.programs.pop(key, None)
    if program:
        numbers = [now if now == before else None for now, before in zip(numbers, program.numbers)]
        if numbers != program.numbers and program.session:
            program.session.close()
    if not program or numbers != program.numbers:
        program = Program(engine, listing, numbers)
    engine.programs[key] = program
    if len(engine.programs) > _MOST_PROGRAMS:
        del engine.programs[next(iter(engine.programs))]
    return program
