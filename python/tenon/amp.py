"""Mixed precision, as in torch.amp. Only float16 needs a GradScaler."""

from __future__ import annotations

from math import nan
from typing import Any

from ._c import lib
from ._dtypes import float32
from ._tensor import Tensor
from ._tensor.arithmetic import mul, where
from ._tensor.modes import autocast, no_grad
from ._tensor.shapes import stack
from .nn.module import Module
from .nn.parameter import filled
from .optim import Optimizer

__all__ = ["GradScaler", "autocast"]


class GradScaler(Module):
    """Scales the loss so that small gradients survive, and skips the steps in which one overflows.

    The device decides, so nothing is read, and it works inside a compiled function.
    """

    def __init__(
        self,
        device: object = None,
        init_scale: float = 65536,
        growth_factor: float = 2,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        super().__init__()
        self.growth_factor, self.backoff_factor = growth_factor, backoff_factor
        self.growth_interval, self.enabled = growth_interval, enabled
        self.register_buffer("factor", filled(init_scale))
        self.register_buffer("finite_steps", filled(0, dtype="int32"))
        self._is_finite: dict[Optimizer, Tensor] = {}  # since the latest update

    def get_scale(self) -> float:
        return float(self.factor) if self.enabled else 1

    def scale(self, loss: Tensor) -> Tensor:
        if not self.enabled:
            return loss
        for buffer in self.buffers():
            buffer._settle(loss._engine())
        return mul(loss.to(float32 if loss.dtype.itemsize == 2 else loss.dtype), self.factor)

    def unscale_(self, optimizer: Optimizer) -> None:
        """Needed only to clip or read the gradients. If any is not finite, all become NaN."""
        gradients = [x for weight in optimizer._weights() if (x := weight.grad) is not None]
        if not self.enabled or not gradients or optimizer in self._is_finite:
            return
        with no_grad():
            sums = stack([each.sum(dtype=float32) for each in gradients])
            self._is_finite[optimizer] = is_finite = sums.sum().isfinite()
            inverse = where(is_finite, 1 / self.factor, nan)
            for gradient in gradients:
                gradient.mul_(inverse)

    def step(self, optimizer: Optimizer) -> Any:
        self.unscale_(optimizer)
        optimizer._flags = lib.TN_OPTIMIZER_SKIP_NON_FINITE if self.enabled else 0
        return optimizer.step()

    def update(self) -> None:
        if not self._is_finite:
            return
        is_finite = stack(list(self._is_finite.values())).all()
        self._is_finite.clear()
        counted = where(is_finite, self.finite_steps + 1, 0)
        is_due, grown = counted >= self.growth_interval, self.factor * self.growth_factor
        kept = where(is_due & grown.isfinite(), grown, self.factor)
        self.factor.copy_(where(is_finite, kept, self.factor * self.backoff_factor))
        self.finite_steps.copy_(counted.masked_fill(is_due, 0))
