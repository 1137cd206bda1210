"""Taking a call's arguments apart into tensors and a key for all else, and together again."""

import copy
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import as_numpy
from .._errors import ArgumentError


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    return vars(value) if dataclasses.is_dataclass(value) and not isinstance(value, type) else None


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def _from_array(value: Any) -> Tensor:
    array = as_numpy(value, "an array of the batch")
    tensor = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), "CW"))
    return tensor.to(torch.get_default_dtype()) if tensor.dtype == torch.float64 else tensor


def take_apart(value: Any, tensors: list[Tensor]) -> Hashable:
    """Appends the tensors in `value`. Values with equal keys differ only in those tensors' data."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.dtype
    if isinstance(value, (tuple, list)):
        return type(value), *[take_apart(each, tensors) for each in value]
    if _is_array(value):
        return take_apart(_from_array(value), tensors)
    if (fields := _fields(value)) is not None:
        return type(value), *[(name, take_apart(each, tensors)) for name, each in fields.items()]
    if not isinstance(value, Hashable):
        raise ArgumentError(
            "a batch holds tensors, arrays, numbers and texts, in tuples, lists, mappings and "
            f"dataclasses, but not a {type(value).__name__}"
        )
    return type(value), value


def put_together(value: Any, tensors: Iterator[Tensor]) -> Any:
    """A copy of `value` with those tensors in place of its own."""
    if _is_array(value):
        return next(tensors)
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))([put_together(it, tensors) for it in value])
    if (fields := _fields(value)) is None:
        return value
    fields = {name: put_together(each, tensors) for name, each in fields.items()}
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return fields
    result = copy.copy(value)
    for name, each in fields.items():
        (result if isinstance(result, MutableMapping) else vars(result))[name] = each
    return result
