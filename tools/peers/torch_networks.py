"""ResNet and GPT-2 in PyTorch, as tools/tenon/networks.c builds them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def normalized_convolution(inputs: int, outputs: int, extent: int, stride: int) -> Any:
    convolution = nn.Conv2d(inputs, outputs, extent, stride, extent // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):  # type: ignore
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        widens = inputs != outputs
        self.first = normalized_convolution(inputs, outputs, 3, 2 if widens else 1)
        self.second = normalized_convolution(outputs, outputs, 3, 1)
        self.shortcut = normalized_convolution(inputs, outputs, 1, 2) if widens else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def residual_network(blocks: int, classes: int) -> Any:
    """With that many blocks in each of its four stages."""
    channels = [64] + [64 << stage for stage in range(4) for _ in range(blocks)]
    return nn.Sequential(
        normalized_convolution(3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *map(ResidualBlock, channels, channels[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(channels[-1], classes),
    )


class TransformerBlock(nn.Module):  # type: ignore
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project(x).chunk(3, 2)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.join(y.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Gpt(nn.Module):  # type: ignore
    def __init__(self, layers: int, width: int, heads: int, tokens: int, vocabulary: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(tokens, width)
        for table in self.words, self.places:
            nn.init.normal_(table.weight, std=0.02)
        self.blocks = nn.ModuleList(TransformerBlock(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, recompute: bool) -> Tensor:
        x = self.words(tokens) + self.places.weight
        for block in self.blocks:
            if recompute:
                x = checkpoint(block, x, use_reentrant=False, preserve_rng_state=False)
            else:
                x = block(x)
        return functional.linear(self.norm(x), self.words.weight)


def rotate(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, first * sines + second * cosines], -1)


class LlamaBlock(nn.Module):  # type: ignore
    """Projections that read the same input are one product, as in PyTorch's fastest decoders."""

    def __init__(self, width: int, heads: int, key_heads: int, hidden: int) -> None:
        super().__init__()
        self.size, self.heads = width // heads, [heads, key_heads, key_heads]
        self.attention_norm, self.feed_forward_norm = (nn.RMSNorm(width, 1e-5) for _ in range(2))
        self.project = nn.Linear(width, sum(self.heads) * self.size, bias=False)
        self.join = nn.Linear(width, width, bias=False)
        self.widen = nn.Linear(width, 2 * hidden, bias=False)
        self.narrow = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, *turn: Tensor) -> Tensor:
        """x holds one token or all: the last of those that the caches have rows for."""
        count = x.shape[1]
        parts = self.project(self.attention_norm(x)).unflatten(2, (-1, self.size)).transpose(1, 2)
        q, k, v = parts.split(self.heads, 1)
        keys[:, :, -count:], values[:, :, -count:] = rotate(k, *turn), v
        y = functional.scaled_dot_product_attention(
            rotate(q, *turn), keys, values, is_causal=count > 1, enable_gqa=True
        )
        x = x + self.join(y.transpose(1, 2).flatten(2))
        gate, up = self.widen(self.feed_forward_norm(x)).chunk(2, -1)
        return x + self.narrow(functional.silu(gate) * up)


class Llama(nn.Module):  # type: ignore
    def __init__(self, layers: int, vocabulary: int, width: int, *block_sizes: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.words.weight, std=0.02)
        self.blocks = nn.ModuleList(LlamaBlock(width, *block_sizes) for _ in range(layers))
        self.norm = nn.RMSNorm(width, 1e-5)

    def forward(self, tokens: Tensor, caches: list[list[Tensor]], *turn: Tensor) -> Tensor:
        """The likeliest next tokens."""
        x = self.words(tokens)
        for block, cache in zip(self.blocks, caches):
            x = block(x, *cache, *turn)
        return functional.linear(self.norm(x[:, -1]), self.words.weight).argmax(-1)
