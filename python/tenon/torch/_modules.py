"""The state in a model's modules while it is traced, which must leave them as they were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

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


def _average_evenly(norm: torch.nn.Module, undo: ExitStack) -> None:
    """Without a momentum, batch norm reads its count of batches. This keeps that on the device."""
    statistics = norm.running_mean, norm.running_var
    before: list[torch.Tensor] = []

    def keep(*_: Any) -> None:
        before[:] = [each.clone() for each in statistics]

    def blend(*_: Any) -> None:
        for old, new in zip(before, statistics):
            new.copy_(old + (new - old) / norm.num_batches_tracked)

    norm.momentum = 1.0
    undo.callback(setattr, norm, "momentum", None)
    undo.enter_context(norm.register_forward_pre_hook(keep))
    undo.enter_context(norm.register_forward_hook(blend))


@contextmanager
def left_intact(modules: list[torch.nn.Module], trace: Trace) -> Iterator[None]:
    """Restores each module that has stored a traced tensor. `self.mean = f(self.mean)` becomes a
    write to the old tensor."""
    saved = [[(each, each.copy()) for each in _containers(module)] for module in modules]
    states = []
    try:
        with ExitStack() as undo:
            for each in modules:
                is_tracking = isinstance(each, _BatchNorm) and each.track_running_stats
                if is_tracking and each.training and each.momentum is None:
                    _average_evenly(each, undo)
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
