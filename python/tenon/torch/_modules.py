"""Keeping a trace's fake tensors out of the model, whose code may store them in its modules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ._trace import Trace, tensors_in


def _containers(module: torch.nn.Module) -> list[Any]:
    """Its attributes, and those that are plain containers, such as its buffers."""
    own = vars(module)
    return [own, *(each for each in own.values() if type(each) in (dict, list))]


def _replaced(container: Any, before: Any) -> list[tuple[Any, Any]]:
    """The old and the new value of each entry that has changed."""
    old, new = (it if isinstance(it, dict) else dict(enumerate(it)) for it in (before, container))
    return [(old.get(key), value) for key, value in new.items() if value is not old.get(key)]


def _is_state(trace: Trace, old: Any, new: Any) -> bool:
    both = isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)
    return both and trace.has_read(old) and (old.shape, old.dtype) == (new.shape, new.dtype)


@contextmanager
def left_intact(modules: list[torch.nn.Module], trace: Trace) -> Iterator[None]:
    """Restores each module that has stored a traced tensor. `self.mean = f(self.mean)` becomes a
    write to the old tensor."""
    saved = [[(each, each.copy()) for each in _containers(module)] for module in modules]
    states = []
    try:
        yield
    finally:
        for containers in saved:
            changes = [change for pair in containers for change in _replaced(*pair)]
            if any(trace.is_traced(tensor) for _, new in changes for tensor in tensors_in(new)):
                states += [change for change in changes if _is_state(trace, *change)]
                for container, before in containers:
                    container.clear()
                    (container.update if isinstance(container, dict) else container.extend)(before)
    # Two may have changed places.
    for old, new in [(old, trace.tensor(trace.node(new))) for old, new in states]:
        trace.write(old, new)
