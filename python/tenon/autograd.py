"""Gradients as results, as in torch.autograd."""

from ._tensor.autograd import backward, grad

__all__ = ["backward", "grad"]
