"""Layers and containers, with the names, arguments, defaults and first values of torch.nn."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import functional as functional
from . import init as init
from . import utils as utils
from .activations import *
from .containers import *
from .linear import *
from .losses import *
from .module import Module as Module
from .norms import *
from .parameter import Parameter as Parameter
from .recurrent import *
from .transformer import *
from .windows import *

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "parallel":
            return import_module(".parallel", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
