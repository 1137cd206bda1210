"""Losses as modules: loss(input, target). `reduction` is "mean", "sum" or "none"."""

from collections.abc import Callable
from typing import Any

from .._tensor import Tensor
from . import functional as F
from .module import Module

__all__ = [
    "CrossEntropyLoss", "NLLLoss", "MSELoss", "L1Loss", "HuberLoss", "SmoothL1Loss", "BCELoss",
    "BCEWithLogitsLoss", "KLDivLoss",
]  # fmt: skip


class _Loss(Module):
    """Keeps a function's keywords as attributes, and its weights as buffers."""

    def __init__(self, function: Callable[..., Tensor], **options: Any) -> None:
        super().__init__()
        self._function, self._options = function, tuple(options)
        for name, value in options.items():
            if name.endswith("weight"):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._function(
            input, target, **{name: getattr(self, name) for name in self._options}
        )


class CrossEntropyLoss(_Loss):
    """-log(softmax(x))[label], of logits [N, C, ...] and labels [N, ...] or probabilities."""

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0,
    ) -> None:
        super().__init__(
            F.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )


class NLLLoss(_Loss):
    """-x[label], of log-probabilities [N, C, ...] and labels [N, ...]."""

    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(F.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction)


class MSELoss(_Loss):
    """(x - y)^2"""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(F.mse_loss, reduction=reduction)


class L1Loss(_Loss):
    """|x - y|"""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(F.l1_loss, reduction=reduction)


class HuberLoss(_Loss):
    """(x - y)^2 / 2 up to a distance of delta, and linear from there."""

    def __init__(self, reduction: str = "mean", delta: float = 1) -> None:
        super().__init__(F.huber_loss, reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss):
    """HuberLoss with delta = beta, divided by beta."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1) -> None:
        super().__init__(F.smooth_l1_loss, reduction=reduction, beta=beta)


class BCELoss(_Loss):
    """-y log(x) - (1 - y) log(1 - x)"""

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(F.binary_cross_entropy, weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """BCELoss of sigmoid(x), with pos_weight on the first term."""

    def __init__(
        self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
    ) -> None:
        super().__init__(
            F.binary_cross_entropy_with_logits,
            weight=weight,
            reduction=reduction,
            pos_weight=pos_weight,
        )


class KLDivLoss(_Loss):
    """y (log(y) - x)"""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(F.kl_div, reduction=reduction, log_target=log_target)
