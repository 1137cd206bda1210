"""What happens above ATen's ops: autograd's own record, and Python's ways to see a tensor's data.

Tenon makes the gradients. Autograd says which weights the loss reaches, and which stretches have a
`backward` of the user's, which is traced too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes as untraced
from torch.utils.checkpoint import CheckpointFunction

from .._c import ffi, lib
from .._errors import UnsupportedError
from ._nodes import Node, tn
from ._trace import Trace, tensors_in

_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
_REFUSED = {
    Tensor.backward: "backward() is part of the step, so the loss function must not call it",
    Tensor.register_hook: "a hook on a tensor's gradient cannot run on the device",
    Tensor.data.__set__: "a tensor's `data` cannot be replaced in a traced function",
}


def gradients(loss: Node, nodes: list[Node]) -> list[Node]:
    results = ffi.new("tn_node[]", len(nodes))
    lib.tn_gradients(loss.handle, [node.handle for node in nodes], len(nodes), results)
    return [Node(handle) for handle in results]


def functions_below(loss: Tensor) -> list[Any]:
    """The nodes of autograd's graph, each before those whose results it took."""
    found, waiting = set(), [loss.grad_fn]
    while waiting:
        function = waiting.pop()
        if function is not None and function not in found:
            found.add(function)
            waiting += [earlier for earlier, _ in function.next_functions]
    return sorted(found, key=lambda function: -int(function._sequence_nr()))


class Autograd(TorchFunctionMode):
    """Sees each call of PyTorch's Python interface."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._edges: dict[tuple[Any, int], Callable[[], Node]] = {}  # by function and result

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _REFUSED:
            raise UnsupportedError(_REFUSED[func])
        if func in _READERS:
            with untraced():
                return func(self._trace.read(args[0]), *args[1:], **kwargs)
        self.note((args, kwargs))
        results = func(*args, **kwargs)
        self.note(results)
        return results

    def note(self, tree: Any) -> None:
        """Keeps the value on each edge of autograd's graph."""
        for tensor in tensors_in(tree):
            edge = tensor.grad_fn, tensor.output_nr
            if edge[0] is None or edge in self._edges:
                continue
            with untraced():
                if isinstance(edge[0], BackwardCFunction):
                    self._trace.replace(tensor, tn.stop_gradient(self._trace.node(tensor)))
                self._edges[edge] = self._trace.later(tensor)

    def objective(self, loss: Node, functions: list[Any]) -> Node:
        """What has the gradients of `loss.backward()`: the loss, plus the inputs of each custom
        function times the gradients that its `backward` gives them."""
        for function in functions:
            if isinstance(function, BackwardCFunction):
                for node, gradient in self._backward(function, loss):
                    loss = loss + tn.sum(node.widen() * tn.stop_gradient(gradient))
        return loss

    def _backward(self, function: Any, loss: Node) -> list[tuple[Node, Node]]:
        if function._forward_cls is CheckpointFunction:
            raise UnsupportedError("gradient checkpointing needs use_reentrant=False")
        trace, given = self._trace, []
        for index, result in enumerate(function._input_metadata):
            if read := self._edges.get((function, index)):
                given.append(trace.tensor(gradients(loss, [read()])[0]))
            else:
                given.append(trace.tensor(tn.fill(trace.graph, result.dtype, (*result.shape,), 0)))
        with trace, torch.no_grad():
            returned = function.apply(*given)
        returned = returned if isinstance(returned, tuple) else (returned,)
        wanted = [it for it, needed in zip(returned, function.needs_input_grad) if needed]
        edges = [edge for edge in function.next_functions if edge[0] is not None]
        return [
            (self._input(function, edge), trace.node(gradient))
            for edge, gradient in zip(edges, wanted)
            if gradient is not None
        ]

    def _input(self, function: Any, edge: tuple[Any, int]) -> Node:
        if hasattr(edge[0], "variable"):
            return self._trace.node(edge[0].variable)
        if edge not in self._edges:
            raise UnsupportedError(f"an input of {function.name()} was never used as a tensor")
        return self._edges[edge]()
