"""Runs PyTorch code once on tensors that have no data, and adds each ATen op to a graph.

A tensor is of one of three kinds. One that is made from numbers alone is a constant, which PyTorch
really computes. One that existed before is mirrored in the parameter set. All others follow from
those and the batch, and are fake: PyTorch works out their types, shapes and strides.
"""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload as Op
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._c import CData, check, lib
from .._errors import UnsupportedError
from ._curves import Curves
from ._mirror import Mirror, store
from ._nodes import DTYPES, Node, constant, tn
from ._recipes import Guard, Known, Place, Recipe, of_tensor, op_result, overwritten
from ._storage import Contents, Layout
from .ops import COMPOSED, TRANSLATIONS, Call

_RENAMED = {"self": "x", "input": "x", "from": "low", "to": "high"}


class Value(NamedTuple):
    """A storage's present state."""

    contents: Contents | str  # or what Tenon lacks to compute them
    recipe: Recipe | None = None
    has_gradient: bool = False


class Facts(NamedTuple):
    """What is the same for every use of an op."""

    name: str
    is_composite: bool
    is_view: bool
    is_random: bool
    written: tuple[str, ...]  # the arguments that it changes


@cache
def _facts(op: Op) -> Facts:
    name, arguments = op.overloadpacket.__name__, op._schema.arguments
    return Facts(
        name if op.namespace == "aten" else f"{op.namespace}.{name}",
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"),
        op.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in op.tags,
        torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name,
        tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write),
    )


def _by_name(op: Op, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    arguments = op._schema.arguments
    named = {each.name: each.default_value for each in arguments}
    return named | dict(zip(named, args)) | kwargs


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _size(tensor: Tensor) -> int:
    """The elements of its storage."""
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())


