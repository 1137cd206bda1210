"""Normalisations: (x - mean) / sqrt(variance + eps) * weight + bias, over different axes.

weight starts as ones, and bias as zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._dtypes import int64
from .._errors import ArgumentError
from .._tensor import Tensor
from .._tensor.operands import sizes_of
from . import functional as F
from . import init
from .module import Module
from .parameter import Parameter, filled

__all__ = [
    "LayerNorm", "RMSNorm", "GroupNorm", "InstanceNorm2d", "BatchNorm1d", "BatchNorm2d",
    "BatchNorm3d",
]  # fmt: skip


class _Affine(Module):
    def __init__(
        self, shape: Sequence[int], weight: bool, bias: bool, place: dict[str, Any]
    ) -> None:
        super().__init__()
        self.weight = Parameter(filled(1, *shape, **place)) if weight else None
        self.bias = Parameter(filled(0, *shape, **place)) if weight and bias else None

    def reset_parameters(self) -> None:
        for name, tensor in (*self.named_parameters(), *self.named_buffers()):
            init.constant_(tensor, name in ("weight", "running_var"))


class LayerNorm(_Affine):
    """Over the last axes, which are normalized_shape, as are weight and bias."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        **place: Any,
    ) -> None:
        super().__init__(sizes_of([normalized_shape]), elementwise_affine, bias, place)
        self.normalized_shape, self.eps = sizes_of([normalized_shape]), eps

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """LayerNorm with a mean of 0, and without bias."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        **place: Any,
    ) -> None:
        super().__init__(sizes_of([normalized_shape]), elementwise_affine, False, place)
        self.normalized_shape, self.eps = sizes_of([normalized_shape]), eps

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """Over each group of channels in each sample of [N, C, ...]. weight and bias are [C]."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        **place: Any,
    ) -> None:
        super().__init__([num_channels], affine, True, place)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm2d(GroupNorm):
    """Over each channel of each sample of [N, C, H, W]."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, *, affine: bool = False, **place: Any
    ) -> None:
        super().__init__(num_features, num_features, eps, affine, **place)


class _BatchNorm(_Affine):
    """Over all axes but C: by the batch's statistics in training, and by running ones otherwise.

    running_mean starts at 0 and running_var at 1. Each training call moves them by `momentum`, or
    for None keeps them the average of all calls.
    """

    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        **place: Any,
    ) -> None:
        super().__init__([num_features], affine, True, place)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        for name, first in {
            "running_mean": filled(0, num_features, **place),
            "running_var": filled(1, num_features, **place),
            "num_batches_tracked": filled(0, device=place.get("device"), dtype=int64),
        }.items():
            self.register_buffer(name, first if track_running_stats else None)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks or input.shape[1] != self.num_features:
            raise ArgumentError(
                f"{type(self).__name__}({self.num_features}) cannot take {input.shape}"
            )
        running, momentum = (self.running_mean, self.running_var), self.momentum or 0
        if self.training and not self.track_running_stats:
            running = None, None
        elif self.training:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / self.num_batches_tracked.to(self.running_mean.dtype)
        uses_batch = self.training or running[0] is None
        return F.batch_norm(input, *running, self.weight, self.bias, uses_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Batch norm of [N, C] or [N, C, L]."""

    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    """Batch norm of [N, C, H, W]."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch norm of [N, C, D, H, W]."""

    _ranks = (5,)
