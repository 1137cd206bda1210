"""From a parameter group of one of PyTorch's optimisers to the library's tn_optimizer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._c import CData, ffi, lib, sized
from .._errors import UnsupportedError

_SQUARES = "exp_avg", "exp_avg_sq"
# For each class's name: the algorithm, and the state that it always keeps for a weight.
_KINDS: dict[str, tuple[int, tuple[str, ...]]] = {
    "SGD": (lib.TN_SGD, ()),
    "Adagrad": (lib.TN_ADAGRAD, ("sum",)),
    "Adadelta": (lib.TN_ADADELTA, ("square_avg", "acc_delta")),
    "RMSprop": (lib.TN_RMSPROP, ("square_avg",)),
    "Adam": (lib.TN_ADAM, _SQUARES),
    "AdamW": (lib.TN_ADAM, _SQUARES),
    "RAdam": (lib.TN_RADAM, _SQUARES),
    "Ranger": (lib.TN_RANGER, (*_SQUARES, "lookahead_offset")),
}
_FLAGS = {
    "nesterov": lib.TN_OPTIMIZER_NESTEROV,
    "amsgrad": lib.TN_OPTIMIZER_AMSGRAD,
    "maximize": lib.TN_OPTIMIZER_MAXIMIZE,
}
_LACKING = "centered", "lr_decay", "initial_accumulator_value", "differentiable"


class Rule(NamedTuple):
    """The fields of a tn_optimizer that are built into a plan, which the rate is not."""

    algorithm: int
    flags: int
    momentum: float
    smoothing: float
    epsilon: float
    l2: float
    weight_decay: float
    dampening: float
    lookahead_steps: int
    lookahead_share: float

    @staticmethod
    def of(kind: str, group: Mapping[str, Any]) -> Rule:
        """`kind` is the name of the optimiser's class."""
        if kind not in _KINDS:
            raise UnsupportedError(f"the optimiser is one of {', '.join(_KINDS)}, not {kind}")
        for name in _LACKING:
            if group.get(name):
                raise UnsupportedError(f"{kind} does not have the option {name}")
        plain = group.get("momentum", 0), group.get("alpha", group.get("rho", 0))
        momentum, smoothing = map(float, group.get("betas", plain))
        decay = float(group.get("weight_decay", 0))
        is_decoupled = kind in ("AdamW", "Ranger") or group.get("decoupled_weight_decay")
        return Rule(
            algorithm=_KINDS[kind][0],
            flags=sum(flag for name, flag in _FLAGS.items() if group.get(name)),
            momentum=momentum,
            smoothing=smoothing,
            epsilon=float(group.get("eps", 0)),
            l2=0 if is_decoupled else decay,
            weight_decay=decay if is_decoupled else 0,
            dampening=float(group.get("dampening", 0)) if momentum else 0,
            lookahead_steps=group.get("lookahead_steps", 0),
            lookahead_share=group.get("lookahead_share", 0),
        )

    @property
    def moments(self) -> tuple[str, ...]:
        """The keys of a weight's state, which the set holds as OPTIMISER.WEIGHT.KEY."""
        always = next(keys for algorithm, keys in _KINDS.values() if algorithm == self.algorithm)
        has_buffer = self.momentum != 0 and self.algorithm in (lib.TN_SGD, lib.TN_RMSPROP)
        has_largest = bool(self.flags & lib.TN_OPTIMIZER_AMSGRAD)
        return always + ("momentum_buffer",) * has_buffer + ("max_exp_avg_sq",) * has_largest

    @property
    def counts_steps(self) -> bool:
        """Whether the set holds OPTIMISER.step."""
        return bool(self.algorithm >= lib.TN_ADAM or self.dampening)

    def struct(self, name: CData, flags: int = 0, rate: float = 0) -> CData:
        """A tn_optimizer *. Keep `name`, a char[], for as long."""
        flags |= self.flags | lib.TN_OPTIMIZER_FIXED_SETTINGS
        return sized("tn_optimizer", **{**self._asdict(), "flags": flags}, name=name, rate=rate)

    def apply(
        self,
        name: bytes,
        weights: Sequence[CData],
        gradients: Sequence[CData],
        flags: int = 0,
        rate: float = 0,
    ) -> None:
        """Adds a step to the weights' graph. `rate` counts if the set has no NAME.rate yet."""
        text = ffi.new("char[]", name)
        lib.tn_apply_gradients(weights, gradients, len(weights), self.struct(text, flags, rate))
