"""The way into the C library: its declarations, failures, callbacks and who frees what.

`lib` has every function and constant of the public headers. Each call releases the interpreter's
lock.
"""

import os
import threading
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeAlias

from _tenon import ffi, lib

from . import _errors

__all__ = [
    "CData",
    "FilePath",
    "callback",
    "check",
    "check_file",
    "create",
    "encode",
    "encode_path",
    "ffi",
    "interruptibly",
    "lib",
    "own",
    "sized",
    "text",
]

CData: TypeAlias = Any  # a pointer, array or struct of cffi
FilePath: TypeAlias = str | os.PathLike[str] | os.PathLike[bytes]

_ERRORS: dict[int, type[_errors.Error]] = {
    lib.TN_UNSUPPORTED: _errors.UnsupportedError,
    lib.TN_BAD_ARGUMENT: _errors.ArgumentError,
    lib.TN_OUT_OF_MEMORY: _errors.OutOfMemoryError,
    lib.TN_DEVICE_LOST: _errors.DeviceError,
    lib.TN_LAUNCH_FAILED: _errors.DeviceError,
    lib.TN_BAD_INDEX: _errors.BadIndexError,
    lib.TN_NOT_FOUND: _errors.ArgumentError,
    lib.TN_BAD_FILE: _errors.BadFileError,
    lib.TN_IO_ERROR: _errors.FileError,
}

# Holds `exception` from when a callback raises it until the call into C has failed.
_raised = threading.local()


def check(status: int) -> None:
    """Raises for a tn_status other than TN_OK."""
    if status:
        kind = _ERRORS.get(status, _errors.Error)
        raise vars(_raised).pop("exception", None) or kind(text(lib.tn_last_error()))


def check_file(status: int) -> None:
    """The same for a call in which TN_NOT_FOUND means a file."""
    if status == lib.TN_NOT_FOUND:
        raise _errors.MissingFileError(text(lib.tn_last_error()))
    check(status)


def _keep_exception(
    kind: type[BaseException], exception: BaseException, traceback: TracebackType | None
) -> None:
    _raised.exception = exception.with_traceback(traceback)
    reason = f"{kind.__name__}: {exception}".encode(errors="replace")
    lib.tn_fail(lib.TN_BAD_ARGUMENT, b"%s", ffi.new("char[]", reason))


def callback(signature: str, function: Callable[..., int]) -> CData:
    """A C function that returns a tn_status, of a type given by name. Keep it while C may call it.

    If `function` raises, it fails, and `check` on the same thread raises that exception again.
    """
    return ffi.callback(signature, function, lib.TN_BAD_ARGUMENT, _keep_exception)


# Python handles pending signals as it enters any function, and that is all this one is for.
_handle_signals = ffi.callback("tn_interrupt_fn", lambda user: False, True, _keep_exception)


def interruptibly(function: Callable[..., int], *arguments: object) -> None:
    """Makes and checks a call that runs plans. A signal's handler that raises ends it early."""
    if threading.current_thread() is not threading.main_thread():
        return check(function(*arguments))
    try:
        lib.tn_set_interrupt(_handle_signals, ffi.NULL)
        check(function(*arguments))
    finally:
        lib.tn_set_interrupt(ffi.NULL, ffi.NULL)


def _free(free: Callable[[CData], None], pointer: CData, parents: tuple[object, ...]) -> None:
    free(pointer)


def own(pointer: CData, free: Callable[[CData], None], *parents: object) -> CData:
    """Returns the pointer as a handle that is freed when it is collected, and before its parents.

    The parents are the handles that it was made from, and anything else that C keeps a pointer to.
    They must not refer to the handle, or it is never collected. Nothing is freed at exit, when
    other threads may still be in the library.
    """
    if not pointer:
        raise _errors.OutOfMemoryError("out of memory")
    handle = ffi.cast(ffi.typeof(pointer), pointer)
    # Unlike a destructor's, a finaliser's arguments are never part of a cycle that is collected.
    weakref.finalize(handle, _free, free, pointer, parents).atexit = False
    return handle


def create(
    function: Callable[..., int],
    *arguments: object,
    free: Callable[[CData], None],
    parents: tuple[object, ...] = (),
    check: Callable[[int], None] = check,
) -> CData:
    """Calls a function whose last argument receives a new object, and returns its handle."""
    result = ffi.new(ffi.typeof(function).args[-1])
    check(function(*arguments, result))
    return own(result[0], free, *parents)


def sized(struct: str, **fields: object) -> CData:
    """A pointer to a new struct that starts with `size`. It does not keep what fields point to."""
    return ffi.new(struct + " *", {"size": ffi.sizeof(struct), **fields})


def text(pointer: CData) -> str:
    """A C string's text; empty for NULL."""
    return str(ffi.string(pointer), "utf-8", "replace") if pointer else ""


def encode(name: str) -> bytes:
    """A text for C, which would take a NUL for its end."""
    if not isinstance(name, str) or "\0" in name:
        raise _errors.ArgumentError(f"expected a text without NUL, not {name!r}")
    return name.encode("utf-8", "surrogateescape")


def encode_path(path: FilePath) -> bytes:
    """The same for a file's name."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise _errors.ArgumentError(f"the path {path!r} holds a NUL")
    return encoded
