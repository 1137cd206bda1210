"""PyTorch's models, unchanged, on Tenon's devices: compile_step trains, `backend` infers."""

from ._backend import backend
from ._step import Loss, Step, compile_step

__all__ = ["Loss", "Step", "backend", "compile_step"]
