"""One parameter group's optimiser in the library: its state on the device, and its steps."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array, pack
from .._c import check, lib
from .._dtypes import F32, I32
from .._errors import ArgumentError
from .._lazy.engine import Shape, Slot, serials
from .._lazy.flush import Update
from .._lazy.node import Node
from .._tensor import Tensor
from ._rules import Rule

Saved: TypeAlias = dict[Tensor, dict[str, Any]]  # each weight's state, under PyTorch's keys


def _step(*arguments: Any) -> None:
    *gradients, rule, name, weight_names = arguments
    graph = lib.tn_node_graph(gradients[0])
    weights = [lib.tn_parameter(graph, each) for each in weight_names]
    rule.apply(name, weights, gradients, lib.TN_OPTIMIZER_NO_LOSS_SCALING)


def _slot_of(weight: Tensor) -> Slot:
    assert weight._slot
    return weight._slot


def _steps_in(state: dict[str, Any]) -> int:
    """PyTorch's SGD saves no count, and needs to know only whether it has begun."""
    return int(state.get("step", bool(state)))


class Stepper:
    """Its weights share one count of steps for as long as they all take every step."""

    def __init__(self, rule: Rule, weights: list[Tensor], saved: Saved) -> None:
        self.first_rule, self.engine = rule, _slot_of(weights[0]).engine
        self.name = b"optimizer%d" % next(serials)
        self.saved = dict(saved)  # of the weights that have not taken a step here yet
        self.places: dict[Tensor, Slot] = {}
        self.moments: dict[Tensor, dict[str, Slot]] = {}
        self.scalars: dict[str, tuple[Slot, float | None]] = {}  # with what was last written
        counts = {_steps_in(saved.get(weight, {})) for weight in weights}
        self.steps = max(counts)  # for the algorithms that do not count them on the device
        self.shared_count: Slot | None = None
        if len(counts) == 1 and rule.counts_steps:
            self.shared_count = self._slot("step", I32, (), self.steps)
        self.momentum_varies = False

    def _slot(self, part: str, type: int, shape: Shape, value: Any = None) -> Slot:
        slot = Slot(self.engine, type, shape, self.name + b"." + part.encode())
        if value is not None:
            slot.write(pack(value, type))
        return slot

    def _add(self, weight: Tensor) -> None:
        place, saved = _slot_of(weight), self.saved.pop(weight, {})
        if place.engine is not self.engine:
            raise ArgumentError("the weights of one parameter group must be on one device list")
        prefix, type = place.name.decode(), lib.tn_type_widen(place.type)
        self.places[weight] = place
        self.moments[weight] = {
            key: self._slot(f"{prefix}.{key}", type, place.shape, saved.get(key))
            for key in self.first_rule.moments
        }
        if self.first_rule.counts_steps and not self.shared_count:
            self._count_alone(weight, _steps_in(saved))

    def _count_alone(self, weight: Tensor, steps: int | Array) -> None:
        part = f"{self.places[weight].name.decode()}.step"
        self.moments[weight]["step"] = self._slot(part, I32, (), steps)

    def serves(self, rule: Rule, weights: list[Tensor]) -> bool:
        """It does not once a weight has moved, or the rule needs other state."""
        first = self.first_rule
        is_like = (rule.moments, rule.counts_steps) == (first.moments, first.counts_steps)
        return is_like and all(self.places.get(each, each._slot) is each._slot for each in weights)

    def stops_sharing(self, weights: list[Tensor]) -> bool:
        """Gives each weight its own count if these are not the ones that have stepped so far."""
        if not self.shared_count or not self.places or self.places.keys() == set(weights):
            return False
        steps, self.shared_count = self.shared_count.read(), None
        for weight in self.places:
            self._count_alone(weight, steps)
        return True

    def built_in(self, rule: Rule) -> Rule:
        """The rule for the plan. A momentum that has been seen to change is read from the set."""
        first = self.first_rule.momentum
        self.momentum_varies |= rule.momentum != first
        flags = rule.flags | lib.TN_OPTIMIZER_VARYING_MOMENTUM * self.momentum_varies
        if rule.counts_steps and not self.shared_count:
            flags |= lib.TN_OPTIMIZER_STEPS_PER_WEIGHT
        return rule._replace(flags=flags, momentum=first or float(self.momentum_varies) / 2)

    def follow(self, group: dict[str, Any]) -> None:
        """Before each step, writes what may change without a new plan."""
        self.steps += 1
        self._write("rate", group["lr"])
        if self.momentum_varies:
            self._write("momentum", group["betas"][0] if "betas" in group else group["momentum"])

    def _write(self, part: str, value: float) -> None:
        slot, written = self.scalars.get(part) or (self._slot(part, F32, ()), None)
        if value != written:
            if not 0 <= value < float("inf"):
                raise ArgumentError(f"the {part} must be finite and not negative, not {value}")
            data = np.array(value, np.float32).tobytes()
            check(lib.tn_parameters_write(self.engine.parameters, slot.name, data, len(data)))
            self.scalars[part] = slot, value

    def update(self, rule: Rule, weights: list[Tensor], gradients: list[Node]) -> Update:
        for weight in weights:
            if weight not in self.places:
                self._add(weight)
        places = [self.places[weight] for weight in weights]
        own = [slot for weight in weights for slot in self.moments[weight].values()]
        own += [slot for slot, _ in self.scalars.values()]
        own += [self.shared_count] if self.shared_count else []
        attributes = rule, self.name, tuple([slot.name for slot in places])
        return Update(_step, gradients, attributes, places, own)

    def save(self) -> Saved:
        steps = self.shared_count.read() if self.shared_count else self.steps
        saved = dict(self.saved)
        for weight, slots in self.moments.items():
            state = {key: slot.read() for key, slot in slots.items()}
            own_steps = state.pop("step", steps)
            if self.first_rule.algorithm != lib.TN_SGD:
                state["step"] = np.array(own_steps, np.float32)
            if state:
                saved[weight] = state
        return saved
