"""Convolutions, pools and resizing, of [N, C, ...] or [C, ...]."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from .._errors import ArgumentError, UnsupportedError
from .._tensor import Tensor
from . import functional as F
from . import init
from .functional import _windows
from .functional._windows import Sizes, for_each_axis
from .module import Module
from .parameter import Parameter, filled

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
    "MaxPool1d", "MaxPool2d", "MaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d",
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "Upsample", "ZeroPad2d", "ReflectionPad2d", "ReplicationPad2d",
    "PixelShuffle",
]  # fmt: skip


class _Convolution(Module):
    """weight and bias [out_channels] start uniform within 1 / sqrt(the size of weight[0])."""

    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        **place: Any,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(f"the channels do not divide into {groups} groups")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = for_each_axis(kernel_size, self._axes)
        self.stride = for_each_axis(stride, self._axes)
        self.padding: Any = (
            padding if isinstance(padding, str) else for_each_axis(padding, self._axes, 0)
        )
        self.dilation = for_each_axis(dilation, self._axes)
        self.groups, self.padding_mode = groups, padding_mode
        self.weight = Parameter(filled(0, *self._channels(), *self.kernel_size, **place))
        self.bias = Parameter(filled(0, out_channels, **place)) if bias else None
        self.reset_parameters()

    def _channels(self) -> tuple[int, int]:
        return self.out_channels, self.in_channels // self.groups

    def reset_parameters(self) -> None:
        init._within_root(prod(self.weight.shape[1:]), self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            pairs = list(zip(*_windows.paddings(padding, self.kernel_size, self.dilation)))
            input, padding = F.pad(input, sum(pairs[::-1], ()), self.padding_mode), 0
        window = self.stride, padding, self.dilation, self.groups
        return _windows.convolve(self._axes, input, self.weight, self.bias, *window)


class _TransposedConvolution(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        **place: Any,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, **place
        )
        self.output_padding = output_padding

    def _channels(self) -> tuple[int, int]:
        return self.in_channels, self.out_channels // self.groups

    def forward(self, input: Tensor) -> Tensor:
        window = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _windows.convolve_transposed(self._axes, input, self.weight, self.bias, *window)


class _MaxPool(Module):
    _axes: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        if return_indices:
            raise UnsupportedError("a pool does not give its indices")
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return _windows.max_pool(
            self._axes,
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
        )


class _AvgPool(Module):
    _axes: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        return _windows.avg_pool(
            self._axes,
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
        )


class _AdaptivePool(Module):
    _axes: int
    _reduce: Any = Tensor.mean

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return _windows.adaptive_pool(self._axes, type(self)._reduce, input, self.output_size)


class Conv1d(_Convolution):
    """Slides over [N, C, L] with weight [out_channels, C / groups, *kernel_size]."""

    _axes = 1


class Conv2d(_Convolution):
    """Slides over [N, C, H, W] with weight [out_channels, C / groups, *kernel_size]."""

    _axes = 2


class Conv3d(_Convolution):
    """Slides over [N, C, D, H, W] with weight [out_channels, C / groups, *kernel_size]."""

    _axes = 3


class ConvTranspose1d(_TransposedConvolution):
    """Transposed, of [N, C, L], with weight [C, out_channels / groups, *kernel_size]."""

    _axes = 1


class ConvTranspose2d(_TransposedConvolution):
    """Transposed, of [N, C, H, W], with weight [C, out_channels / groups, *kernel_size]."""

    _axes = 2


class ConvTranspose3d(_TransposedConvolution):
    """Transposed, of [N, C, D, H, W], with weight [C, out_channels / groups, *kernel_size]."""

    _axes = 3


class MaxPool1d(_MaxPool):
    """The largest value in each window of [N, C, L]."""

    _axes = 1


class MaxPool2d(_MaxPool):
    """The largest value in each window of [N, C, H, W]."""

    _axes = 2


class MaxPool3d(_MaxPool):
    """The largest value in each window of [N, C, D, H, W]."""

    _axes = 3


class AvgPool1d(_AvgPool):
    """The mean of each window of [N, C, L]."""

    _axes = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of [N, C, H, W]."""

    _axes = 2


class AvgPool3d(_AvgPool):
    """The mean of each window of [N, C, D, H, W]."""

    _axes = 3


class AdaptiveAvgPool1d(_AdaptivePool):
    """[N, C, L] -> [N, C, *output_size], by means."""

    _axes = 1


class AdaptiveAvgPool2d(_AdaptivePool):
    """[N, C, H, W] -> [N, C, *output_size], by means."""

    _axes = 2


class AdaptiveAvgPool3d(_AdaptivePool):
    """[N, C, D, H, W] -> [N, C, *output_size], by means."""

    _axes = 3


class AdaptiveMaxPool1d(_AdaptivePool):
    """[N, C, L] -> [N, C, *output_size], by maxima."""

    _axes, _reduce = 1, Tensor.amax


class AdaptiveMaxPool2d(_AdaptivePool):
    """[N, C, H, W] -> [N, C, *output_size], by maxima."""

    _axes, _reduce = 2, Tensor.amax


class ZeroPad2d(Module):
    """Zeros round [..., H, W]: so many on each side, or (left, right, top, bottom)."""

    _mode = "constant"

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = (padding,) * 4 if isinstance(padding, int) else tuple(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)


class ReflectionPad2d(ZeroPad2d):
    """The same with the image mirrored at its edges."""

    _mode = "reflect"


class ReplicationPad2d(ZeroPad2d):
    """The same with copies of the edges."""

    _mode = "replicate"


class PixelShuffle(Module):
    """[..., C r^2, H, W] -> [..., C, H r, W r], for r = upscale_factor."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        blocks = input.unflatten(-3, (-1, self.upscale_factor, self.upscale_factor))
        return blocks.movedim(-3, -1).transpose(-4, -3).flatten(-4, -3).flatten(-2)


class Upsample(Module):
    """Resizes the axes after [N, C], as functional.interpolate does."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)
