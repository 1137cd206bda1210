"""Element types under PyTorch's names, and the type that two operands meet in."""

import builtins
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ._arrays import STORAGE, type_of
from ._c import lib, text
from ._errors import ArgumentError, Error

__all__ = [
    "dtype", "float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8",
    "uint8", "bool", "uint16", "uint32", "uint64", "finfo", "iinfo",
]  # fmt: skip


class dtype:
    """An element type. It equals NumPy's of the same name, and either serves as an argument."""

    def __init__(self, name: str, type: int) -> None:
        self.name, self.type = name, type
        self.is_floating_point = builtins.bool(lib.tn_type_is_float(type))
        self.itemsize: int = lib.tn_type_size(type)
        # NumPy looks for this name. It has no bfloat16, whose numbers are read as float32.
        self.dtype = np.dtype(np.float32) if name == "bfloat16" else STORAGE[type]

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return other is not None and self.type == type_named(other)
        except Error:
            return False

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return f"tenon.{self.name}"

    def __reduce__(self) -> str:
        return self.name


float32 = dtype("float32", lib.TN_F32)
float16 = dtype("float16", lib.TN_F16)
bfloat16 = dtype("bfloat16", lib.TN_BF16)
float64 = dtype("float64", lib.TN_F64)
int64 = dtype("int64", lib.TN_I64)
int32 = dtype("int32", lib.TN_I32)
int16 = dtype("int16", lib.TN_I16)
int8 = dtype("int8", lib.TN_I8)
uint8 = dtype("uint8", lib.TN_U8)
bool = dtype("bool", lib.TN_BOOL)
uint16 = dtype("uint16", lib.TN_U16)
uint32 = dtype("uint32", lib.TN_U32)
uint64 = dtype("uint64", lib.TN_U64)

DTYPES = {each.type: each for each in list(vars().values()) if isinstance(each, dtype)}
F32, F64, I32, I64, BOOL = float32.type, float64.type, int32.type, int64.type, bool.type
FLOATS = frozenset(type for type, each in DTYPES.items() if each.is_floating_point)
# Bools are below integers, and those below floats.
CATEGORY = {type: 2 if type in FLOATS else int(type != BOOL) for type in DTYPES}


def type_named(name: Any) -> int:
    """The tn_type of a dtype of Tenon, NumPy or PyTorch, or of a name such as "bf16"."""
    if isinstance(name, dtype):
        return name.type
    spelled = str(name).removeprefix("torch.")
    for each in DTYPES.values():
        if spelled in (each.name, text(lib.tn_type_name(each.type))):
            return each.type
    try:
        return type_of(name)
    except TypeError:
        raise ArgumentError(f"{name!r} is no type") from None


class FloatLimits(NamedTuple):
    min: float
    max: float
    eps: float
    tiny: float


def finfo(type: Any = float32) -> FloatLimits:
    """A float type's extremes, its step after 1, and its least normal number."""
    named = DTYPES[type_named(type)]
    limits = np.finfo(named.dtype)
    eps = 2.0**-7 if named is bfloat16 else float(limits.eps)
    largest = (2 - eps) * 2.0 ** (limits.maxexp - 1)
    return FloatLimits(-largest, largest, eps, float(limits.tiny))


def iinfo(type: Any) -> Any:
    """An integer type's `min` and `max`."""
    return np.iinfo(DTYPES[type_named(type)].dtype)


@cache
def promote(a: int, b: int) -> int:
    """NumPy's common type, except that an integer never widens a float."""
    if a == b or CATEGORY[a] != CATEGORY[b]:
        return max(a, b, key=CATEGORY.__getitem__)
    return type_of(np.promote_types(DTYPES[a].dtype, DTYPES[b].dtype))
