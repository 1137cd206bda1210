"""The variables that a compiled function takes from its closure and its module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CellType, CodeType
from typing import Any

import numpy as np

_PLAIN = (bool, int, float, str, np.generic)


def is_same(a: object, b: object) -> bool:
    """One object, or equal numbers or texts."""
    return a is b or (isinstance(a, _PLAIN) and type(a) is type(b) and bool(a == b))


@cache
def _global_names(code: CodeType) -> set[str]:
    import dis

    names = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return names.union(*(_global_names(x) for x in code.co_consts if isinstance(x, CodeType)))


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # it has not been assigned yet
        return None


def _readers(function: Any) -> Iterator[Callable[[], object]]:
    while function is not None:
        for cell in getattr(function, "__closure__", None) or ():
            yield partial(_contents, cell)
        for name in _global_names(function.__code__) if hasattr(function, "__code__") else ():
            if name in function.__globals__:
                yield partial(function.__globals__.get, name)
        function = getattr(function, "__wrapped__", None)


class OuterVariables:
    """Their values before a call."""

    def __init__(self, function: object) -> None:
        self.values = [(read, read()) for read in _readers(function)]

    def settle(self) -> bool:
        """After the call: whether replays may omit its assignments, as to a count of calls."""
        assigned = [read() for read, value in self.values if read() is not value]
        self.values = [(read, value) for read, value in self.values if read() is value]
        return all(isinstance(each, _PLAIN) for each in assigned)

    def are_unchanged(self) -> bool:
        for read, value in self.values:
            if read() is not value and not is_same(read(), value):
                return False
        return True
