"""The ops of layers: products, attention, convolutions, pools, normalisations and sampling."""

from collections.abc import Sequence
from math import prod

import torch

from ..._c import CData, ffi, lib, sized
from ..._errors import UnsupportedError
from .._nodes import Node, Shape, constant, tn
from .reductions import reduce, safe_softmax
from .table import Call, translates

Sizes = Sequence[int]


def _unrounded(bias: Node) -> Node:
    """Autocast rounds a bias, which would cost a 16-bit copy, although it is added in f32."""
    return bias.uncast if bias.uncast.dtype == torch.float32 else bias


@translates("mm", "bmm")
def _product(call: Call, x: Node, mat2: Node) -> Node:
    return tn.matmul(x, mat2)


@translates("addmm")
def _affine(call: Call, x: Node, mat1: Node, mat2: Node, beta: float, alpha: float) -> Node:
    return tn.gemm(mat1, mat2, _unrounded(x), alpha, beta, 0)


@translates("_grouped_mm")
def _grouped_product(call: Call, x: Node, mat2: Node, offs: Node | None, bias: Node | None) -> Node:
    """A mixture of experts. Each multiplies all the rows, as its share varies from run to run."""
    if not offs or bias or (x.rank, mat2.rank) != (2, 3):
        raise UnsupportedError("other than of rows by experts")
    experts, rows = mat2.shape[0], x.positions(x.shape[0], 0, 2)
    own = reduce(~(rows < offs.reshape(1, experts)), "sum", 1).reshape(1, -1, 1)
    is_own = own.equals(x.positions(experts, 0, 3))
    return reduce(tn.matmul(x.where(is_own, 0), mat2), "sum", 0)


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    query: Node,
    key: Node,
    value: Node,
    is_causal: bool,
    attn_mask: Node | None,
    scale: float | None,
) -> list[Node | None]:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    if attn_mask and not is_causal and query.shape[1] == key.shape[1]:
        # Spelled out, it is recognised, and the causal part of the mask becomes a flag.
        scores = tn.matmul(query, tn.transpose(key, -1, -2)).widen() * scale + attn_mask
        weights = safe_softmax(call._replace(dtype=scores.dtype), scores, -1)
        return [tn.matmul(call.node(weights), value), None]
    flags = lib.TN_ATTENTION_CAUSAL if is_causal else 0
    options = sized("tn_attention_options", flags=flags, scale=scale or 1)
    return [tn.attention(query if scale else query * 0, key, value, attn_mask, options), None]


def _window(axes: int, flags: int = 0, groups: int = 1, **sizes: Sizes) -> CData:
    """One size stands for all axes."""
    each = {name: list(given) * (axes if len(given) == 1 else 1) for name, given in sizes.items()}
    each.setdefault("pad_after", each.get("pad_before", []))
    return sized("tn_window_options", flags=flags, groups=groups, **each)


