"""Tenon runs and trains tensor graphs on any device: the CPU, and GPUs through Vulkan or OpenCL."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._c import lib, text
from ._decoder import Decoder
from ._devices import Device, devices
from ._errors import (
    ArgumentError,
    BadFileError,
    BadIndexError,
    DeviceError,
    Error,
    FileError,
    MissingFileError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._model import ModelMetadata, NodeArg
from ._session import InferenceSession

if TYPE_CHECKING:
    from ._training import *

__version__ = text(lib.tn_version())
del lib, text

__all__ = [
    "ArgumentError",
    "BadFileError",
    "BadIndexError",
    "Decoder",
    "Device",
    "DeviceError",
    "Error",
    "FileError",
    "InferenceSession",
    "MissingFileError",
    "ModelMetadata",
    "NodeArg",
    "OutOfMemoryError",
    "UnsupportedError",
    "devices",
]

# These are imported when they are first used, as some need PyTorch, ONNX or MPI.
_SUBMODULES = (
    "amp",
    "autograd",
    "backend",
    "distributed",
    "nn",
    "optim",
    "safetensors",
    "torch",
    "utils",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f".{name}", __name__)
        if name.startswith("_") or name not in __dir__():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        """Brings in the names for training, which those who only run models do not wait for."""
        names = vars(import_module("._training", __name__))
        globals().update({name: each for name, each in names.items() if name[0] != "_"})
        return [*globals()]
