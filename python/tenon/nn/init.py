"""First values, as in torch.nn.init. They are drawn on the host, the same for every device."""

from __future__ import annotations

from math import prod, sqrt
from typing import TypeVar

import numpy as np

from .._arrays import Array
from .._errors import ArgumentError
from .._tensor import Tensor
from .._tensor.modes import no_grad
from .._tensor.operands import choose
from .._tensor.random import host_generator

_Tensor = TypeVar("_Tensor", bound=Tensor)


def _write(tensor: _Tensor, values: Array | float) -> _Tensor:
    with no_grad():
        tensor.copy_(np.broadcast_to(values, tensor.shape))
    return tensor


def constant_(tensor: _Tensor, val: float) -> _Tensor:
    return _write(tensor, val)


def zeros_(tensor: _Tensor) -> _Tensor:
    return _write(tensor, 0)


def ones_(tensor: _Tensor) -> _Tensor:
    return _write(tensor, 1)


def eye_(tensor: _Tensor) -> _Tensor:
    return _write(tensor, np.eye(tensor.shape[0], tensor.shape[1]))


def uniform_(tensor: _Tensor, a: float = 0, b: float = 1) -> _Tensor:
    return _write(tensor, host_generator().random(tensor.shape, np.float32) * (b - a) + a)


def normal_(tensor: _Tensor, mean: float = 0, std: float = 1) -> _Tensor:
    return _write(tensor, host_generator().standard_normal(tensor.shape, np.float32) * std + mean)


def trunc_normal_(
    tensor: _Tensor, mean: float = 0, std: float = 1, a: float = -2, b: float = 2
) -> _Tensor:
    """Normal, drawn again outside [a, b]."""
    values = np.empty(tensor.numel())
    left = np.arange(values.size)
    for _ in range(1000):
        values[left] = host_generator().normal(mean, std, left.size)
        left = left[(values[left] < a) | (values[left] > b)]
        if not left.size:
            return _write(tensor, values.reshape(tensor.shape))
    raise ArgumentError(f"[{a}, {b}] holds too little of the normal distribution")


def orthogonal_(tensor: _Tensor, gain: float = 1) -> _Tensor:
    """Orthonormal rows or columns, with the axes after the first flattened."""
    rows, columns = tensor.shape[0], prod(tensor.shape[1:])
    q, r = np.linalg.qr(host_generator().normal(size=(max(rows, columns), min(rows, columns))))
    q *= gain * np.sign(np.diag(r))
    return _write(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": sqrt(2), "leaky_relu": sqrt(2 / (1 + slope**2)), "selu": 0.75}
    is_linear = nonlinearity in ("linear", "sigmoid") or nonlinearity.startswith("conv")
    return 1 if is_linear else choose("the nonlinearity", nonlinearity, gains)


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ArgumentError("a tensor needs two axes to have a fan-in and a fan-out")
    window = prod(tensor.shape[2:])
    return {"fan_in": max(tensor.shape[1] * window, 1), "fan_out": max(tensor.shape[0] * window, 1)}


def xavier_normal_(tensor: _Tensor, gain: float = 1) -> _Tensor:
    return normal_(tensor, 0, gain * sqrt(2 / sum(_fans(tensor).values())))


def xavier_uniform_(tensor: _Tensor, gain: float = 1) -> _Tensor:
    bound = gain * sqrt(6 / sum(_fans(tensor).values()))
    return uniform_(tensor, -bound, bound)


def _kaiming_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / sqrt(choose("mode", mode, _fans(tensor)))


def kaiming_normal_(
    tensor: _Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> _Tensor:
    return normal_(tensor, 0, _kaiming_deviation(tensor, a, mode, nonlinearity))


def kaiming_uniform_(
    tensor: _Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> _Tensor:
    bound = sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def _within_root(fan_in: int, *tensors: Tensor | None) -> None:
    """What most layers start with: uniform within 1 / sqrt(fan_in)."""
    bound = 1 / sqrt(fan_in) if fan_in else 0
    for tensor in tensors:
        if tensor is not None:
            uniform_(tensor, -bound, bound)
