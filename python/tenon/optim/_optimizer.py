"""What all optimisers share: parameter groups, gradients, steps and their saved state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from .._arrays import as_numpy
from .._c import lib
from .._errors import ArgumentError
from .._lazy.engine import lock
from .._lazy.flush import flush, flush_all
from .._lazy.state import outdate_traces, repeat, state
from .._nests import map_nested, with_tensors
from .._tensor import Tensor, modes
from .._tensor.autograd import zero_gradients
from ._rules import Rule
from ._stepper import Saved, Stepper

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class Optimizer:
    """A change to a group's settings counts from the next step, also in a compiled function."""

    _kind = ""  # a name that Rule knows

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise ArgumentError("an optimiser takes a list of tensors or of groups, not a tensor")
        listed: list[Any] = list(params)
        if not listed:
            raise ArgumentError("the optimiser was given no parameters")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self._steppers: dict[int, Stepper] = {}  # by the group's place
        self._saved: Saved = defaultdict(dict)  # for the steppers that are still to be made
        self._flags = 0
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        listed = [given] if isinstance(given, Tensor) else given
        weights = [each[1] if isinstance(each, tuple) else each for each in listed]
        if not all(isinstance(each, Tensor) and each.is_leaf for each in weights):
            raise ArgumentError("an optimiser's parameters must be tensors, and leaves")
        if not set(weights).isdisjoint(self._weights()):
            raise ArgumentError("a parameter is in more than one group")
        group: Group = {**self.defaults, **param_group, "params": list(dict.fromkeys(weights))}
        if self._kind:
            _check(Rule.of(self._kind, group), group["lr"])
        for weight in weights:
            weight._become_resident()
        if self._steppers:
            outdate_traces()
        self.param_groups.append(group)

    def _weights(self) -> list[Tensor]:
        return [weight for group in self.param_groups for weight in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        zero_gradients(self._weights(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the weights that have a gradient, and runs all that has been gathered."""
        with modes.enable_grad():
            loss = closure() if closure else None
        with lock:
            chosen = [self._ready_weights(group) for group in self.param_groups]
            for place, weights in enumerate(chosen):
                if weights:
                    self._step_group(place, weights)
            if not state.trace:
                flush_all()
        return loss

    def _ready_weights(self, group: Group) -> list[Tensor]:
        """Those with a gradient, once nothing else is still to write them."""
        weights = [weight for weight in group["params"] if weight._take_gradient()]
        for weight in weights:
            weight._current()
            if weight._slot and weight._node:
                flush(weight._slot.engine)
        return weights

    def _stepper(self, place: int, rule: Rule, weights: list[Tensor]) -> Stepper:
        stepper = self._steppers.get(place)
        if stepper and stepper.serves(rule, weights):
            if stepper.stops_sharing(weights):
                outdate_traces()
            return stepper
        if stepper:
            outdate_traces()
        own = [each for each in self.param_groups[place]["params"] if each in self._saved]
        saved = stepper.save() if stepper else {each: self._saved.pop(each) for each in own}
        self._steppers[place] = Stepper(rule, weights, saved)
        return self._steppers[place]

    def _step_group(self, place: int, weights: list[Tensor]) -> None:
        group = self.param_groups[place]
        asked = Rule.of(self._kind, group)
        stepper = self._stepper(place, asked, weights)
        rule = stepper.built_in(asked)
        repeat(lambda: stepper.follow(group))
        gradients = [node for weight in weights if (node := weight._take_gradient())]
        update = stepper.update(rule._replace(flags=rule.flags | self._flags), weights, gradients)
        for slot in update.weights:
            slot.is_updating = True
        state.updates.append(update)
        if state.trace:
            state.trace.checks.append(self._guard(group, stepper, rule))

    def _guard(self, group: Group, stepper: Stepper, rule: Rule) -> Callable[[], bool]:
        """Whether the group still comes to the rule that a trace has built in."""
        seen = dict(group)

        def holds() -> bool:
            seen["lr"] = group["lr"]
            if seen != group:
                asked = Rule.of(self._kind, group)
                if not stepper.serves(asked, []) or stepper.built_in(asked) != rule:
                    return False
                seen.update(group)
            return True

        return holds

    @property
    def state(self) -> Saved:
        """A copy of each weight's state, under PyTorch's keys; or a subclass's own, to change."""
        if not self._kind:
            return self._saved
        if state.trace:
            raise ArgumentError(state.trace.why_no_values)
        saved = dict(self._saved)
        for stepper in self._steppers.values():
            saved.update(stepper.save())
        return saved

    def state_dict(self) -> dict[str, Any]:
        """As PyTorch's, with NumPy arrays."""
        numbers = {weight: number for number, weight in enumerate(self._weights())}
        saved = map_nested(self.state, lambda x: x.numpy() if isinstance(x, Tensor) else x)
        return {
            "state": {number: saved[each] for each, number in numbers.items() if each in saved},
            "param_groups": [
                {**group, "params": [numbers[weight] for weight in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes this class's or PyTorch's. One that is refused changes nothing."""
        groups = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in each] for each in (groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ArgumentError(f"the saved groups have {sizes[0]} parameters, these {sizes[1]}")
        weights = dict(zip((each for group in groups for each in group["params"]), self._weights()))
        saved: Saved = defaultdict(dict)
        for number, entry in state_dict["state"].items():
            arrays = {key: np.array(as_numpy(x)) for key, x in entry.items() if x is not None}
            for key, array in arrays.items():
                if key != "step" and array.shape != weights[number].shape:
                    raise ArgumentError(
                        f"the {key} of parameter {number} has the shape {array.shape}"
                    )
            saved[weights[number]] = arrays if self._kind else with_tensors(entry)
        for own, given in zip(self.param_groups, groups):
            own.update(given, params=own["params"])
        if self._steppers:
            outdate_traces()
        self._steppers, self._saved = {}, saved


def _check(rule: Rule, rate: float) -> None:
    if min(rate, rule.epsilon, rule.l2, rule.weight_decay) < 0:
        raise ArgumentError("lr, eps and weight_decay must not be negative")
    if not (0 <= rule.momentum < 1 and 0 <= rule.smoothing < 1):
        raise ArgumentError("momentum, betas, alpha and rho must be at least 0 and below 1")
    if rule.flags & lib.TN_OPTIMIZER_NESTEROV and (not rule.momentum or rule.dampening):
        raise ArgumentError("nesterov needs a momentum, and no dampening")
