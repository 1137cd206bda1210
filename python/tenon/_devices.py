"""Listing devices, and opening a list of them."""

import atexit
from typing import NamedTuple
from weakref import WeakSet

from ._c import CData, check, create, encode, ffi, lib, own, sized, text
from ._errors import ArgumentError

_KINDS = {
    lib.TN_DEVICE_SOFTWARE: "software",
    lib.TN_DEVICE_CPU: "cpu",
    lib.TN_DEVICE_INTEGRATED: "integrated",
    lib.TN_DEVICE_DISCRETE: "discrete",
}

_contexts: WeakSet[CData] = WeakSet()


class Device(NamedTuple):
    """A device of this machine. It, or its `id`, serves wherever a device is asked for."""

    id: str  # such as "vulkan:0"
    name: str
    kind: str  # "cpu", "discrete", "integrated" or "software"
    memory: int  # in bytes; 0 if unknown
    driver: str


def _describe(id: CData, info: CData) -> Device:
    kind = _KINDS.get(info.kind, "software")
    return Device(text(id), text(info.name), kind, info.memory, text(info.driver))


def devices() -> list[Device]:
    """The devices of every plugin that loads. The command `tenon devices` explains the others."""
    found = []

    def visit(user: CData, id: CData, info: CData, problem: CData) -> None:
        if info:
            found.append(_describe(id, info))

    check(lib.tn_list_devices(ffi.NULL, ffi.callback("tn_visit_fn", visit), ffi.NULL))
    return found


def open_context(device: str | Device | None = None, strict: bool = False) -> CData:
    """A tn_context for a device list. None is TENON_DEVICE, or else "auto"."""
    names = device.id if isinstance(device, Device) else "" if device is None else device
    if not isinstance(names, str):
        raise ArgumentError(f'device is a text such as "vulkan" or "cpu:threads=4", not {device!r}')
    options = sized("tn_open_options", flags=lib.TN_OPEN_STRICT if strict else 0)
    context = create(lib.tn_open_with, encode(names), options, free=lib.tn_close)
    _contexts.add(context)
    return context


@atexit.register
def _finish_work() -> None:
    """A driver that is still at work crashes when its libraries are taken down."""
    for context in list(_contexts):
        for index in range(lib.tn_context_device_count(context)):
            lib.tn_device_synchronize(lib.tn_context_device(context, index))


def context_devices(context: CData) -> list[Device]:
    """The devices of a tn_context, in fallback order."""
    count = lib.tn_context_device_count(context)
    handles = [lib.tn_context_device(context, index) for index in range(count)]
    return [_describe(lib.tn_device_id(each), lib.tn_device_get_info(each)) for each in handles]


def new_parameters(context: CData) -> CData:
    """An empty tn_parameters."""
    return own(lib.tn_parameters_new(context), lib.tn_parameters_free, context)


def precision_of(name: str) -> int:
    """The tn_precision of a name such as "full"."""
    known = {
        text(lib.tn_precision_name(value)): value for value in ffi.typeof("tn_precision").elements
    }
    if name not in known:
        raise ArgumentError(f"precision is one of {', '.join(sorted(known))}, not {name!r}")
    return int(known[name])
