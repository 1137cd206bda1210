"""Schedules of the rate, as in torch.optim.lr_scheduler. A new rate needs no new plan.

t counts the calls of step(), which may also stand inside a compiled function. Where a formula is a
factor on the first rate, it is applied as a change to the present one, so schedules can be chained.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from math import cos, inf, pi
from typing import Any

from .._errors import ArgumentError
from .._lazy.state import repeat
from .._tensor.operands import choose
from ._optimizer import Optimizer


class LRScheduler:
    """A subclass gives either `factor` or `get_lr`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer, self.last_epoch = optimizer, last_epoch
        groups = optimizer.param_groups
        for group in groups:
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in groups]
        self._advance()

    def factor(self, t: int) -> float:
        return 1

    def get_lr(self) -> list[float]:
        now = self.factor(self.last_epoch)
        before = self.factor(self.last_epoch - 1) if self.last_epoch else 1
        if not before:
            return [base * now for base in self.base_lrs]
        return [rate * (now / before) for rate in self.get_last_lr()]

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            group["lr"] = rate

    def _advance(self) -> None:
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def step(self) -> None:
        repeat(self._advance)

    def state_dict(self) -> dict[str, Any]:
        """The rates themselves are in the optimiser's."""
        return {name: x for name, x in vars(self).items() if name != "optimizer" and name[0] != "_"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class LambdaLR(LRScheduler):
    """lr_lambda(t), with one function for all groups or one for each."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._functions = (
            [lr_lambda] * len(optimizer.param_groups) if callable(lr_lambda) else lr_lambda
        )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self._functions, strict=True)
        return [base * function(self.last_epoch) for base, function in pairs]


class StepLR(LRScheduler):
    """gamma^floor(t / step_size)"""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def factor(self, t: int) -> float:
        return self.gamma ** (t // self.step_size)


class MultiStepLR(LRScheduler):
    """gamma to the number of milestones up to t."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def factor(self, t: int) -> float:
        return self.gamma ** sum(milestone <= t for milestone in self.milestones)


class ExponentialLR(StepLR):
    """gamma^t"""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class ConstantLR(LRScheduler):
    """`factor` until t = total_iters, and then 1."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def factor(self, t: int) -> float:
        return self.start_factor if t < self.total_iters else 1


class LinearLR(LRScheduler):
    """From start_factor to end_factor at t = total_iters, where it stays."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def factor(self, t: int) -> float:
        return _linear(self.start_factor, self.end_factor, min(t / max(self.total_iters, 1), 1))


def _linear(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + cos(pi * share)) / 2


class PolynomialLR(LRScheduler):
    """(1 - t / total_iters)^power, and 0 after that."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def factor(self, t: int) -> float:
        return float(max(1 - t / self.total_iters, 0) ** self.power)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine to eta_min over T_0 steps, and again, each time T_mult times as long."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ArgumentError(f"T_0 and T_mult must be at least 1, not {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        t, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and t >= period:
            t, period = t - period, period * self.T_mult
        return [_cosine(base, self.eta_min, t % period / period) for base in self.base_lrs]


class CosineAnnealingLR(LRScheduler):
    """Along a cosine, from the first rate to eta_min at t = T_max."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Up from max_lr / div_factor to max_lr, and far down. The momentum goes the other way."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int = 0,
        steps_per_epoch: int = 0,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25,
        final_div_factor: float = 1e4,
    ) -> None:
        self.total_steps = total_steps or epochs * steps_per_epoch
        if self.total_steps <= 0:
            raise ArgumentError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
        self._curve = choose(
            "anneal_strategy", anneal_strategy, {"cos": _cosine, "linear": _linear}
        )
        self._peak = pct_start * self.total_steps - 1
        self._factors = 1.0, div_factor, 1 / final_div_factor
        self._momenta = (max_momentum, base_momentum, max_momentum) if cycle_momentum else None
        for place, group in enumerate(optimizer.param_groups):
            peak = max_lr[place] if isinstance(max_lr, Sequence) else max_lr
            group["initial_lr"] = peak / div_factor
        super().__init__(optimizer)

    def _along(self, points: tuple[float, float, float]) -> float:
        t, peak = self.last_epoch, self._peak
        if t <= peak:
            return self._curve(points[0], points[1], t / peak if peak else 1)
        return self._curve(points[1], points[2], (t - peak) / (self.total_steps - 1 - peak))

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ArgumentError(f"OneCycleLR has only {self.total_steps} steps")
        for group in self.optimizer.param_groups:
            if self._momenta and "betas" in group:
                group["betas"] = self._along(self._momenta), group["betas"][1]
            elif self._momenta:
                group["momentum"] = self._along(self._momenta)
        return [base * self._along(self._factors) for base in self.base_lrs]


class SequentialLR(LRScheduler):
    """Each schedule in turn; the next starts from its own t = 0 at each milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ArgumentError("SequentialLR needs a milestone between each two schedules")
        self._schedulers, self.milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        turn = bisect_right(self.milestones, self.last_epoch)
        inner = self._schedulers[turn]
        inner.last_epoch = self.last_epoch - [0, *self.milestones][turn]
        if inner.last_epoch == 0:
            self._set_rates(self.base_lrs)
        return inner.get_lr()


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-8,
    ) -> None:
        self._sign = choose("mode", mode, {"min": 1, "max": -1})
        self._is_relative = choose("threshold_mode", threshold_mode, {"rel": True, "abs": False})
        self._factor, self._min_lr, self._eps = factor, min_lr, eps
        self.patience, self.threshold, self.cooldown = patience, threshold, cooldown
        self.best, self.num_bad_epochs, self.cooldown_counter = self._sign * inf, 0, 0
        super().__init__(optimizer)

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        value, margin = float(metrics), self._sign * self.threshold
        bar = self.best * (1 - margin) if self._is_relative else self.best - margin
        is_better = self._sign * value < self._sign * bar
        self.last_epoch += 1
        self.best = value if is_better else self.best
        self.num_bad_epochs = 0 if is_better or self.cooldown_counter else self.num_bad_epochs + 1
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self.num_bad_epochs > self.patience:
            pairs = [(rate, max(rate * self._factor, self._min_lr)) for rate in self.get_last_lr()]
            self._set_rates(new if old - new > self._eps else old for old, new in pairs)
            self.num_bad_epochs, self.cooldown_counter = 0, self.cooldown
