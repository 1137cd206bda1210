"""Normalisations. Each is the library's one op, over other axes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from ..._arrays import to_shape
from ..._c import CData, ffi, lib
from ..._errors import ArgumentError
from ..._lazy.node import Node, apply, apply_many, detach
from ..._tensor import Tensor
from ..._tensor.handle import blank, wrap
from ..._tensor.modes import no_grad
from ..._tensor.operands import TensorLike, as_handle, layer_operands, node_of, sizes_of

__all__ = ["layer_norm", "rms_norm", "group_norm", "batch_norm", "normalize", "cosine_similarity"]


def _normalize(
    x: CData, scale: CData, shift: CData, method: int, axes: tuple[int, ...], eps: float
) -> list[CData]:
    statistics = ffi.new("tn_node[2]")
    return [lib.tn_normalize(x, scale, shift, method, to_shape(axes), eps, statistics), *statistics]


def _over_last_axes(
    method: int, nodes: list[Node | None], normalized_shape: int | Sequence[int], eps: float
) -> Tensor:
    shape = sizes_of([normalized_shape])
    if nodes[0] and nodes[0].shape[-len(shape) :] != shape:
        raise ArgumentError(f"an input of {nodes[0].shape} does not end with {shape}")
    return wrap(apply_many(_normalize, nodes, method, tuple(range(-len(shape), 0)), eps)[0])


def layer_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike = None,
    bias: TensorLike = None,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axes."""
    nodes = layer_operands(input, weight, bias)
    return _over_last_axes(lib.TN_METHOD_STANDARD, nodes, normalized_shape, eps)


def rms_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike = None,
    eps: float | None = None,
) -> Tensor:
    """x / sqrt(mean(x^2) + eps) * weight. The default is the epsilon of the type computed in."""
    if eps is None:
        eps = float(np.finfo(np.promote_types(as_handle(input).dtype, np.float32)).eps)
    nodes = layer_operands(input, weight, None)
    return _over_last_axes(lib.TN_METHOD_RMS, nodes, normalized_shape, eps)


def _reshaped(nodes: list[Node | None], shape: tuple[int, ...]) -> list[Node | None]:
    return [node and apply(lib.tn_reshape, [node], shape) for node in nodes]


def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike = None,
    bias: TensorLike = None,
    eps: float = 1e-5,
) -> Tensor:
    """Of [N, C, ...], over each group of channels of each sample."""
    x, *affine = layer_operands(input, weight, bias)
    assert x
    if len(x.shape) < 2 or x.shape[1] % num_groups:
        raise ArgumentError(f"the channels of {x.shape} do not divide into {num_groups} groups")
    grouped = num_groups, x.shape[1] // num_groups
    nodes = _reshaped([x], (x.shape[0], *grouped, prod(x.shape[2:]))) + _reshaped(
        affine, (*grouped, 1)
    )
    y = apply_many(_normalize, nodes, lib.TN_METHOD_STANDARD, (2, 3), eps)[0]
    return wrap(apply(lib.tn_reshape, [y], x.shape))


def batch_norm(
    input: TensorLike,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: TensorLike = None,
    bias: TensorLike = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Of [N, C, ...]. Training uses the batch's statistics, and moves the running ones to them."""
    x, *affine = layer_operands(input, weight, bias)
    assert x
    if not training:
        running = [detach(node_of(running_mean)), detach(node_of(running_var))]
        return wrap(apply(lib.tn_normalize_channels, [x, *running, *affine], eps))
    count = prod(x.shape[:1] + x.shape[2:])
    if count < 2 or len(x.shape) < 2:
        raise ArgumentError(f"training needs more than one value for each channel, not {x.shape}")
    nodes = [x, *_reshaped(affine, (-1,) + (1,) * (len(x.shape) - 2))]
    axes = 0, *range(2, len(x.shape))
    y, mean, variance = map(blank, apply_many(_normalize, nodes, lib.TN_METHOD_STANDARD, axes, eps))
    with no_grad():
        for kept, seen, factor in (
            (running_mean, mean, 1),
            (running_var, variance, count / (count - 1)),
        ):
            if kept is not None:
                kept.copy_(kept * (1 - momentum) + seen.flatten() * (factor * momentum))
    return y


def normalize(input: TensorLike, p: float = 2, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """x / max(norm(x), eps)"""
    x = as_handle(input)
    return x / x.norm(p, dim, True).clamp(min=eps)


def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    shape = np.broadcast_shapes(x1.shape, x2.shape)
    a, b = (normalize(as_handle(x).expand(shape), 2, dim, eps) for x in (x1, x2))
    return (a * b).sum(dim)
