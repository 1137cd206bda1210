"""Tensors: what they refer to, their gradients, and their functions, a file for each family."""

from .tensor import Tensor

__all__ = ["Tensor"]
