"""What each tensor of a trace stands for.

A tensor is of one of three kinds. One that is made from numbers alone is a constant, which PyTorch
really computes. One that existed before is mirrored in the parameter set. All others follow from
those and the batch, and are fake: PyTorch works out their types, shapes and strides.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from .._c import CData
from .._errors import UnsupportedError
from ._mirror import Mirror
from ._nodes import DTYPES, Node, constant, tn
from ._recipes import Guard, Known, Place, Recipe, of_tensor, op_result, overwritten
from ._storage import Contents, Layout


class Value(NamedTuple):
    """A storage's present state."""

    contents: Contents | str  # or what Tenon lacks to compute them
    recipe: Recipe | None = None
    has_gradient: bool = False


def _size(tensor: Tensor) -> int:
    """The elements of its storage."""
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())


def _as(tensor: Tensor, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    return tensor.to(dtype).expand(shape)


class Tensors:
    """Its methods are for use while no dispatch mode is on."""

    def __init__(self, graph: CData, mirror: Mirror, known: Known) -> None:
        super().__init__()
        self.graph, self.mirror, self.known = graph, mirror, known
        self.missing: dict[str, None] = {}  # in the order met
        self.guards: list[Guard] = []
        self._fake = FakeTensorMode()
        self._values: dict[torch.UntypedStorage, Value | None] = {}  # None for a constant
        self._stand_ins: dict[Tensor, Tensor] = {}
        self._first: dict[Tensor, Value] = {}  # of each mirrored tensor

    def _blank(self, like: Tensor) -> Tensor:
        """A fake tensor with a storage of its own."""
        layout = Layout.of(like)
        with self._fake:
            if layout.covers(like.numel()):
                return torch.empty_strided(*layout[:2], dtype=like.dtype, device="cpu")
            return torch.empty(layout.shape, dtype=like.dtype, device="cpu")

    def tensor(self, node: Node, recipe: Recipe | None = None) -> Tensor:
        """A node as a contiguous tensor."""
        with self._fake:
            tensor = torch.empty(node.shape, dtype=node.dtype, device="cpu")
        self._values[tensor.untyped_storage()] = Value(Contents(node, Layout.of(tensor)), recipe)
        return tensor

    def _copy(self, like: Tensor, node: Node, recipe: Recipe | None, has_gradient: bool) -> Tensor:
        """The recipe is row-major."""
        tensor = self._blank(like)
        self._define(tensor, node, recipe, has_gradient)
        return tensor

    def replace(self, tensor: Tensor, node: Node) -> None:
        """From now on the node stands for the tensor, which no longer shares its storage."""
        self._stand_ins[tensor] = self._copy(tensor, node, None, True)

    def _stand_in(self, tensor: Tensor) -> Tensor:
        if tensor in self._stand_ins:
            return self._stand_ins[tensor]
        if tensor.layout != torch.strided or tensor.is_nested:
            raise UnsupportedError("Tenon takes only dense tensors, not sparse or nested ones")
        if tensor.untyped_storage() in self._values:
            return tensor
        if isinstance(tensor, FakeTensor):
            raise UnsupportedError(
                "a tensor that was kept from an earlier call has no values: calls after the first "
                "do not run the Python code, so keep state in a buffer of the model"
            )
        name = self.mirror.name(tensor)
        recipe = None if isinstance(tensor, torch.nn.Parameter) else of_tensor(tensor, name)
        fake = self._copy(tensor, tn.parameter(self.graph, name), recipe, tensor.requires_grad)
        self._stand_ins[tensor], self._first[tensor] = fake, self.value(fake)
        return fake

    def is_traced(self, tensor: Tensor) -> bool:
        """Whether this trace made it, and it has no data."""
        return isinstance(tensor, FakeTensor) or bool(self._values.get(tensor.untyped_storage()))

    def has_read(self, tensor: Tensor) -> bool:
        return tensor in self._first

    def value(self, tensor: Tensor) -> Value:
        tensor = self._stand_in(tensor)
        if value := self._values[tensor.untyped_storage()]:
            return value
        whole = tensor.detach().as_strided((_size(tensor),), (1,), 0).clone()
        contents = Contents(constant(self.graph, whole), Layout.of(whole))
        return Value(contents, of_tensor(whole))

    def _is_constant(self, tensor: Tensor) -> bool:
        return self._values[tensor.untyped_storage()] is None

    def later(self, tensor: Tensor) -> Callable[[], Node]:
        """Gives the node for the value that the tensor has now."""
        tensor = self._stand_in(tensor)
        if self._is_constant(tensor):
            node = constant(self.graph, tensor)
            return lambda: node
        contents, layout, dtype = self.value(tensor).contents, Layout.of(tensor), tensor.dtype

        def read() -> Node:
            if not isinstance(contents, str) and contents.dtype == dtype:
                return contents.read(layout)
            self.missing[contents if isinstance(contents, str) else f"aten.view as {dtype}"] = None
            return tn.fill(
                self.graph, dtype if dtype in DTYPES.values() else torch.float32, layout.shape, 0
            )

        return read

    def node(self, tensor: Tensor) -> Node:
        return self.later(tensor)()

    def _place(self, tensor: Tensor) -> Place | None:
        if self._is_constant(tensor):
            return Place(of_tensor(tensor.clone()), Layout.row_major(tuple(tensor.shape)))
        recipe = self.value(tensor).recipe
        return Place(recipe, Layout.of(tensor)) if recipe else None

    def _define(self, tensor: Tensor, node: Node, recipe: Recipe | None, gradient: bool) -> None:
        """Gives the tensor a value, and keeps the rest of its storage. The recipe is row-major."""
        layout, size, storage = Layout.of(tensor), _size(tensor), tensor.untyped_storage()
        if layout.covers(size):
            recipe = recipe and overwritten(None, size, layout, recipe)
            self._values[storage] = Value(Contents(node, layout), recipe, gradient)
            return
        if storage not in self._values:  # a new result with gaps
            self._values[storage] = Value(
                Contents(node.like(0).broadcast((size,)), Layout.row_major((size,)))
            )
        before = self.value(tensor)
        if isinstance(before.contents, Contents):
            recipe = recipe and before.recipe and overwritten(before.recipe, size, layout, recipe)
            contents = before.contents.written(layout, node)
            self._values[storage] = Value(contents, recipe, gradient or before.has_gradient)

    def write(self, target: Tensor, source: Tensor, keeps_gradient: bool = False) -> None:
        """With `keeps_gradient` autograd does not see the write, as if it were `x.data[:] = y`."""
        target, source = self._stand_in(target), self._stand_in(source)
        node = self.node(source).to(target.dtype).broadcast(tuple(target.shape))
        gradient = self._has_gradient(source)
        if keeps_gradient and self._has_gradient(target) and not gradient:
            before, gradient = self.node(target), True
            before = before.where(tn.is_finite(before), 0)
            node = tn.stop_gradient(node) + (before - tn.stop_gradient(before))
        place = self._place(source)
        recipe = op_result(_as, (place, target.dtype, target.shape), {}, 0) if place else None
        self._define(target, node, recipe, gradient)

    def _has_gradient(self, tensor: Tensor) -> bool:
        value = self._values[tensor.untyped_storage()]
        return bool(value and value.has_gradient)

    def changed(self) -> list[Tensor]:
        """The mirrored tensors that have been written."""
        return [tensor for tensor, first in self._first.items() if self.value(tensor) is not first]

    def read(self, tensor: Tensor) -> Tensor:
        """The tensor's real value, for Python. The graph then holds only while it stays."""
        tensor = self._stand_in(tensor)
        if self._is_constant(tensor):
            return tensor
        place = self._place(tensor)
        if not place:
            raise UnsupportedError(
                "the code needs a value that is computed from the weights or from random tensors, "
                "for item(), an `if` or the size of a result. One graph cannot follow that: keep "
                "it a tensor, as torch.where does"
            )
        real = place.read(self.known)
        self.guards.append(Guard(place, repr(real.tolist())))
        return real
