"""Clipping gradients, and sequences of different lengths."""

from collections.abc import Iterable

from ..._dtypes import float32
from ..._tensor import Tensor
from ..._tensor.creation import zeros
from ..._tensor.modes import no_grad
from ..._tensor.shapes import stack
from . import rnn

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [gradient for each in listed if (gradient := each.grad) is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2
) -> Tensor:
    """Scales the gradients so that their joint norm is at most max_norm. Gives the norm before."""
    gradients = _gradients(parameters)
    if not gradients:
        return zeros(())
    with no_grad():
        wide = [each if each.dtype.itemsize > 2 else each.to(float32) for each in gradients]
        if norm_type == 2:
            total = stack([each.square().sum() for each in wide]).sum().sqrt()
        else:
            total = stack([each.norm(norm_type) for each in wide]).norm(norm_type)
        factor = (max_norm / (total + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    with no_grad():
        for gradient in _gradients(parameters):
            gradient.clamp_(-clip_value, clip_value)
