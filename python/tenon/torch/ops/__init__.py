"""ATen's ops as nodes. An op that is not here is taken apart by PyTorch's own decomposition."""

from . import elementwise, indexing, layers, reductions
from .composed import COMPOSED
from .table import TRANSLATIONS, Call

__all__ = ["COMPOSED", "TRANSLATIONS", "Call", "elementwise", "indexing", "layers", "reductions"]
