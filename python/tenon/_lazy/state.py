"""What each thread is gathering, its modes, and the changes that traces must notice."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import ref

from .._dtypes import F32

if TYPE_CHECKING:
    from .._tensor.handle import Handle
    from .flush import Update
    from .trace import Trace


class State(threading.local):
    def __init__(self) -> None:
        self.is_grad_enabled = True
        self.autocast = F32
        self.trace: Trace | None = None
        self.waiting: list[ref[Handle]] = []  # the tensors that the next run gives values
        self.updates: list[Update] = []
        self.depth = 0  # of the modules that are being called
        self.load = 0  # a measure of what has been gathered
        self.marks: dict[object, object] = {}  # notes about that, forgotten at the next run


class Shared:
    """What all threads share."""

    def __init__(self) -> None:
        self.epoch = 0  # rises whenever an attribute that a trace may have watched changes
        self.generation = 0  # rises when no trace may be used again
        self.precision = 0


state = State()
shared = Shared()


def watch(owner: object, name: str) -> None:
    """The trace under way, if any, will serve only while this attribute is as it is now."""
    if state.trace:
        state.trace.watch(owner, name)


def change(owner: object, name: str, value: object) -> None:
    """Sets an attribute that traces watch. The trace under way will set it too."""
    if state.trace and not state.trace.has_made(owner):
        state.trace.changes[id(owner), name] = owner, name, value
    if getattr(owner, name) != value:
        object.__setattr__(owner, name, value)
        shared.epoch += 1


def repeat(action: Callable[[], None]) -> None:
    """Does something now, and at this point of each replay of the trace under way."""
    action()
    if state.trace:
        state.trace.actions.append(lambda registers: action())


def outdate_traces() -> None:
    shared.generation += 1
    shared.epoch += 1
