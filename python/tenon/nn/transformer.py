"""Attention with several heads, and a transformer's layers and stacks."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from math import inf, sqrt
from typing import Any

from .._errors import ArgumentError
from .._tensor import Tensor
from .._tensor.creation import full
from .._tensor.operands import as_handle, choose
from . import functional as F
from . import init
from .containers import ModuleList
from .linear import Dropout, Linear
from .module import Module
from .norms import LayerNorm
from .parameter import Parameter, filled

__all__ = [
    "MultiheadAttention", "TransformerEncoderLayer", "TransformerDecoderLayer",
    "TransformerEncoder", "TransformerDecoder", "Transformer",
]  # fmt: skip


def _additive(mask: Any, like: Tensor) -> Tensor:
    """A bool mask is true where a key is hidden."""
    given = as_handle(mask)
    return given if given.is_floating_point() else like.new_zeros(()).masked_fill(given, -inf)


class MultiheadAttention(Module):
    """out_proj of softmax(q k' / sqrt(D)) v for each head of D features.

    query [L, B, E], key and value [S, B, E] -> [L, B, E], and the weights [B, L, S] if they are
    needed. Without them, the scores are never stored. in_proj_weight [3E, E] starts by Xavier's
    uniform rule, and the biases as zeros. Keys or values of another width, kdim or vdim, split it
    into q_proj_weight, k_proj_weight and v_proj_weight.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        **place: Any,
    ) -> None:
        super().__init__()
        if embed_dim % num_heads:
            raise ArgumentError(f"{embed_dim} features do not divide into {num_heads} heads")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first

        def matrix(*shape: int) -> Any:
            return init.xavier_uniform_(Parameter(filled(0, *shape, **place)))

        widths = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.in_proj_weight = matrix(3 * embed_dim, embed_dim) if len(set(widths)) == 1 else None
        if self.in_proj_weight is None:
            matrices = [matrix(embed_dim, width) for width in widths]
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = matrices
        self.in_proj_bias = Parameter(filled(0, 3 * embed_dim, **place)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, **place)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _heads(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Each as [B, H, length, D]."""
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            parts = F.linear(query, weight, bias).chunk(3, -1)
        else:
            biases = [None] * 3 if bias is None else bias.chunk(3)
            if weight is None:
                weights: Any = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
            else:
                weights = weight.chunk(3)
            parts = tuple(map(F.linear, (query, key, value), weights, biases))
        batched = [
            x[None] if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1) for x in parts
        ]
        return [x.unflatten(-1, (self.num_heads, -1)).transpose(1, 2) for x in batched]

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        q, k, v = self._heads(query, key, value)
        masks = []
        if attn_mask is not None and not is_causal:
            mask = _additive(attn_mask, q)
            masks.append(mask if mask.ndim == 2 else mask.unflatten(0, q.shape[:2]))
        if key_padding_mask is not None:
            masks.append(_additive(key_padding_mask, q)[..., None, None, :])
        added = sum(masks[1:], masks[0]) if masks else None
        p, weights = self.dropout if self.training else 0, None
        if need_weights:
            scores = q @ k.mT / sqrt(q.shape[-1]) + (0 if added is None else added)
            if is_causal:
                scores = scores + full(scores.shape[-2:], -inf).triu(1)
            weights = F.dropout(scores.softmax(-1), p)
            y, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
        else:
            y = F.scaled_dot_product_attention(q, k, v, added, p, is_causal)
        y = self.out_proj(y.transpose(1, 2).flatten(2))
        if query.ndim == 2:
            return y[0], None if weights is None else weights[0]
        return y if self.batch_first else y.transpose(0, 1), weights


class _Layer(Module):
    """Each part is norm(x + dropout(part(x))), or x + dropout(part(norm(x))) with norm_first."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        **place: Any,
    ) -> None:
        super().__init__()
        for name in self._attentions:
            setattr(
                self,
                name,
                MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, **place),
            )
        self.linear1 = Linear(d_model, dim_feedforward, bias, **place)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, **place)
        for number in range(1, len(self._attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias, **place))
        self.norm_first = norm_first
        named: dict[str, Any] = {"relu": F.relu, "gelu": F.gelu}
        self.activation = (
            activation if callable(activation) else choose("activation", activation, named)
        )

    def _residual(self, x: Tensor, norm: Module, part: Callable[[Tensor], Tensor]) -> Any:
        return (
            x + self.dropout(part(norm(x))) if self.norm_first else norm(x + self.dropout(part(x)))
        )

    def _attend(self, x: Tensor, mask: Any, padding: Any, is_causal: bool | None) -> Any:
        def part(h: Tensor) -> Any:
            return self.self_attn(h, h, h, padding, False, mask, is_causal=bool(is_causal))[0]

        return self._residual(x, self.norm1, part)

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention, then linear2(activation(linear1(x))): [L, B, d_model] -> the same."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool | None = False,
    ) -> Any:
        x = self._attend(src, src_mask, src_key_padding_mask, is_causal)
        return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """The encoder's layer, with attention to memory [S, B, d_model] between its two parts."""

    _attentions = "self_attn", "multihead_attn"

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool | None = False,
    ) -> Any:
        def recall(h: Tensor) -> Any:
            return self.multihead_attn(
                h, memory, memory, memory_key_padding_mask, False, memory_mask
            )[0]

        x = self._attend(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        return self._residual(self._residual(x, self.norm2, recall), self.norm3, self._feed_forward)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList([deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *arguments: Any, **keywords: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *arguments, **keywords)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer, which start with its weights, and then an optional norm."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool | None = None,
    ) -> Any:
        return self._through(src, mask, src_key_padding_mask, is_causal)


class TransformerDecoder(_Stack):
    """The same for a decoder's layer, with its arguments."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Tensor, *arguments: Any, **keywords: Any) -> Any:
        return self._through(tgt, *arguments, **keywords)


class Transformer(Module):
    """An encoder and a decoder, each with a last norm: src [S, B, E], tgt [T, B, E] -> [T, B, E].

    Further keywords are the layers'. Matrices start by Xavier's uniform rule.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        **options: Any,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        settings = d_model, nhead, dim_feedforward, dropout, activation
        encoding = TransformerEncoderLayer(*settings, **options)
        decoding = TransformerDecoderLayer(*settings, **options)
        self.encoder = TransformerEncoder(encoding, num_encoder_layers, deepcopy(encoding.norm1))
        self.decoder = TransformerDecoder(decoding, num_decoder_layers, deepcopy(decoding.norm1))
        for weight in self.parameters():
            if weight.ndim > 1:
                init.xavier_uniform_(weight)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        paddings = tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, tgt_mask, memory_mask, *paddings, tgt_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """[sz, sz]: -inf above the diagonal, and otherwise 0."""
        return full((sz, sz), -inf, device=device, dtype=dtype).triu(1)
