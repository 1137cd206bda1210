"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from warnings import warn

from ..._c import lib
from ..._dtypes import FLOATS
from ..._errors import ArgumentError
from ..._lazy.node import apply
from ..._tensor import Tensor
from ..._tensor.arithmetic import where
from ..._tensor.handle import wrap
from ..._tensor.indexing import index_node
from ..._tensor.operands import TensorLike, as_handle, choose, floating, typed
from ._basic import softplus

__all__ = [
    "nll_loss", "cross_entropy", "mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div",
]  # fmt: skip

_REDUCTIONS = {"mean": lib.TN_LOSS_MEAN, "sum": lib.TN_LOSS_SUM, "none": lib.TN_LOSS_EACH}


def _reduced(losses: Tensor, reduction: str, total_weight: Tensor | None = None) -> Tensor:
    choose("reduction", reduction, _REDUCTIONS)
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def _like(value: TensorLike, x: Tensor) -> Tensor:
    """Targets and weights take the input's type, though never one of 16 bits."""
    return wrap(typed(value, lib.tn_type_widen(x._type)))


def _classes_last(input: TensorLike) -> Tensor:
    x = wrap(floating(input))
    return x.movedim(1, -1) if x.ndim > 2 else x


def _labelled_loss(
    logs: Tensor,
    target: TensorLike,
    weight: TensorLike,
    ignored: int,
    reduction: str,
    smoothing: float = 0,
) -> Tensor:
    labels = wrap(index_node(target))
    if labels.shape != logs.shape[:-1]:
        raise ArgumentError(f"there are labels of {labels.shape} for rows of {logs.shape[:-1]}")
    is_ignored = labels == ignored
    labels = labels.masked_fill(is_ignored, 0)
    weights = logs.new_ones(logs.shape[-1]) if weight is None else _like(weight, logs)
    own = weights.index_select(0, labels)
    losses = -logs.gather(-1, labels[..., None]).squeeze(-1) * own
    if smoothing:
        losses = losses * (1 - smoothing) - (logs * weights).mean(-1) * smoothing
    return _reduced(
        losses.masked_fill(is_ignored, 0), reduction, own.masked_fill(is_ignored, 0).sum()
    )


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """-input[label], of log-probabilities [N, C, ...] and labels [N, ...]."""
    return _labelled_loss(_classes_last(input), target, weight, ignore_index, reduction)


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0,
) -> Tensor:
    """Of logits [N, C, ...], and either labels [N, ...] or probabilities like the logits."""
    logits, targets = _classes_last(input), as_handle(target)
    if targets._type in FLOATS and targets.ndim == logits.ndim:
        shares = (
            _like(_classes_last(targets), logits) * (1 - label_smoothing)
            + label_smoothing / logits.shape[-1]
        )
        shares = shares if weight is None else shares * _like(weight, logits)
        return _reduced(-(shares * logits.log_softmax(-1)).sum(-1), reduction)
    if weight is not None:
        return _labelled_loss(
            logits.log_softmax(-1), targets, weight, ignore_index, reduction, label_smoothing
        )
    options = ignore_index, label_smoothing, choose("reduction", reduction, _REDUCTIONS)
    nodes = [logits._operand(), index_node(targets)]
    return wrap(apply(lib.tn_softmax_crossentropy_with, nodes, *options))


def _difference(input: TensorLike, target: TensorLike) -> Tensor:
    x = wrap(floating(input))
    y = _like(target, x)
    if x.shape != y.shape:
        warn(f"the target is {y.shape} and the input {x.shape}, so they broadcast", stacklevel=3)
    return _like(x, x) - y


def mse_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    return _reduced(_difference(input, target).square(), reduction)


def l1_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    return _reduced(_difference(input, target).abs(), reduction)


def huber_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1
) -> Tensor:
    """d^2 / 2 up to |d| = delta, and linear from there."""
    size = _difference(input, target).abs()
    return _reduced(where(size < delta, size.square() / 2, (size - delta / 2) * delta), reduction)


def smooth_l1_loss(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1
) -> Tensor:
    """huber_loss / beta"""
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


def _pair(input: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor]:
    x = wrap(floating(input))
    x, y = _like(x, x), _like(target, x)
    if x.shape != y.shape:
        raise ArgumentError(f"the target is {y.shape}, but the input {x.shape}")
    return x, y


def _floored_log(x: Tensor) -> Tensor:
    """At least -100, as in PyTorch, with a gradient that stays finite at 0."""
    is_zero = x == 0
    return x.masked_fill(is_zero, 1).log().masked_fill(is_zero, -100).clamp(min=-100)


def binary_cross_entropy(
    input: TensorLike, target: TensorLike, weight: TensorLike = None, *, reduction: str = "mean"
) -> Tensor:
    """-y log(p) - (1 - y) log(1 - p)"""
    p, y = _pair(input, target)
    losses = -y * _floored_log(p) - (1 - y) * _floored_log(1 - p)
    return _reduced(losses if weight is None else losses * _like(weight, p), reduction)


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike = None,
) -> Tensor:
    """The same for p = sigmoid(input), with pos_weight on the first term."""
    x, y = _pair(input, target)
    positive = y if pos_weight is None else y * _like(pos_weight, x)
    losses = positive * softplus(-x) + (1 - y) * softplus(x)
    return _reduced(losses if weight is None else losses * _like(weight, x), reduction)


def kl_div(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """y (log(y) - input). "batchmean" divides the sum by the size of the first axis."""
    x, y = _pair(input, target)
    losses = y.exp() * (y - x) if log_target else y * (y.masked_fill(y == 0, 1).log() - x)
    return losses.sum() / len(x) if reduction == "batchmean" else _reduced(losses, reduction)
