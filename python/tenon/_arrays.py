"""Arrays as people have them, to and from the packed elements that the library takes."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from ._c import CData, ffi, lib, text
from ._errors import ArgumentError, UnsupportedError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# How each tn_type is held on the host. NumPy has no bf16, so that is held as its bits.
STORAGE: dict[int, np.dtype[Any]] = {
    lib.TN_F32: np.dtype(np.float32),
    lib.TN_F16: np.dtype(np.float16),
    lib.TN_BF16: np.dtype(np.uint16),
    lib.TN_F64: np.dtype(np.float64),
    lib.TN_I64: np.dtype(np.int64),
    lib.TN_I32: np.dtype(np.int32),
    lib.TN_I16: np.dtype(np.int16),
    lib.TN_I8: np.dtype(np.int8),
    lib.TN_U8: np.dtype(np.uint8),
    lib.TN_BOOL: np.dtype(np.bool_),
    lib.TN_U16: np.dtype(np.uint16),
    lib.TN_U32: np.dtype(np.uint32),
    lib.TN_U64: np.dtype(np.uint64),
}
_BF16 = lib.TN_BF16
_TYPES = {dtype: type for type, dtype in STORAGE.items() if type != _BF16}
_PYTORCH_FLOATS = ("torch.float16", "torch.float32", "torch.float64")

# The memory of a contiguous array, as a pointer that keeps the array.
address = ffi.from_buffer


def as_numpy(value: Any, what: str = "the array") -> Array:
    """The numbers of an array, list, scalar or DLPack object, without a copy where possible."""
    if type(value) is not np.ndarray:
        try:
            value = _foreign_array(value)
        except (ValueError, TypeError, BufferError, RuntimeError) as error:
            raise ArgumentError(f"{what} cannot be read as an array: {error}") from error
    array: Array = value
    if array.dtype.kind in "biuf" and array.dtype.isbuiltin != 2:
        return array
    if np.can_cast(array.dtype, np.float32):  # bf16 and the other small types of ml_dtypes
        return array.astype(np.float32)
    raise ArgumentError(f"{what} must hold real numbers of up to 64 bits, not {array.dtype}")


def _foreign_array(value: Any) -> Array:
    if hasattr(value, "resolve_neg"):  # PyTorch hands out only plain tensors of NumPy's types
        value = value.detach().cpu().resolve_neg()
        narrow = value.is_floating_point() and str(value.dtype) not in _PYTORCH_FLOATS
        value = value.float() if narrow else value
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def type_of(dtype: Any) -> int:
    """The tn_type of a NumPy type."""
    native = np.dtype(dtype).newbyteorder("=")
    if native in _TYPES:
        return _TYPES[native]
    if native.name == "bfloat16":
        return int(_BF16)
    raise UnsupportedError(f"Tenon has no type for {native}")


def pack(value: Any, type: int, what: str = "the array") -> Array:
    """A contiguous array of STORAGE[type]. Floats are rounded; any other change is an error."""
    if type == _BF16:
        wide = pack(value, lib.TN_F32, what)
        bits = np.empty(wide.shape, np.uint16)
        lib.tn_convert(address(bits), _BF16, address(wide), lib.TN_F32, wide.size)
        _refuse(wide, np.isinf(unpack(bits, _BF16)) & np.isfinite(wide), type, what)
        return bits
    dtype = STORAGE[type]
    if value.__class__ is np.ndarray and value.dtype is dtype and value.flags.c_contiguous:
        ready: Array = value
        return ready
    array = as_numpy(value, what)
    if np.can_cast(array.dtype, dtype):
        return np.asarray(array, dtype, order="C")
    with np.errstate(all="ignore"):
        narrow = np.asarray(array, dtype, order="C")
        if dtype.kind == "f":
            if np.count_nonzero(infinite := np.isinf(narrow)):
                _refuse(array, infinite & np.isfinite(array), type, what)
        else:
            _refuse(array, narrow != array, type, what)
            if array.dtype.kind == "f" and dtype.itemsize == 8:
                # A cast that saturates gives an integer that compares equal to the float past it.
                _refuse(array, array >= np.float64(np.iinfo(dtype).max), type, what)
    return narrow


def _refuse(array: Array, misfits: Array, type: int, what: str) -> None:
    if np.count_nonzero(misfits):
        name = text(lib.tn_type_name(type))
        raise ArgumentError(f"{what} holds {array[misfits].flat[0]}, which does not fit {name}")


def unpack(stored: Array, type: int) -> Array:
    """The numbers in an array of STORAGE[type]: itself, but float32 for bf16."""
    if type != _BF16:
        return stored
    wide = np.empty(stored.shape, np.float32)
    lib.tn_convert(address(wide), lib.TN_F32, address(stored), _BF16, stored.size)
    return wide


@lru_cache(maxsize=1024)
def to_shape(sizes: tuple[int, ...]) -> CData:
    """A tn_shape, which is shared and must not be changed."""
    if len(sizes) > lib.TN_MAX_RANK:
        raise UnsupportedError(f"a tensor has at most {lib.TN_MAX_RANK} axes, not {len(sizes)}")
    return ffi.new("tn_shape *", (len(sizes), sizes))[0]


def from_shape(shape: CData) -> tuple[int, ...]:
    """The sizes of a tn_shape."""
    return tuple(ffi.unpack(shape.sizes, shape.rank))
