"""An open device list with its parameter set, and the places where values lie."""

from __future__ import annotations

import itertools
import os
import threading
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from .._arrays import STORAGE, Array, address, to_shape
from .._c import CData, check, create, ffi, lib, text
from .._devices import Device, new_parameters, open_context

if TYPE_CHECKING:
    from .node import Node
    from .program import Program, Session

Shape: TypeAlias = tuple[int, ...]
DeviceLike: TypeAlias = str | Device | None

# Held for all work on engines, and while a function is traced.
lock = threading.RLock()
serials = itertools.count()

# Freeing a tn_tensor waits for its device, so this much is kept for later results.
_MOST_SPARE_BYTES = 256 << 20
_MOST_SPARE_FORMS = 256


class Engine:
    """A device list. It stays open, and holds the weights of all models that are on it."""

    def __init__(self, name: str, context: CData) -> None:
        self.name, self.context = name, context
        self.first_device = lib.tn_context_device(context, 0)
        self.parameters = new_parameters(context)
        self.programs: dict[object, Program] = {}
        self.sessions: dict[object, Session] = {}
        self.unchecked: set[Session] = set()  # they have run since the latest read
        self.leaves: WeakValueDictionary[Slot, Node] = WeakValueDictionary()
        self.spare: dict[tuple[int, Shape], list[CData]] = {}
        self.spare_bytes = 0
        # The collector runs at any moment, so it only notes the slots that it has found.
        self.lost: list[bytes] = []

    def report_errors(self) -> None:
        """Raises what runs have left for the next read, such as a bad index."""
        while self.unchecked:
            self.unchecked.pop().wait()

    def tidy(self) -> None:
        """Frees the slots that nothing refers to, the plans that use them, and too much spare."""
        if self.lost:
            names = {self.lost.pop() for _ in range(len(self.lost))}
            for session in list(self.sessions.values()):
                if not names.isdisjoint(session.slot_names):
                    session.close()
            for name in names:
                check(lib.tn_parameters_discard(self.parameters, name))
        if self.spare_bytes > _MOST_SPARE_BYTES or len(self.spare) > _MOST_SPARE_FORMS:
            self.spare, self.spare_bytes = {}, 0


_engines: dict[object, Engine] = {}


def default_device() -> str:
    return os.environ.get("TENON_DEVICE") or "auto"


def engine_for(device: DeviceLike = None) -> Engine:
    """Lists that open the same devices, such as "vulkan" and "vulkan:0", share an engine."""
    name = device.id if isinstance(device, Device) else str(device or default_device())
    with lock:
        if name not in _engines:
            context = open_context(name)
            ids = tuple(
                text(lib.tn_device_id(lib.tn_context_device(context, index)))
                for index in range(lib.tn_context_device_count(context))
            )
            is_plain = "=" not in name and "," not in name
            key = ids if is_plain else name
            _engines[name] = _engines.setdefault(key, Engine(ids[0] if is_plain else name, context))
        return _engines[name]


def open_engines() -> list[Engine]:
    return list(dict.fromkeys(_engines.values()))


class Host:
    """An array of STORAGE[type] that nobody changes."""

    __slots__ = ("array", "type", "shape", "serial")

    def __init__(self, array: Array, type: int) -> None:
        self.array, self.type, self.shape, self.serial = array, type, array.shape, next(serials)

    def read(self) -> Array:
        return self.array.copy()

    def feed(self, session: CData, name: bytes) -> None:
        data = address(np.ascontiguousarray(self.array))
        check(lib.tn_session_set(session, name, self.type, to_shape(self.shape), data))


class Number(Host):
    """A Python number: a constant of its plan, until it is seen to change."""

    __slots__ = ()


class Buffer:
    """A result of a run, on the first device of its engine."""

    __slots__ = ("engine", "type", "shape", "bytes", "serial", "tensor")

    def __init__(self, engine: Engine, type: int, shape: Shape, bytes: int) -> None:
        self.engine, self.type, self.shape, self.bytes = engine, type, shape, bytes
        self.serial, self.tensor = next(serials), None
        spare = engine.spare.get((type, shape))
        if spare:
            self.tensor = spare.pop()
            engine.spare_bytes -= bytes
        else:
            place = engine.first_device, type, to_shape(shape)
            self.tensor = create(
                lib.tn_tensor_new, *place, free=lib.tn_tensor_free, parents=(engine.context,)
            )

    def __del__(self) -> None:
        if self.tensor:
            self.engine.spare.setdefault((self.type, self.shape), []).append(self.tensor)
            self.engine.spare_bytes += self.bytes

    def read(self) -> Array:
        array = np.empty(self.shape, STORAGE[self.type])
        with lock:
            check(lib.tn_tensor_read(self.tensor, 0, address(array), self.bytes))
            self.engine.report_errors()
        return array

    def feed(self, session: CData, name: bytes) -> None:
        check(lib.tn_session_set_tensor(session, name, self.tensor))


class Slot:
    """A tensor of an engine's parameter set, which plans read and update in place."""

    def __init__(self, engine: Engine, type: int, shape: Shape, name: bytes = b"") -> None:
        self.engine, self.type, self.shape, self.name = engine, type, shape, b""
        self.is_updating = False  # an optimiser's step waits for the next run
        name = name or b"tensor%d" % next(serials)
        form = lib.TN_ROLE_WEIGHT, type, to_shape(shape)
        check(lib.tn_parameters_add(engine.parameters, name, *form, ffi.NULL))
        self.name = name

    def __del__(self) -> None:
        if self.name:
            self.engine.lost.append(self.name)

    def read(self) -> Array:
        array = np.empty(self.shape, STORAGE[self.type])
        with lock:
            parameters = self.engine.parameters
            check(lib.tn_parameters_read(parameters, self.name, address(array), array.nbytes))
            self.engine.report_errors()
        return array

    def write(self, array: Array) -> None:
        data = address(np.ascontiguousarray(array))
        with lock:
            self.engine.tidy()
            self.keep_for_readers()
            check(lib.tn_parameters_write(self.engine.parameters, self.name, data, array.nbytes))

    def keep_for_readers(self) -> Node | None:
        """Before a write: the node that stands for the present contents, if any, gets a copy."""
        leaf = self.engine.leaves.get(self)
        if leaf is not None:
            leaf.value = Host(self.read(), self.type)
            del self.engine.leaves[self]
        return leaf


Value: TypeAlias = Host | Buffer | Slot


class device(str):
    """A device list as text. "vulkan:0" also equals "vulkan", its `type`."""

    is_chosen = True  # false for a tensor that goes wherever the tensors beside it are

    @property
    def type(self) -> str:
        return self.replace(",", ":").partition(":")[0]

    def __eq__(self, other: Any) -> bool:
        return str(other) in (str(self), self.type)

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.type)


def device_of(engine: Engine | None) -> device:
    named = device(engine.name if engine else default_device())
    named.is_chosen = engine is not None
    return named


def placement(device: DeviceLike) -> Engine | None:
    """The engine that a `device` argument asks for, if it asks for one."""
    return engine_for(device) if device and getattr(device, "is_chosen", True) else None
