"""Convolutions, pools, padding and resampling, of [N, C, ...] or [C, ...]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import floor
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._c import CData, lib, sized
from ..._errors import ArgumentError
from ..._lazy.node import Node, apply
from ..._tensor import Tensor
from ..._tensor.creation import tensor
from ..._tensor.handle import wrap
from ..._tensor.operands import (
    TensorLike,
    as_handle,
    choose,
    floating,
    layer_operands,
    node_of,
    sizes_of,
)
from ..._tensor.shapes import stack

__all__ = [
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "pad", "interpolate", "grid_sample",
]  # fmt: skip

Sizes: TypeAlias = int | Sequence[int]
Shape: TypeAlias = tuple[int, ...]

_PADDINGS = {
    "constant": lib.TN_PAD_CONSTANT,
    "reflect": lib.TN_PAD_REFLECT,
    "replicate": lib.TN_PAD_EDGE,
    "circular": lib.TN_PAD_WRAP,
}


def for_each_axis(sizes: Sizes, axes: int, least: int = 1) -> Shape:
    listed = sizes_of([sizes])
    if len(listed) not in (1, axes) or min(listed) < least:
        raise ArgumentError(f"expected one size or {axes}, of at least {least}, not {sizes}")
    return listed * (axes // len(listed))


class _Window(NamedTuple):
    """The fields of a tn_window_options."""

    stride: Shape
    dilation: Shape
    pad_before: Shape
    pad_after: Shape
    groups: int = 1
    extent: Shape = ()
    flags: int = 0


def _with_window(*arguments: Any) -> CData:
    *operands, function, window = arguments
    return function(*operands, sized("tn_window_options", **window._asdict()))


def _slide(axes: int, nodes: list[Node | None], *attributes: Any) -> Tensor:
    x = nodes[0]
    assert x
    if len(x.shape) not in (axes + 1, axes + 2):
        raise ArgumentError(f"expected [N, C] or [C] and {axes} more axes, not {x.shape}")
    if len(x.shape) == axes + 2:
        return wrap(apply(_with_window, nodes, *attributes))
    return _slide(axes, [apply(lib.tn_reshape, [x], (1, *x.shape)), *nodes[1:]], *attributes)[0]


def paddings(padding: Sizes | str, extent: Shape, dilation: Shape) -> tuple[Shape, Shape]:
    """Before and after each axis, also for "same" and "valid"."""
    if not isinstance(padding, str):
        return for_each_axis(padding, len(extent), 0), for_each_axis(padding, len(extent), 0)
    is_same = choose("padding", padding, {"same": True, "valid": False})
    totals = [(size - 1) * step * is_same for size, step in zip(extent, dilation)]
    return tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)


def convolve(
    axes: int,
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """With weight [O, C / groups, ...] and bias [O]."""
    strides, steps = for_each_axis(stride, axes), for_each_axis(dilation, axes)
    if padding == "same" and max(strides) > 1:
        raise ArgumentError('padding="same" needs a stride of 1')
    window = _Window(strides, steps, *paddings(padding, weight.shape[-axes:], steps), groups)
    return _slide(axes, layer_operands(input, weight, bias), lib.tn_conv, window)


def convolve_transposed(
    axes: int,
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """With weight [C, O / groups, ...] and bias [O]."""
    before = for_each_axis(padding, axes, 0)
    after = tuple(cut - more for cut, more in zip(before, for_each_axis(output_padding, axes, 0)))
    window = _Window(
        for_each_axis(stride, axes), for_each_axis(dilation, axes), before, after, groups
    )
    return _slide(axes, layer_operands(input, weight, bias), lib.tn_conv_transpose, window)


def _pool(
    axes: int,
    input: TensorLike,
    method: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Tensor:
    extent, pads = for_each_axis(kernel_size, axes), for_each_axis(padding, axes, 0)
    steps = for_each_axis(stride or extent, axes), for_each_axis(dilation, axes)
    window = _Window(*steps, pads, pads, 1, extent, lib.TN_WINDOW_CEIL if ceil_mode else 0)
    return _slide(axes, [floating(input)], method, lib.tn_pool, window)


def max_pool(
    axes: int,
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    return _pool(axes, input, lib.TN_METHOD_MAX, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool(
    axes: int,
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    method = lib.TN_METHOD_MEAN_PADDED if count_include_pad else lib.TN_METHOD_MEAN
    return _pool(axes, input, method, kernel_size, stride, padding, 1, ceil_mode)


def adaptive_pool(
    axes: int, reduce: Callable[..., Tensor], input: TensorLike, output_size: Any
) -> Tensor:
    """Output i of n covers the inputs from floor(i * size / n) to ceil((i + 1) * size / n)."""
    x = as_handle(input)
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * axes
    counts = [count or size for count, size in zip(wanted, x.shape[-axes:], strict=True)]
    if not any(size % count for count, size in zip(counts, x.shape[-axes:])):
        split = [n for count, size in zip(counts, x.shape[-axes:]) for n in (count, size // count)]
        return reduce(x.reshape(*x.shape[:-axes], *split), range(-1, -2 * axes, -2))
    for axis, count in enumerate(counts, -axes):
        size = x.shape[axis]
        bounds = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        x = stack([reduce(x.narrow(axis, low, high - low), axis) for low, high in bounds], axis)
    return x


conv1d, conv2d, conv3d = (partial(convolve, axes) for axes in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    partial(convolve_transposed, axes) for axes in (1, 2, 3)
)
max_pool1d, max_pool2d, max_pool3d = (partial(max_pool, axes) for axes in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (partial(avg_pool, axes) for axes in (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    partial(adaptive_pool, axes, Tensor.mean) for axes in (1, 2, 3)
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    partial(adaptive_pool, axes, Tensor.amax) for axes in (1, 2, 3)
)


def pad(
    input: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` holds the amounts before and after the last axis, then those of the one before it."""
    x, amounts = node_of(input), sizes_of([pad])
    if len(amounts) % 2 or len(amounts) > 2 * len(x.shape):
        raise ArgumentError(f"{amounts} are not pairs of amounts for the axes of {x.shape}")
    others = (0,) * (len(x.shape) - len(amounts) // 2)
    before, after = (others + amounts[side::2][::-1] for side in (0, 1))
    return wrap(apply(lib.tn_pad, [x], before, after, choose("mode", mode, _PADDINGS), value or 0))


def _resample(
    x: Tensor, axis: int, count: int, step: float, mode: str, align_corners: bool
) -> Tensor:
    last, places = x.shape[axis] - 1, np.arange(count)
    if mode.startswith("nearest"):
        nearest = (places + (mode == "nearest-exact") / 2).astype(np.float32) * np.float32(step)
        return x.index_select(axis, np.minimum(nearest, last).astype(np.int32))
    at = (
        np.linspace(0, last, count)
        if align_corners
        else ((places + 0.5) * step - 0.5).clip(0, last)
    )
    low = at.astype(np.int32)
    share = tensor((at - low).reshape(-1, *(1,) * (x.ndim - 1 - axis)), x.dtype)
    return x.index_select(axis, low).lerp(x.index_select(axis, np.minimum(low + 1, last)), share)


def interpolate(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resizes the axes after [N, C]."""
    choose(
        "mode", mode, dict.fromkeys(["nearest", "nearest-exact", "linear", "bilinear", "trilinear"])
    )
    x = as_handle(input)
    old = x.shape[2:]
    if size is not None and scale_factor is None:
        counts = for_each_axis(size, len(old))
        steps = [before / after for before, after in zip(old, counts)]
    elif scale_factor is not None and size is None:
        factors = np.broadcast_to(scale_factor, len(old)).tolist()
        counts = tuple(floor(before * factor) for before, factor in zip(old, factors))
        steps = [1 / factor for factor in factors]
    else:
        raise ArgumentError("interpolate takes either `size` or `scale_factor`")
    for axis, (count, step) in enumerate(zip(counts, steps), 2):
        x = _resample(x, axis, count, step, mode, bool(align_corners))
    return x


def _grid_sample(x: CData, grid: CData, flags: int, interpolation: int, padding: int) -> CData:
    options = sized("tn_grid_options", flags=flags, interpolation=interpolation, padding=padding)
    return lib.tn_grid_sample(x, grid, options)


def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """input [N, C, H, W] at the points of grid [N, h, w, 2], which run from -1 to 1."""
    modes = {
        "bilinear": lib.TN_INTERPOLATE_LINEAR,
        "nearest": lib.TN_INTERPOLATE_NEAREST,
        "bicubic": lib.TN_INTERPOLATE_CUBIC,
    }
    mirror = lib.TN_PAD_REFLECT if align_corners else lib.TN_PAD_SYMMETRIC
    outside = {"zeros": lib.TN_PAD_CONSTANT, "border": lib.TN_PAD_EDGE, "reflection": mirror}
    flags = lib.TN_GRID_ALIGN_CORNERS if align_corners else 0
    options = flags, choose("mode", mode, modes), choose("padding_mode", padding_mode, outside)
    return wrap(apply(_grid_sample, [floating(input), floating(grid)], *options))
