"""Trading time for memory, as torch.utils.checkpoint does."""

from collections.abc import Callable
from typing import Any

from .._lazy.node import link, link_many
from .._lazy.program import begin_stretch, end_stretch
from .._nests import leaves_of, map_nested
from .._tensor import Tensor
from .._tensor.handle import blank


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def checkpoint(
    function: Callable[..., Any], *arguments: Any, use_reentrant: object = None, **keywords: Any
) -> Any:
    """function(*arguments, **keywords), whose inner values are computed again for the gradient.

    Its Python runs once. Dropout draws the same numbers, and batch norm's statistics move once.
    """
    inputs = [x._operand() for x in leaves_of((arguments, keywords)) if isinstance(x, Tensor)]
    result = function(*arguments, **keywords)
    outputs = [each._tracked() for each in leaves_of(result) if _needs_gradient(each)]
    if not inputs or not outputs:
        return result
    begun = link(begin_stretch, inputs, (), (inputs[0].type, inputs[0].shape))
    begun.requires_grad = True  # so that it is gathered again whenever the stretch is
    ended = iter(
        link_many(end_stretch, [begun, *outputs], (), [(x.type, x.shape) for x in outputs])
    )
    return map_nested(result, lambda each: blank(next(ended)) if _needs_gradient(each) else each)
