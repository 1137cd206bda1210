"""tenon.compile: running a function's Python once, and after that only its plans."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ._arrays import STORAGE, as_numpy, type_of
from ._errors import ArgumentError
from ._lazy.engine import Host, lock
from ._lazy.flush import flush_all
from ._lazy.node import Node, detach, identity, leaf
from ._lazy.state import state
from ._lazy.trace import Registers, Trace, tracing
from ._lazy.variables import OuterVariables
from ._nests import is_array, leaves_of, map_nested, with_tensors
from ._tensor.handle import Handle, wrap

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_SIGNATURES = 256
_MOST_TRACES = 8  # of one signature, as for training and evaluation
_TYPES = {dtype: type_of(dtype) for dtype in STORAGE.values()}


def _describe(value: Any, arrays: list[Any]) -> object:
    """What a trace depends on in an argument. Its tensors and arrays are added to `arrays`."""
    if value.__class__ is np.ndarray and (code := _TYPES.get(value.dtype)) is not None:
        arrays.append(Host(value, code))
        return code, value.shape, None
    if isinstance(value, Handle._public):
        if value.requires_grad:
            raise _GradientLeaves
        arrays.append(value)
        return value._type, value.shape, value._engine()
    if isinstance(value, list | tuple):
        return type(value), *[_describe(each, arrays) for each in value]
    if isinstance(value, dict):
        return dict, *[(key, _describe(each, arrays)) for key, each in value.items()]
    if is_array(value):
        array = as_numpy(value, "an argument")
        return _describe(np.asarray(array, STORAGE[type_of(array.dtype)]), arrays)
    return type(value), value


class _GradientLeaves(Exception):
    """An argument requires a gradient, which a replay could not pass on."""


class _Output:
    """Stands for a tensor that a replay makes from one of its registers."""

    def __init__(self, trace: Trace, node: Node) -> None:
        self.place, self.engine = trace.places[node], node.engine

    def node(self, registers: Registers) -> Node:
        return leaf(registers[self.place], self.engine)


class _Call:
    """A trace, with what the function returns and the tensors that it changes in place."""

    def __init__(self) -> None:
        self.trace = Trace()
        self.result: Any = None
        self.writes: list[tuple[Handle | int, _Output]] = []  # a number is an argument's

    def record(
        self, function: Callable[..., Any], given: Any, arrays: list[Any], collects: bool
    ) -> Any:
        trace = self.trace
        sources = [_argument_node(each) for each in arrays]
        variables = OuterVariables(function)
        for node in sources:
            trace.add_register(node)
        with tracing(trace):
            result, writes = _gather(trace, function, given, sources)
            if collects and trace.has_left_tensors():
                gc.collect()  # they may be only in cycles
            trace.can_repeat &= not trace.has_left_tensors()
            nodes = [each for each in leaves_of((result, writes)) if isinstance(each, Node)]
            flush_all(*nodes)
            self.result = map_nested(
                result, lambda x: _Output(trace, x) if isinstance(x, Node) else x
            )
            self.writes = [(target, _Output(trace, node)) for target, node in writes]
            registers = {trace.places[node]: node.value for node in nodes}
        trace.can_repeat &= variables.settle()
        trace.checks.append(variables.are_unchanged)
        return self.finish(registers, arrays)

    def finish(self, registers: Any, arrays: list[Any]) -> Any:
        for target, output in self.writes:
            tensor = arrays[target] if isinstance(target, int) else target
            if not isinstance(tensor, Host):  # a caller's array is never written
                tensor._overwrite(output.node(registers), False)
        if isinstance(self.result, _Output):
            return wrap(self.result.node(registers))
        return map_nested(
            self.result, lambda x: wrap(x.node(registers)) if isinstance(x, _Output) else x
        )


def _result_node(value: Any) -> Any:
    """A node of its own for a tensor, so that the run gives it a value of its own."""
    return identity(detach(value._tracked())) if isinstance(value, Handle) else value


def _gather(
    trace: Trace, function: Callable[..., Any], given: Any, sources: list[Node]
) -> tuple[Any, list[tuple[Handle | int, Node]]]:
    """Calls the function. Only nodes come back, so none of its tensors waits for a value."""
    stand_ins = [wrap(node) for node in sources]
    fresh = iter(stand_ins)
    arguments, keywords = map_nested(given, lambda x: next(fresh) if is_array(x) else x)
    result = map_nested(function(*arguments, **keywords), _result_node)
    targets: list[Handle | int] = [*range(len(sources)), *(each for each, _ in trace.captured)]
    pairs = zip(targets, [*zip(stand_ins, sources), *trace.captured])
    return result, [
        (to, _result_node(each)) for to, (each, node) in pairs if each._node is not node
    ]


def _argument_node(argument: Handle | Host) -> Node:
    if isinstance(argument, Host):
        return leaf(Host(argument.read(), argument.type))
    return leaf(argument._plain_value(), argument._engine())


def compile(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Runs the function's Python once for each set of shapes; later calls only run its plans.

    Arguments are tensors, arrays, lists, tuples and dicts of them, and anything hashable, whose
    value becomes part of the trace. Results carry no gradient. Values cannot be read inside.
    """
    calls: dict[object, list[_Call]] = {}
    unrepeatable = 0  # recordings in a row

    @wraps(function, updated=())
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        nonlocal unrepeatable
        arrays: list[Any] = []
        try:
            key: list[object] = [state.is_grad_enabled, state.autocast, len(arguments)]
            for each in (*arguments, keywords) if keywords else arguments:
                key.append(_describe(each, arrays))
            known = None if state.trace else calls.get(signature := tuple(key), ())
        except _GradientLeaves:
            known = None
        except TypeError as error:
            raise ArgumentError(f"a compiled function cannot take an {error}") from None
        if known is None:
            arguments, keywords = with_tensors((arguments, keywords))
            return function(*arguments, **keywords)
        with lock:
            if state.waiting:
                flush_all()
            for call in known:
                if call.trace.fits():
                    values = [x if x.__class__ is Host else x._plain_value() for x in arrays]
                    return call.finish(call.trace.replay(values), arrays)
            call = _Call()
            result = call.record(function, (arguments, keywords), arrays, unrepeatable < 3)
            unrepeatable = 0 if call.trace.can_repeat else unrepeatable + 1
            if call.trace.can_repeat:
                calls.pop(signature, None)
                current = [each for each in known if not each.trace.is_outdated()]
                calls[signature] = [call, *current][:_MOST_TRACES]
                if len(calls) > _MOST_SIGNATURES:
                    del calls[next(iter(calls))]
            return result

    return compiled
