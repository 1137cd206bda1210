"""The ops whose result's size or Python value depends on data, in terms of reading one number."""

from typing import Any

import torch
from torch import Tensor


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _nonzero(x: Tensor) -> Tensor:
    flags = x.ne(0).reshape(-1).int()
    position = flags.sort(descending=True, stable=True).indices[: int(flags.sum())]
    columns: list[Tensor] = []
    for size in reversed(x.shape):
        columns.insert(0, position % size)
        position = position // size
    return torch.stack(columns, 1) if columns else position[:, None][:, :0]


def _without_masks(indices: list[Any]) -> list[Tensor | None]:
    return [
        each
        for index in indices
        for each in (index.nonzero().unbind(1) if _is_mask(index) else [index])
    ]


def _index_put(
    x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False, *_: Any
) -> Tensor:
    *skipped, mask = indices
    if values.numel() > 1 or mask is None or any(each is not None for each in skipped):
        return torch.ops.aten.index_put(x, _without_masks(indices), values, accumulate)
    mask = mask.bool().reshape(*mask.shape, *(1,) * (x.dim() - len(skipped) - mask.dim()))
    value = values.reshape(()).to(x.dtype)
    return torch.where(mask, x + value if accumulate else value, x)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, mask.reshape(-1).nonzero().reshape(-1))


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    position = (mask.reshape(-1).cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.reshape(-1).index_select(0, position).reshape(x.shape), x)


def _repeat_interleave(counts: Tensor, output_size: int | None = None) -> Tensor:
    positions = torch.arange(int(counts.sum()) if output_size is None else output_size)
    return (counts.cumsum(0) <= positions[:, None]).sum(1).to(counts.dtype)


def depends_on_data(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The op's result, or NotImplemented if it is no such op."""
    if name in ("index", "index_put", "_index_put_impl") and any(map(_is_mask, args[1])):
        if name == "index":
            return torch.ops.aten.index(args[0], _without_masks(args[1]))
        return _index_put(*args)
    if name == "repeat_interleave" and len(args) == 1:
        return _repeat_interleave(*args, **kwargs)
    if name == "equal":
        return args[0].shape == args[1].shape and bool(args[0].eq(args[1]).all())
    if name == "allclose":
        return bool(torch.isclose(*args, **kwargs).all())
    if name == "nonzero":
        return _nonzero(*args)
    if name == "masked_select":
        return _masked_select(*args)
    return _masked_scatter(*args) if name == "masked_scatter" else NotImplemented