@translates("convolution")
def _convolution(
    call: Call,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Node:
    axes = x.rank - 2
    window = _window(axes, groups=groups, stride=stride, dilation=dilation, pad_before=padding)
    for axis in range(axes if transposed else 0):
        window.pad_after[axis] -= output_padding[axis % len(output_padding)]
    convolve = tn.conv_transpose if transposed else tn.conv
    return convolve(x, weight, bias and _unrounded(bias), window)


def _batched(x: Node, axes: int) -> Node:
    return x if x.rank == axes + 2 else x.reshape(1, *x.shape)


@translates("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d")
def _pool(
    call: Call,
    x: Node,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    dilation: Sizes = (1,),
    count_include_pad: bool = False,
    divisor_override: int | None = None,
) -> Node | list[Node | None]:
    axes, flags = 2 if "2d" in call.name else 3, lib.TN_WINDOW_CEIL if ceil_mode else 0
    x = _batched(x, axes)
    window = _window(
        axes, flags, extent=kernel_size, stride=stride, pad_before=padding, dilation=dilation
    )
    if call.name.startswith("max"):
        return [tn.pool(x, lib.TN_METHOD_MAX, window), None]
    if divisor_override:
        planes = x.reshape(-1, 1, *x.shape[2:])
        shares = x.like(1 / divisor_override).broadcast((1, 1, *window.extent[0:axes]))
        window = _covering(window, x.shape[2:], call.shape[-axes:])
        return tn.conv(planes, shares, None, window)
    method = lib.TN_METHOD_MEAN_PADDED if count_include_pad else lib.TN_METHOD_MEAN
    return tn.pool(x, method, window)


def _covering(window: CData, sizes: Shape, counts: Shape) -> CData:
    """Makes a pool's window that of a convolution with as many results."""
    window.flags = 0
    for axis, (size, count) in enumerate(zip(sizes, counts)):
        window.stride[axis] = window.stride[axis] or window.extent[axis]
        reach = (count - 1) * window.stride[axis] + window.extent[axis]
        window.pad_after[axis] = max(0, reach - size - window.pad_before[axis])
    return window


@translates(*(f"{name}_pool{n}d" for name in ("_adaptive_avg", "adaptive_max") for n in (2, 3)))
def _adaptive_pool(call: Call, x: Node, output_size: Sizes) -> Node | list[Node | None]:
    is_mean = "avg" in call.name
    for axis, count in enumerate(output_size, x.rank - len(output_size)):
        size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        if size % count == 0:
            windows = x.reshape(*before, count, size // count, *after)
            x = reduce(windows, "mean" if is_mean else "amax", axis + 1)
        else:
            starts = torch.arange(count)[:, None] * size // count
            lengths = -(-torch.arange(1, count + 1)[:, None] * size // count) - starts
            steps = torch.arange(int(lengths.max()))
            windows = tn.gather(x, constant(call.graph, starts + steps % lengths), axis)
            shares = ((steps < lengths) / lengths.double()).view(count, -1, *(1,) * len(after))
            windows = windows * constant(call.graph, shares.to(x.dtype)) if is_mean else windows
            x = reduce(windows, "sum" if is_mean else "amax", axis + 1)
        x = x.reshape(*before, count, *after)
    return x if is_mean else [x, None]


def _normalize(
    x: Node, weight: Node | None, bias: Node | None, shape: Shape, axes: Sizes, epsilon: float
) -> list[Node]:
    """The result, the mean and the variance. The weight and the bias take `shape`."""
    statistics = ffi.new("tn_node[2]")
    scale, shift = (each and each.reshape(*shape) for each in (weight, bias))
    y = tn.normalize(x, scale, shift, lib.TN_METHOD_STANDARD, tuple(axes), epsilon, statistics)
    return [y, *map(Node, statistics)]


@translates("native_layer_norm")
def _layer_norm(
    call: Call, x: Node, normalized_shape: Sizes, weight: Node | None, bias: Node | None, eps: float
) -> list[Node]:
    axes = range(x.rank - len(normalized_shape), x.rank)
    y, mean, variance = _normalize(x, weight, bias, tuple(normalized_shape), axes, eps)
    return [y, mean, tn.rsqrt(variance + eps)]


@translates("native_group_norm")
def _group_norm(
    call: Call, x: Node, weight: Node | None, bias: Node | None, group: int, eps: float
) -> list[Node]:
    groups = x.reshape(x.shape[0], group, x.shape[1] // group, -1)
    y, mean, variance = _normalize(groups, weight, bias, (group, -1, 1), (2, 3), eps)
    return [y, mean, tn.rsqrt(variance + eps)]


@translates("native_batch_norm")
def _batch_norm(
    call: Call,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    running_mean: Node | None,
    running_var: Node | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Node | None]:
    if not training:
        return [tn.normalize_channels(x, running_mean, running_var, weight, bias, eps), None, None]
    per_channel, axes = (-1, *(1,) * (x.rank - 2)), (0, *range(2, x.rank))
    y, mean, variance = _normalize(x, weight, bias, per_channel, axes, eps)
    count = prod(x.shape) // x.shape[1]
    for name, running, batch, share in (
        ("running_mean", running_mean, mean, momentum),
        ("running_var", running_var, variance, momentum * count / max(count - 1, 1)),
    ):
        if running:
            moved = running.widen() * (1 - momentum) + batch.reshape(-1) * share
            call.changed[name] = tn.stop_gradient(moved)
    return [y, mean, tn.rsqrt(variance + eps)]


@translates("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(
    call: Call, x: Node, grid: Node, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Node:
    mirror = lib.TN_PAD_REFLECT if align_corners else lib.TN_PAD_SYMMETRIC
    options = sized(
        "tn_grid_options",
        flags=lib.TN_GRID_ALIGN_CORNERS if align_corners else 0,
        interpolation=interpolation_mode,
        padding=(lib.TN_PAD_CONSTANT, lib.TN_PAD_EDGE, mirror)[padding_mode],
    )
    return tn.grid_sample(x, grid, options)
