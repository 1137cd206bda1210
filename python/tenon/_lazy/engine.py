"""An open device list with its parameter set, and the places where values lie."""

from __future__ import annotations

import itertools
import os
import threading
from math import prod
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
_SMALL_BYTES = 4096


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

    def take_tensor(self, type: int, shape: Shape) -> CData:
        if spare := self.spare.get((type, shape)):
            self.spare_bytes -= prod(shape) * STORAGE[type].itemsize
            return spare.pop()
        form = self.first_device, type, to_shape(shape)
        return create(lib.tn_tensor_new, *form, free=lib.tn_tensor_free, parents=(self.context,))

    def keep_tensor(self, type: int, shape: Shape, tensor: CData) -> None:
        self.spare.setdefault((type, shape), []).append(tensor)
        self.spare_bytes += prod(shape) * STORAGE[type].itemsize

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
            # A plan may outlive its session's closing, in a traceback. Its slots wait for it.
            self.lost += [x for x in names if lib.tn_parameters_discard(self.parameters, x)]
        if self.spare_bytes > _MOST_SPARE_BYTES or len(self.spare) > _MOST_SPARE_FORMS:
            self.spare, self.spare_bytes = {}, 0


_engines: dict[str, Engine] = {}


def default_device() -> str:
    return os.environ.get("TENON_DEVICE") or "auto"


def engine_for(device: DeviceLike = None) -> Engine:
    """Lists that open the same devices, such as "vulkan" and "vulkan:0", share an engine."""
    name = device.id if isinstance(device, Device) else str(device or default_device())
    with lock:
        if name not in _engines:
            context = open_context(name)
            first = text(lib.tn_device_id(lib.tn_context_device(context, 0)))
            own = name if "=" in name or "," in name else first
            _engines[name] = _engines.setdefault(own, Engine(own, context))
        return _engines[name]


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
    """A result of a run. It stays in its session, and is copied only if it outlives its place."""

    __slots__ = ("session", "name", "type", "shape", "serial", "tensor", "array", "__weakref__")

    def __init__(self, session: Session, name: bytes, type: int, shape: Shape) -> None:
        self.session, self.name, self.type, self.shape = session, name, type, shape
        self.serial = next(serials)
        self.tensor: CData = None  # its copy on the first device
        self.array: Array | None = None  # or a small one's, once it has been read

    def leave_session(self) -> None:
        """It does not wait for the device."""
        if self.tensor is None and self.array is None:
            tensor = self.session.engine.take_tensor(self.type, self.shape)
            check(lib.tn_session_get_tensor(self.session.handle, self.name, tensor))
            self.tensor = tensor

    def __del__(self) -> None:
        if self.tensor is not None:
            self.session.engine.keep_tensor(self.type, self.shape, self.tensor)

    def read(self) -> Array:
        with lock:
            if self.array is not None:
                return self.array.copy()
            array, session = np.empty(self.shape, STORAGE[self.type]), self.session
            if self.tensor is None:
                session.engine.unchecked.discard(session)
                check(lib.tn_session_get(session.handle, self.name, address(array), array.nbytes))
            else:
                check(lib.tn_tensor_read(self.tensor, 0, address(array), array.nbytes))
            if array.nbytes <= _SMALL_BYTES:
                self.array = array.copy()
            session.engine.report_errors()
        return array

    def feed(self, session: CData, name: bytes) -> None:
        if self.array is not None:
            Host(self.array, self.type).feed(session, name)
        else:
            self.leave_session()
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