class Trace(TorchDispatchMode):
    """Its methods are for use while the mode is off."""

    def __init__(self, graph: CData, mirror: Mirror, known: Known) -> None:
        super().__init__()
        self.graph, self.mirror, self.known = graph, mirror, known
        self.missing: dict[str, None] = {}  # in the order met
        self.guards: list[Guard] = []
        self.draws: dict[bytes, Recipe] = {}  # single random numbers, which the host draws
        self._fake, self._curves = FakeTensorMode(), Curves()
        self._values: dict[torch.UntypedStorage, Value | None] = {}  # None for a constant
        self._stand_ins: dict[Tensor, Tensor] = {}
        self._first: dict[Tensor, Value] = {}  # of each mirrored tensor
        self._active: list[Op] = []  # from the user's op to the one it has been taken apart into

    # ---- Tensors ---------------------------------------------------------------------------------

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
        if keeps_gradient and self._has_gradient(target):
            before, gradient = self.node(target), True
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

    # ---- Ops -------------------------------------------------------------------------------------

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace in ("prim", "profiler"):  # such as asking for a tensor's device
            return op(*args, **kwargs)
        facts = _facts(op)
        if facts.name in ("lift_fresh", "lift_fresh_copy"):  # torch.tensor has just made it
            self._values.setdefault(args[0].untyped_storage(), None)
        given = tensors_in((args, kwargs))
        args, kwargs = tree_map_only(Tensor, self._stand_in, (args, kwargs))
        operands = tensors_in((args, kwargs))
        if all(map(self._is_constant, operands)) and not facts.is_random:
            results = op(*args, **kwargs)
            for result in tensors_in(results):
                self._values.setdefault(result.untyped_storage(), None)
            return results.zero_() if "empty" in facts.name else results
        # Autograd decides what has a gradient. It sees the user's ops, but not their parts.
        hidden = {
            operand
            for tensor, operand in zip(given, operands)
            if not (self._active or (tensor.requires_grad and torch.is_grad_enabled()))
        }
        self._active.append(op)
        try:
            return self._run(op, facts, args, kwargs, hidden)
        finally:
            self._active.pop()

    def _run(self, op: Op, facts: Facts, args: Any, kwargs: Any, hidden: set[Tensor]) -> Any:
        def as_seen(tensor: Tensor) -> Tensor:
            if tensor not in hidden or not self._has_gradient(tensor):
                return tensor
            return self._copy(tensor, tn.stop_gradient(self.node(tensor)), None, False)

        if facts.is_view and not facts.is_composite:
            return op(*args, **kwargs)
        if facts.written:
            return self._run_in_place(op, facts, _by_name(op, args, kwargs), as_seen, hidden)
        if not facts.is_view:
            args, kwargs = tree_map_only(Tensor, as_seen, (args, kwargs))
        if facts.name == "_local_scalar_dense":
            return self.read(args[0]).item()
        with self:
            parts = op.decompose if facts.is_composite else COMPOSED.get(facts.name)
            results = parts(*args, **kwargs) if parts else NotImplemented
        if results is NotImplemented and facts.name in TRANSLATIONS:
            results = self._translate(op, facts, args, kwargs)
        return self._take_apart(op, args, kwargs) if results is NotImplemented else results

    def _run_in_place(
        self,
        op: Op,
        facts: Facts,
        named: dict[str, Any],
        as_seen: Callable[[Tensor], Tensor],
        hidden: set[Tensor],
    ) -> Any:
        """As the op's pure form and a write."""
        arguments = [each for each in op._schema.arguments if not each.is_out]
        args = [named[each.name] for each in arguments if not each.kwarg_only]
        kwargs = {each.name: named[each.name] for each in arguments if each.kwarg_only}
        targets = [named[name] for name in facts.written]
        name = _PURE_FORMS.get(facts.name, facts.name.removesuffix("_"))
        is_pure = name != facts.name or len(arguments) < len(named)
        pure = getattr(torch.ops.aten, name, None) if is_pure else None
        if pure is None:
            return self._take_apart(op, args, kwargs)
        args, kwargs = tree_map_only(Tensor, as_seen, (args, kwargs))
        with self:
            results = pure(*args, **kwargs)
        for target, result in zip(tensors_in(targets), tensors_in(results)):
            self.write(target, result, keeps_gradient=target in hidden)
        return None if not op._schema.returns else targets[0] if len(targets) == 1 else (*targets,)

    def _take_apart(self, op: Op, args: Any, kwargs: Any) -> Any:
        parts = getattr(op, "impl_aten", None) or decomposition_table.get(op)
        # An op of `prims` leads back to ATen's, which may be the one that led here.
        if parts and not (op.namespace == "prims" and op in self._active[:-1]):
            with self:
                results = parts(*args, **kwargs)
            if results is not NotImplemented:
                return results
        if not op._schema.returns and "assert" in op.name():
            return None
        self._lack("")
        return self._give(self._infer(op, args, kwargs), [])

    def _lack(self, form: str) -> None:
        self.missing[f"{self._active[0].overloadpacket} {form}".strip()] = None

    def _infer(self, op: Op, args: Any, kwargs: Any) -> Any:
        """The op's results as fake tensors."""
        args, kwargs = tree_map_only(
            Tensor, lambda t: t if isinstance(t, FakeTensor) else self._blank(t), (args, kwargs)
        )
        with self._fake:
            return op(*args, **kwargs)

    def _give(self, results: Any, nodes: Any, recipes: Any = (), gradient: bool = False) -> Any:
        """Results without a node are lacking, which matters only if they are read."""
        for index, result in enumerate(tensors_in(results)):
            node = nodes[index] if index < len(nodes) else None
            if result.numel() == 0 and result.dtype in DTYPES.values():
                node = tn.fill(self.graph, result.dtype, tuple(result.shape), 0)
            if node:
                node, shape = node.to(result.dtype), tuple(result.shape)
                node = node.reshape(*shape) if prod(node.shape) == prod(shape) else node
                recipe = recipes[index] if recipes else None
                has_gradient = gradient and result.is_floating_point()
                self._define(result, node.broadcast(shape), recipe, has_gradient)
            else:
                lacking = f"result {index} of {self._active[0].overloadpacket}"
                lacking = lacking if nodes else next(reversed(self.missing))
                self._values.setdefault(result.untyped_storage(), Value(lacking))
        return results

    def _translate(self, op: Op, facts: Facts, args: Any, kwargs: Any) -> Any:
        results = self._infer(op, args, kwargs)
        first, (function, takes) = tensors_in(results)[0], TRANSLATIONS[facts.name]
        named = {_RENAMED.get(key, key): it for key, it in _by_name(op, args, kwargs).items()}
        taken = {name: named[name] for name in takes if name in named}
        if facts.name == "bernoulli" and "p" in taken:
            taken["x"] = None  # it gives only the shape
        operands = tensors_in(taken)
        recipes = self._recipes(op, facts, (args, kwargs), operands, results)
        if not any(result.numel() for result in tensors_in(results)):
            return self._give(results, [None], recipes)
        call = Call(self.graph, facts.name, tuple(first.shape), first.dtype, {})
        try:
            if facts.is_random and recipes:
                nodes: Any = self._drawn(recipes[0], first)
            else:
                nodes = function(call, **tree_map_only(Tensor, self.node, taken))
            if isinstance(nodes, Node):
                nodes = [self._curves.simplest(op, args, kwargs, self.node, nodes)]
            self._give(results, nodes, recipes, any(map(self._has_gradient, operands)))
        except UnsupportedError as error:
            self._lack(str(error))
            return self._give(results, [])
        for name, node in call.changed.items():
            self._define(named[name], node.to(named[name].dtype), None, False)
        if status := lib.tn_graph_status(self.graph):
            check(status)
        return results

    def _recipes(
        self, op: Op, facts: Facts, arguments: Any, operands: list[Tensor], results: Any
    ) -> list[Recipe | None]:
        """For each result, if the host could compute them."""
        if facts.is_random and (operands or tensors_in(results)[0].numel() > 1):
            return []
        if not all(self._is_constant(each) or self.value(each).recipe for each in operands):
            return []

        def placed(tensor: Tensor) -> Any:
            if any(tensor is operand for operand in operands):
                return self._place(tensor)
            return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)

        args, kwargs = tree_map_only(Tensor, placed, arguments)
        key = (len(self.draws), op, repr((args, kwargs))) if facts.is_random else None
        return [op_result(op, args, kwargs, i, key) for i in range(len(tensors_in(results)))]

    def _drawn(self, recipe: Any, like: Tensor) -> Node:
        name = f"draw:{len(self.draws)}:{like.dtype}".encode()
        self.draws[name] = recipe
        store(self.mirror.parameters, name, recipe.elements(self.known), lib.TN_ROLE_STATE)
        return tn.parameter(self.graph, name)


_PURE_FORMS = {
    "normal_": "normal_functional",
    **{f"__i{name}__": f"__{name}__" for name in ("lshift", "rshift", "and", "or", "xor")},
}


def _as(tensor: Tensor, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    return tensor.to(dtype).expand(shape)
