"""Runs PyTorch code once on tensors that have no data, and adds each ATen op to a graph."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload as Op
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._c import CData, check, lib
from .._errors import UnsupportedError
from ._curves import Curves
from ._mirror import Mirror, store
from ._nodes import DTYPES, Node, tn
from ._recipes import Known, Recipe, op_result
from ._tensors import Tensors, Value
from .ops import COMPOSED, TRANSLATIONS, Call

_RENAMED = {"self": "x", "input": "x", "from": "low", "to": "high"}
_PURE_FORMS = {
    "normal_": "normal_functional",
    **{f"__i{name}__": f"__{name}__" for name in ("lshift", "rshift", "and", "or", "xor")},
}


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


class Trace(Tensors, TorchDispatchMode):
    """The dispatch mode."""

    def __init__(self, graph: CData, mirror: Mirror, known: Known) -> None:
        super().__init__(graph, mirror, known)
        self._curves = Curves()
        self.draws: dict[bytes, Recipe] = {}  # single random numbers, which the host draws
        self._active: list[Op] = []  # from the user's op to the one it has been taken apart into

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
        check(lib.tn_graph_status(self.graph))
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
