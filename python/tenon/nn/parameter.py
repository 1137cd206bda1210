"""A module's trained tensors."""

from typing import Any

import numpy as np

from .._arrays import pack
from .._dtypes import F32, type_named
from .._lazy.engine import DeviceLike, Host, placement
from .._lazy.node import detach, leaf
from .._tensor import Tensor
from .._tensor.handle import wrap
from .._tensor.operands import TensorLike, as_handle


class Parameter(Tensor):
    """A copy of `data` that stays on its device, and that a module lists among its parameters."""

    def __init__(self, data: TensorLike = (), requires_grad: bool = True) -> None:
        self._start(detach(as_handle(data)._readable()))
        self._become_resident()
        self.requires_grad = requires_grad


def filled(
    value: float, *shape: int, device: DeviceLike = None, dtype: Any = None, **unknown: Any
) -> Tensor:
    """For a layer's tensors: unlike tenon.full, it needs no run and opens no device.

    Layers pass on the keywords that they do not know, so these are refused here.
    """
    if unknown:
        raise TypeError(f"Tenon's layer has no argument {', '.join(map(repr, unknown))}")
    type = F32 if dtype is None else type_named(dtype)
    return wrap(leaf(Host(np.broadcast_to(pack(value, type), shape), type), placement(device)))
