"""PyTorch's optimiser as one of Tenon's for each parameter group, and its state in both ways."""

from collections.abc import Hashable
from functools import reduce
from inspect import unwrap
from typing import Any

import torch
from torch import Tensor

from .._c import CData, check, ffi, lib
from .._errors import UnsupportedError
from ..optim._rules import Rule
from ._mirror import load, store
from ._nodes import Node, tn
from ._program import Program


def _kind_of(optimizer: torch.optim.Optimizer) -> str:
    """A subclass serves unless it has a `step` of its own."""
    for kind in torch.optim.AdamW, torch.optim.Adam, torch.optim.SGD:
        if isinstance(optimizer, kind) and unwrap(type(optimizer).step) is unwrap(kind.step):
            return str(kind.__name__)
    raise UnsupportedError(
        f"the optimiser must be torch.optim's SGD, Adam or AdamW, not {type(optimizer).__name__}"
    )


class _Group:
    """One parameter group."""

    rule: Rule

    def __init__(self, parameters: CData, index: int) -> None:
        self._parameters, self.name = parameters, b"optimizer%d" % index
        self.flags = 0  # of tn_optimizer, for what has turned out to be needed
        self.members: dict[bytes, Tensor] = {}  # the weights whose state is on the device
        self._written: dict[str, float] = {}
        self._seen: dict[str, Any] = {}  # the group as it was last followed
        self._key: Hashable = None

    def follow(self, kind: str, group: dict[str, Any]) -> Hashable:
        """Passes on the rate and the momentum, and gives the settings that a graph has built in."""
        rate = self._seen["lr"] = group["lr"]
        self._write("rate", float(rate))  # a rate that is a tensor changes in place
        if group != self._seen:
            rule = self.rule = Rule.of(kind, group)
            if self._written.get("momentum", rule.momentum) != rule.momentum:
                self.flags |= lib.TN_OPTIMIZER_VARYING_MOMENTUM
            self._write("momentum", rule.momentum)
            varies = self.flags & lib.TN_OPTIMIZER_VARYING_MOMENTUM
            self._seen, self._key = (
                dict(group),
                (rule._replace(momentum=rule.momentum != 0), varies),
            )
        return self._key

    def _write(self, part: str, value: float) -> None:
        """A schedule does this before every step, so only the first time makes a tensor."""
        if part not in self._written:
            self._store(part, torch.tensor(value, dtype=torch.float32))
        elif self._written[part] != value:
            data = ffi.new("float *", value)
            check(lib.tn_parameters_write(self._parameters, self._name(part), data, 4))
        self._written[part] = value

    def _name(self, part: str, weight: bytes | None = None) -> bytes:
        return b".".join(filter(None, (self.name, weight, part.encode())))

    def _store(self, part: str, value: Tensor, weight: bytes | None = None) -> None:
        store(self._parameters, self._name(part, weight), value, lib.TN_ROLE_STATE)

    def _counted_as(self, weight: bytes) -> bytes | None:
        return weight if self.flags & lib.TN_OPTIMIZER_STEPS_PER_WEIGHT else None

    def _steps(self, weight: bytes) -> int:
        name = self._name("step", self._counted_as(weight))
        return int(load(self._parameters, name, (), torch.int32))

    def admit(self, weights: dict[bytes, Tensor], state: Any) -> bool:
        """Readies the state for a graph that trains these. Says whether older graphs still serve.

        PyTorch counts each weight's steps. One count stands for all as long as it can.
        """
        if self.members.keys() == weights.keys():
            return True
        flags, steps = self.flags, {name: self._steps(name) for name in self.members}
        for name in weights.keys() - self.members.keys():
            weight = weights[name]
            own = {key: it for key, it in state.get(weight, {}).items() if it is not None}
            steps[name] = int(own.get("step", bool(own)))  # SGD needs only whether it has begun
            for key in self.rule.moments:
                if key in own or self._has(key, name):
                    self._store(key, own.get(key, torch.zeros_like(weight)).to(_wide(weight)), name)
        if self.rule.counts_steps and (self.members or len(set(steps.values())) > 1):
            self.flags |= lib.TN_OPTIMIZER_STEPS_PER_WEIGHT
        for counted, count in {self._counted_as(name): steps[name] for name in steps}.items():
            self._store("step", torch.tensor(count, dtype=torch.int32), counted)
        self.members |= weights
        return self.flags == flags

    def _has(self, part: str, weight: bytes) -> bool:
        status = lib.tn_parameters_find(self._parameters, self._name(part, weight), ffi.NULL)
        return bool(status == lib.TN_OK)

    def write_back(self, state: Any) -> None:
        for name, weight in self.members.items():
            if self.rule.algorithm != lib.TN_SGD:
                state[weight]["step"] = torch.tensor(float(self._steps(name)))
            for key in filter(lambda key: self._has(key, name), self.rule.moments):
                moment = load(self._parameters, self._name(key, name), weight.shape, _wide(weight))
                state[weight][key] = torch.empty_like(weight).copy_(moment)


