"""Linear layers, embeddings, dropout, and the layers that only reshape.

A layer with weights takes `device` and `dtype` as further keywords.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._tensor import Tensor
from . import functional as F
from . import init
from .module import Module
from .parameter import Parameter, filled

__all__ = [
    "Linear", "SparseLinear", "SwiGLUFeedForward", "Embedding", "Dropout", "Dropout1d", "Dropout2d",
    "Identity", "Flatten", "Unflatten",
]  # fmt: skip


class Linear(Module):
    """y = x W' + b: [..., in_features] -> [..., out_features].

    weight [out_features, in_features] and bias start uniform within 1 / sqrt(in_features).
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, **place: Any
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(filled(0, out_features, in_features, **place))
        self.bias = Parameter(filled(0, out_features, **place)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._within_root(self.in_features, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class SparseLinear(Module):
    """Linear, for inputs given as the list of those that are 1: [B, K] -> [B, out_features].

    The first -1 ends a list. weight is [in_features, out_features], and starts as Linear's.
    """

    def __init__(self, in_features: int, out_features: int, **place: Any) -> None:
        super().__init__()
        self.weight = Parameter(filled(0, in_features, out_features, **place))
        self.bias = Parameter(filled(0, out_features, **place))
        init._within_root(in_features, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.sparse_linear(input, self.weight, self.bias)


class SwiGLUFeedForward(Module):
    """down(silu(gate(x)) * up(x)), three Linear layers without bias: [..., D] -> [..., D]."""

    def __init__(self, features: int, hidden: int, **place: Any) -> None:
        super().__init__()
        self.gate = Linear(features, hidden, False, **place)
        self.up = Linear(features, hidden, False, **place)
        self.down = Linear(hidden, features, False, **place)

    def forward(self, input: Tensor) -> Any:
        return self.down(F.swiglu(self.gate(input), self.up(input)))


class Embedding(Module):
    """y = weight[x]: [...] -> [..., embedding_dim].

    weight [num_embeddings, embedding_dim] starts standard normal. The row padding_idx starts as
    zeros, and is not trained.
    """

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, **place: Any
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.weight = Parameter(filled(0, num_embeddings, embedding_dim, **place))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            rows = self.weight.numpy()
            rows[self.padding_idx] = 0
            self.weight.data.copy_(rows)

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None
    ) -> Embedding:
        layer = cls(embeddings.shape[0], embeddings.shape[1], padding_idx)
        layer.weight = Parameter(embeddings, not freeze)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class Dropout(Module):
    """In training, zeroes each element with probability p, and divides the rest by 1 - p."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(Dropout):
    """Dropout of whole channels of [N, C, L]."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training)


class Dropout2d(Dropout):
    """Dropout of whole channels of [N, C, H, W]."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training)


class Identity(Module):
    """y = x. It ignores its arguments, so it can stand in for any layer."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Module):
    """Joins the axes from start_dim to end_dim."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits an axis into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
