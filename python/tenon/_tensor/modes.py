"""The calling thread's modes, each a context manager or a decorator, and products' precision."""

from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager
from typing import Any

from .._devices import precision_of
from .._dtypes import F32, bfloat16, float16, type_named
from .._errors import ArgumentError
from .._lazy.state import outdate_traces, shared, state
from .operands import choose

__all__ = [
    "no_grad", "inference_mode", "enable_grad", "set_grad_enabled", "is_grad_enabled", "autocast",
    "set_float32_matmul_precision",
]  # fmt: skip


@contextmanager
def _grad_mode(mode: bool, restored: bool | None = None) -> Iterator[None]:
    before = state.is_grad_enabled if restored is None else restored
    state.is_grad_enabled = mode
    try:
        yield
    finally:
        state.is_grad_enabled = before


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Results made inside require no gradient, and weights may be changed in place."""
    mode = _grad_mode(False)
    return mode(function) if function else mode


inference_mode = no_grad


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    mode = _grad_mode(True)
    return mode(function) if function else mode


def set_grad_enabled(mode: bool) -> Any:
    """Takes effect at once. As a context manager, it restores the earlier mode at its end."""
    before, state.is_grad_enabled = state.is_grad_enabled, bool(mode)
    return _grad_mode(bool(mode), before)


def is_grad_enabled() -> bool:
    return state.is_grad_enabled


class autocast(ContextDecorator):
    """Mixed precision in bfloat16, or `dtype`, on every device. A type may stand first."""

    def __init__(
        self, device_type: object = None, dtype: object = None, enabled: bool = True
    ) -> None:
        if dtype is None:
            dtype = float16 if float16 == device_type else bfloat16
        if enabled and dtype not in (bfloat16, float16):
            raise ArgumentError(f"autocast takes bfloat16 or float16, not {dtype!r}")
        self._type = type_named(dtype) if enabled else F32
        self._outer: list[int] = []

    def __enter__(self) -> None:
        self._outer.append(state.autocast)
        state.autocast = self._type

    def __exit__(self, *exception: object) -> None:
        state.autocast = self._outer.pop()


def set_float32_matmul_precision(precision: str) -> None:
    """Lets products of float32 use a GPU's matrix units: Tenon's "full", "split" and "half"."""
    names = {"highest": "full", "high": "split", "medium": "half"}
    shared.precision = precision_of(choose("the precision", precision, names))
    outdate_traces()