def _wide(weight: Tensor) -> torch.dtype:
    """The type of its moments on the device."""
    return torch.promote_types(weight.dtype, torch.float32)


def _clipped(
    gradients: dict[Tensor, Node], scale: Node | None, most: float | None
) -> dict[Tensor, Node]:
    """Across all groups. With a loss scale, one that is not finite makes all groups skip."""
    unscaled = (each.widen() / scale if scale else each.widen() for each in gradients.values())
    norm = tn.sqrt(reduce(Node.__add__, (tn.sum(tn.square(each)) for each in unscaled)))
    factor = tn.minimum(norm.like(most) / (norm + 1e-6), norm.like(1)) if most else norm.like(1)
    factor = factor.where(tn.is_finite(norm), float("nan")) if scale else factor
    return {weight: each.widen() * factor for weight, each in gradients.items()}


class Updates:
    """Adds the optimiser's step to a program's graphs."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, program: Program, most_norm: float | None
    ) -> None:
        self._kind = _kind_of(optimizer)
        self._optimizer, self._program, self._most_norm = optimizer, program, most_norm
        self._groups: list[_Group] = []
        self._state = optimizer.state
        self.weights: list[Tensor] = []
        self.follow()

    def follow(self) -> Hashable:
        """Takes over what has changed in the optimiser, and gives a key for its graphs."""
        optimizer = self._optimizer
        optimizer._opt_called = True  # or a scheduler warns that it has stepped first
        if optimizer.state is not self._state:  # load_state_dict has replaced it
            self._state = optimizer.state
            self._program.forget()
            for own in self._groups:
                own.members.clear()
        groups = optimizer.param_groups
        while len(self._groups) < len(groups):
            self.weights += groups[len(self._groups)]["params"]
            self._groups.append(_Group(self._program.mirror.parameters, len(self._groups)))
        return tuple([own.follow(self._kind, group) for own, group in zip(self._groups, groups)])

    def _trained(self, weights: set[Tensor]) -> list[tuple[_Group, list[Tensor]]]:
        groups = zip(self._groups, self._optimizer.param_groups)
        found = [(own, [it for it in group["params"] if it in weights]) for own, group in groups]
        return [each for each in found if each[1]]

    def scale(self, loss: Node, weights: set[Tensor]) -> Node:
        """The loss scale for f16, which the first group keeps."""
        own, _ = self._trained(weights)[0]
        lib.tn_graph_set_autocast(loss.graph, lib.TN_F16)  # which turns scaling on
        lib.tn_graph_set_autocast(loss.graph, lib.TN_F32)
        name = ffi.new("char[]", own.name)
        return tn.scale_loss(loss.like(1), own.rule.struct(name))

    def add(self, gradients: dict[Tensor, Node], scale: Node | None) -> None:
        """Adds one step on those weights. Their gradients hold the scale, if there is one."""
        mirror, trained = self._program.mirror, self._trained(set(gradients))
        if self._most_norm or (scale and len(trained) > 1):
            gradients = _clipped(gradients, scale, self._most_norm)
        for index, (own, weights) in enumerate(trained):
            named = {mirror.name(weight): weight for weight in weights}
            if not own.admit(named, self._state):
                self._program.forget()
            flags, slopes = own.flags, [gradients[weight] for weight in named.values()]
            if scale and index > 0:
                flags |= lib.TN_OPTIMIZER_NO_LOSS_SCALING | lib.TN_OPTIMIZER_SKIP_NON_FINITE
                slopes = [slope / scale for slope in slopes]
            nodes = [lib.tn_parameter(slopes[0].graph, name) for name in named]
            own.rule.apply(own.name, nodes, [slope.handle for slope in slopes], flags)
            mirror.assigned |= named

    def write_back(self) -> None:
        for own in self._groups:
            own.write_back(self._state)
