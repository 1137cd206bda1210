"""Ops in terms of PyTorch's others, where it has no decomposition of its own that will do.

Each function takes the op's arguments, as tensors. One whose result's size depends on data reads
that size, as any code may. It returns NotImplemented for a form that it leaves to others.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .table import Function

COMPOSED: dict[str, Callable[..., Any]] = {
    "equal": lambda x, other: x.shape == other.shape and bool(x.eq(other).all()),
    "allclose": lambda *operands: bool(torch.isclose(*operands).all()),
    "fmax": lambda x, other: torch.where((x >= other) | other.isnan(), x, other),
    "fmin": lambda x, other: torch.where((x <= other) | other.isnan(), x, other),
    "hypot": lambda x, other: torch.stack(torch.broadcast_tensors(x, other)).norm(dim=0),
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "_cdist_forward": lambda x, other, p, _: (x.unsqueeze(-2) - other.unsqueeze(-3)).norm(p, -1),
}


def composes(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMPOSED.update(dict.fromkeys(names, function))
        return function

    return register


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(indices: list[Any]) -> list[Tensor | None]:
    parts = [index.nonzero().unbind(1) if _is_mask(index) else [index] for index in indices]
    return [each for part in parts for each in part]


@composes("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    flags = x.ne(0).reshape(-1).int()
    position = flags.sort(descending=True, stable=True).indices[: int(flags.sum()), None]
    columns = [position[:, :0]]
    for size in reversed(x.shape):
        columns.insert(0, position % size)
        position = position // size
    return torch.cat(columns, 1)


@composes("index")
def _index(x: Tensor, indices: list[Tensor | None]) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    return torch.ops.aten.index(x, _without_masks(indices))


@composes("index_put", "_index_put_impl")
def _index_put(
    x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    *skipped, mask = indices
    if values.numel() != 1 or mask is None or any(each is not None for each in skipped):
        return torch.ops.aten.index_put(x, _without_masks(indices), values, accumulate)
    mask = mask.bool().reshape(mask.shape + (1,) * (x.dim() - len(skipped) - mask.dim()))
    value = values.reshape(()).to(x.dtype)
    return torch.where(mask, x + value if accumulate else value, x)


@composes("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, mask.reshape(-1).nonzero().reshape(-1))


@composes("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    position = (mask.reshape(-1).cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.reshape(-1).index_select(0, position).reshape(x.shape), x)


@composes("unique_consecutive")
def _unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if dim is not None:
        return NotImplemented
    flat = x.reshape(-1)
    is_first = (flat != flat.roll(1)) | (torch.arange(len(flat)) == 0)
    values, run = flat[is_first], is_first.cumsum(0) - 1
    counts = run.new_zeros(len(values)).index_add(0, run, torch.ones_like(run))
    return values, run.reshape(x.shape), counts


@composes("_unique2")
def _unique(x: Tensor, *options: bool) -> Any:
    ordered, places = x.reshape(-1).sort()
    values, run, counts = _unique_consecutive(ordered)
    return values, run.scatter(0, places, run).reshape(x.shape), counts


@composes("repeat_interleave")
def _repeat_interleave(counts: Tensor, *others: Any, output_size: int | None = None) -> Any:
    if others:
        return NotImplemented
    positions = torch.arange(int(counts.sum()) if output_size is None else output_size)
    return torch.searchsorted(counts.cumsum(0), positions, right=True).to(counts.dtype)


@composes("searchsorted")
def _search_sorted(
    bounds: Tensor,
    x: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,  # counting needs no order
) -> Tensor:
    x, bounds = torch.as_tensor(x)[..., None], bounds if bounds.dim() == 1 else bounds[..., None, :]
    beyond = bounds > x if right or side == "right" else bounds >= x
    return beyond.logical_not().sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


@composes("kthvalue")
def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    found = (each.narrow(dim, k - 1, 1) if x.dim() else each for each in x.topk(k, dim, False))
    return tuple(each if keepdim else each.squeeze(dim) for each in found)


@composes("median")
def _median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return x.reshape(-1).median(0).values
    value, position = x.kthvalue((x.shape[dim] + 1) // 2 if x.dim() else 1, dim, keepdim)
    return value.where(~x.isnan().any(dim, keepdim), x.amax(dim, keepdim)), position


@composes("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    count = len(offsets) - include_last_offset
    rows = functional.embedding(indices, weight, scale_grad_by_freq=scale_grad_by_freq)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    bags = torch.searchsorted(offsets, torch.arange(len(indices)), right=True) - 1
    bags = bags.masked_fill(indices == padding_idx, count)  # one more, which is dropped
    sums = rows.new_zeros(count + 1, rows.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return sums[:count].clone(), *(indices.new_empty(0) for _ in range(3))


@composes("_ctc_loss")
def _ctc_loss(
    log_probs: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: int = 0, *_: Any
) -> Any:
    """The forward algorithm, with a blank before, between and after the labels."""
    impossible = -1e30  # -infinity would make the gradient NaN
    frames, lengths = torch.as_tensor(frames)[:, None], torch.as_tensor(lengths)[:, None]
    if targets.dim() == 1:
        starts = lengths.cumsum(0) - lengths
        targets = targets[(starts + torch.arange(int(lengths.max()))).clamp(max=len(targets) - 1)]
    targets = targets.long().masked_fill(torch.arange(targets.shape[1]) >= lengths, blank)
    labels = functional.pad(
        functional.pad(targets[..., None], (1, 0), value=blank).flatten(1), (0, 1), value=blank
    )
    may_skip = labels != functional.pad(labels, (2, 0), value=blank)[:, :-2]
    scores = log_probs.gather(2, labels.expand(len(log_probs), -1, -1)).clamp(min=impossible)
    paths = functional.pad(
        scores.new_zeros(len(labels), 1), (0, labels.shape[1] - 1), value=impossible
    )
    for frame, score in enumerate(scores):
        moved = functional.pad(paths, (2, 0), value=impossible)
        ways = paths, moved[:, 1:-1], moved[:, :-2].where(may_skip, impossible)
        paths = (torch.stack(ways).logsumexp(0) + score).where(frame < frames, paths)
    ends = functional.pad(paths, (1, 0), value=impossible).gather(1, 2 * lengths + torch.arange(2))
    loss = -ends.logsumexp(1)
    return loss.where(loss < -impossible / 2, math.inf), log_probs.new_empty(0)


@composes("_native_multi_head_attention")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """This and the next are the fast paths of nn.Transformer's layers, which Dynamo records."""
    q, k, v = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    )
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        scores = scores.masked_fill(
            mask[:, None, None] != 0 if mask_type == 1 else mask != 0, -math.inf
        )
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if average_weights else weights) if need_weights else None


@composes("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    attention, (is_gelu, norms_first, epsilon), norms = rest[:4], rest[4:7], (rest[7:9], rest[9:11])
    up, down, (mask, mask_type) = rest[11:13], rest[13:15], (*rest[15:], None, None)[:2]
    activate = functional.gelu if is_gelu else functional.relu
    parts: tuple[Callable[[Tensor], Tensor], ...] = (
        lambda x: torch._native_multi_head_attention(
            x, x, x, width, heads, *attention, mask, False, False, mask_type
        )[0],
        lambda x: functional.linear(activate(functional.linear(x, *up)), *down),
    )
    for part, norm in zip(parts, norms):
        x = x + part(functional.layer_norm(x, (width,), *norm, epsilon) if norms_first else x)
        x = x if norms_first else functional.layer_norm(x, (width,), *norm, epsilon)
    return x
