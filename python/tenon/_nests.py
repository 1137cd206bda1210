"""Arguments and results as people nest them: arrays within lists, tuples and dicts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._tensor.operands import as_handle


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.generic)


def map_nested(value: Any, change: Callable[[Any], Any]) -> Any:
    """Lists, tuples and dicts like these, with everything else that they hold changed."""
    if isinstance(value, dict):
        return {key: map_nested(each, change) for key, each in value.items()}
    if not isinstance(value, list | tuple):
        return change(value)
    items = [map_nested(each, change) for each in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_nested(value, leaves.append)
    return leaves


def with_tensors(value: Any) -> Any:
    """The same nest with a tensor for each array."""
    return map_nested(value, lambda each: as_handle(each) if is_array(each) else each)
