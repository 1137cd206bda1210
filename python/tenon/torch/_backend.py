"""The backend of torch.compile, for inference."""

import threading
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._c import CData
from .._devices import open_context
from .._errors import ArgumentError, UnsupportedError
from ._autograd import Autograd
from ._batch import take_apart
from ._program import Program, add_output
from ._trace import Trace, tensors_in

_DEFAULTS: dict[str, Any] = {"device": None, "precision": "full", "strict": False}

# A model may come as many graphs, and opening a device is slow.
_contexts: WeakValueDictionary[Any, CData] = WeakValueDictionary()


class _NoGradient(torch.autograd.Function):
    """Without this, a `backward` through the results would leave weights out in silence."""

    @staticmethod
    def forward(context: Any, compute: Callable[[], list[Tensor]], *inputs: Tensor) -> Any:
        return tuple(compute())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        raise UnsupportedError('the backend "tenon" is for inference; train with compile_step')


class _Compiled:
    """One of Dynamo's graphs. Its arguments include the model's weights and buffers."""

    def __init__(self, module: torch.fx.GraphModule, examples: list[Any], program: Program) -> None:
        self._module, self._program, self._lock = module, program, threading.Lock()
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        self._is_weight = [
            isinstance(example, torch.nn.Parameter)
            or (isinstance(example, Tensor) and "_buffers_" in name)
            for name, example in zip(names, examples)
        ]

    def __call__(self, *args: Any) -> Any:
        batch: list[Tensor] = []
        key = [
            id(each) if is_weight else take_apart(each, batch)
            for each, is_weight in zip(args, self._is_weight)
        ]
        program = self._program
        with self._lock:
            _, results, written, buffers = program.run(
                tuple(key), batch, lambda *context: self._trace(args, *context)
            )

            def read() -> list[Tensor]:
                return [self._read(b"%d" % at, like) for at, like in enumerate(tensors_in(results))]

            needing = torch.is_grad_enabled() and [t for t in tensors_in(args) if t.requires_grad]
            outputs = iter(_NoGradient.apply(read, *needing) if needing else read())
            for index in written:
                batch[index].detach().copy_(self._read(b"batch.%d" % index, batch[index]))
            if buffers:
                program.mirror.write_back(buffers)
        return tree_map_only(Tensor, lambda _: next(outputs), results)

    def _read(self, name: bytes, like: Tensor) -> Tensor:
        """With the strides that the rest of the program was traced for, where it can."""
        data = self._program.output(name, torch.empty(like.shape, dtype=like.dtype, device="cpu"))
        return data if like.is_contiguous() else torch.empty_like(like, device="cpu").copy_(data)

    def _trace(
        self, args: tuple[Any, ...], trace: Trace, autograd: Autograd, batch: list[Tensor]
    ) -> Any:
        """The weights, whose ids are in the key; the results' forms; what is written."""
        traced, before = iter(batch), [trace.value(each) for each in batch]
        given = [
            next(traced) if isinstance(each, Tensor) and not is_weight else each
            for each, is_weight in zip(args, self._is_weight)
        ]
        with trace, autograd:
            results = self._module(*given)
        for index, result in enumerate(tensors_in(results)):
            add_output(trace.node(result), b"%d" % index)
        written = [at for at, each in enumerate(batch) if trace.value(each) is not before[at]]
        for index in written:
            add_output(trace.node(batch[index]), b"batch.%d" % index)
        weights = [each for each, is_weight in zip(args, self._is_weight) if is_weight]
        forms = tree_map_only(Tensor, _form, results)
        return weights, forms, written, [trace.mirror.name(each) for each in trace.changed()]


def _form(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def backend(
    module: torch.fx.GraphModule, examples: list[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tenon")` calls. The options are "device", "precision"
    and "strict"."""
    chosen = {**_DEFAULTS, **(options or {})}
    if unknown := sorted(chosen.keys() - _DEFAULTS.keys()):
        raise ArgumentError(f"the options are {', '.join(_DEFAULTS)}, not {', '.join(unknown)}")
    devices = chosen["device"], chosen["strict"]
    context = _contexts.get(devices) or _contexts.setdefault(devices, open_context(*devices))
    return _Compiled(module, examples, Program(context, chosen["precision"]))
