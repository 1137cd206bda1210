"""tenon.export: a model's forward pass, gathered for several batch sizes, as an ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._arrays import STORAGE, address, to_shape
from ._c import CData, FilePath, callback, check, check_file, encode, encode_path, ffi, lib, own
from ._devices import new_parameters
from ._dtypes import F32
from ._errors import ArgumentError, UnsupportedError
from ._lazy.engine import Host, Slot, lock
from ._lazy.flush import flush_all
from ._lazy.node import Node, identity, leaf, ordered, scratch_context
from ._lazy.program import FIRST_PLACE, GRAPH, Listing, build, constant, held
from ._lazy.trace import Trace, tracing
from ._nests import leaves_of, map_nested, with_tensors
from ._tensor.handle import Handle, wrap
from ._tensor.modes import no_grad


class _Export(Trace):
    why_no_values = "a value cannot be read during export: the file would hold only this one"

    def meet(self, tensor: Handle) -> None:
        """What a tensor from outside holds now goes into the file."""

    def add_run(self, *run: Any) -> None:
        raise UnsupportedError("a model that trains while it runs cannot be exported")


def _gather(
    model: Callable[..., Any], args: tuple[Any, ...], batch: int | None
) -> tuple[list[Node], list[Node]]:
    """The nodes of the inputs and of the outputs."""
    inputs: list[Node] = []
    trace = _Export()

    def stand_in(value: Any) -> Any:
        if not isinstance(value, Handle):
            return value
        shape = (batch, *value.shape[1:]) if value.shape and batch else value.shape
        zeros = np.broadcast_to(np.zeros((), STORAGE[value._type]), shape)
        inputs.append(leaf(Host(zeros, value._type)))
        trace.add_register(inputs[-1])
        return wrap(inputs[-1])

    with tracing(trace), no_grad():
        results = leaves_of(model(*map_nested(args, stand_in)))
        return inputs, [identity(each._operand()) for each in results if isinstance(each, Handle)]


def _names(given: Sequence[str] | None, defaults: list[str], stem: str, count: int) -> list[bytes]:
    if given is not None and len(given) != count:
        raise ArgumentError(f"the model has {count} {stem}s, but {len(given)} names were given")
    numbered = [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
    return [encode(name) for name in given or (defaults if len(defaults) == count else numbered)]


def _argument_names(model: Any, args: tuple[Any, ...]) -> list[str]:
    import inspect

    parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [name for name, value in zip(named, args) if isinstance(value, Handle)]


def _add_weight(weights: CData, name: bytes, slot: Slot) -> None:
    if lib.tn_parameters_find(weights, name, ffi.NULL) != lib.TN_OK:
        form = lib.TN_ROLE_WEIGHT, slot.type, to_shape(slot.shape)
        check(lib.tn_parameters_add(weights, name, *form, address(slot.read())))


def _fill(graph: CData, model: Any, inputs: dict[Node, bytes], outputs: dict[Node, bytes]) -> None:
    """Builds the nodes with the model's names for its weights, and all else as constants."""
    tensors = (
        [*model.named_parameters(), *model.named_buffers()] if hasattr(model, "modules") else []
    )
    names = {tensor._slot: encode(name) for name, tensor in tensors}
    order = ordered([*inputs, *outputs], lambda node: node.value is None)
    listing = Listing(order)
    for node in (each for each in order if each.value is not None):
        if node in inputs:
            source: Any = lib.tn_input, (inputs[node], node.type, node.shape)
        elif isinstance(node.value, Slot):
            name = names.get(node.value, node.value.name)
            _add_weight(lib.tn_graph_parameters(graph), name, node.value)
            source = lib.tn_parameter, (name,)
        else:
            source = constant, (node.type, node.shape, held(node).read().tobytes())
        listing.instructions[listing.places[node] - FIRST_PLACE] = (
            source[0],
            (GRAPH,),
            source[1],
            F32,
        )
    for node, name in outputs.items():
        listing.add(lib.tn_output, [node], (name,))
    build(graph, listing.instructions)


def export(
    model: Callable[..., Any],
    args: Any,
    path: FilePath,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_batch: bool = True,
) -> None:
    """Writes model(*args), in evaluation mode and with its present weights, as an ONNX model.

    The first axis of each input stays open, unless `dynamic_batch` is false. Inputs are named as
    the arguments of `forward`, and outputs "output", or "output_0", "output_1" and so on.
    """
    args = with_tensors(args if isinstance(args, tuple) else (args,))

    def fill(user: CData, graph: CData, batch: int | None) -> int:
        inputs, outputs = _gather(model, args, batch)
        named_inputs = _names(input_names, _argument_names(model, args), "input", len(inputs))
        named_outputs = _names(output_names, [], "output", len(outputs))
        _fill(graph, model, dict(zip(inputs, named_inputs)), dict(zip(outputs, named_outputs)))
        return int(lib.TN_OK)

    modules = model.modules() if hasattr(model, "modules") else ()
    modes = [(module, module.training) for module in modules]
    weights = new_parameters(scratch_context())
    with lock:
        flush_all()
        try:
            for module, _ in modes:
                module.training = False
            if dynamic_batch:
                filler = callback("tn_onnx_batch_fn", fill)
                check_file(
                    lib.tn_onnx_export_batched(weights, filler, ffi.NULL, encode_path(path), 0)
                )
            else:
                graph = own(lib.tn_graph_new(weights), lib.tn_graph_free, weights)
                fill(ffi.NULL, graph, None)
                check_file(lib.tn_onnx_export(graph, encode_path(path), 0))
        finally:
            for module, mode in modes:
                module.training = mode
