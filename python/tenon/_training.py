"""What the package's top level has for training: the part that mirrors `torch`."""

from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import Any as _Any

from ._compile import compile as compile
from ._dtypes import *
from ._export import export as export
from ._lazy.engine import device as device
from ._tensor import Tensor as Tensor
from ._tensor.arithmetic import *
from ._tensor.creation import *
from ._tensor.indexing import *
from ._tensor.modes import *
from ._tensor.products import *
from ._tensor.random import *
from ._tensor.reductions import *
from ._tensor.shapes import *
from .safetensors import load as load
from .safetensors import save as save

float, half, double, long, int = float32, float16, float64, int64, int32
Size: _Any = tuple
numel, t = Tensor.numel, Tensor.t
