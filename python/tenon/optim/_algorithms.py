"""The library's optimisers, with PyTorch's names, arguments, defaults and formulas.

Each also takes `maximize`, and takes and ignores `foreach`, `fused` and `capturable`.
"""

from typing import Any, TypeAlias

from .._errors import ArgumentError
from ._optimizer import Group, Optimizer, Params

Betas: TypeAlias = tuple[float, float]
_OPTIONS = {
    "maximize",
    "foreach",
    "fused",
    "capturable",
    "differentiable",
    "decoupled_weight_decay",
}


def _defaults(arguments: dict[str, Any]) -> Group:
    """From the locals of a constructor that has done nothing yet."""
    options = arguments["options"]
    if unknown := options.keys() - _OPTIONS:
        raise ArgumentError(f"the optimiser has no option {', '.join(sorted(unknown))}")
    others = "self", "params", "options", "__class__"
    named = {name: value for name, value in arguments.items() if name not in others}
    return {**named, "maximize": False, **options}


class SGD(Optimizer):
    """w -= lr * b, where b = momentum * b + (1 - dampening) * (g + weight_decay * w)."""

    _kind = "SGD"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class Adagrad(Optimizer):
    """w -= lr * g / (sqrt(s) + eps), where s sums the squares of all gradients."""

    _kind = "Adagrad"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class Adadelta(Optimizer):
    """w -= lr * g * sqrt((u + eps) / (v + eps)); u and v average the squares of moves and of g."""

    _kind = "Adadelta"

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class RMSprop(Optimizer):
    """w -= lr * g / (sqrt(v) + eps), where v averages the squares of g by alpha."""

    _kind = "RMSprop"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class Adam(Optimizer):
    """w -= lr * m / (sqrt(v) + eps), from averages of g + weight_decay * w and its square."""

    _kind = "Adam"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class AdamW(Optimizer):
    """Adam, where each step takes lr * weight_decay * w away instead."""

    _kind = "AdamW"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class RAdam(Optimizer):
    """Adam with a rectified rate, and plain momentum until v can be trusted."""

    _kind = "RAdam"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class Ranger(Optimizer):
    """RAdam with decoupled decay, whose weights meet slow ones every `lookahead_steps`."""

    _kind = "Ranger"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        lookahead_steps: int = 6,
        lookahead_share: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(locals()))
