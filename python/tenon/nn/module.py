"""Module: a tree of parameters, buffers and further modules, found among its attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from .._arrays import Array, as_numpy
from .._dtypes import FLOATS, bfloat16, float16, float32, float64
from .._errors import ArgumentError
from .._lazy.flush import flush_all
from .._lazy.state import change, shared, state, watch
from .._lazy.variables import is_same
from .._tensor import Tensor
from .._tensor.autograd import zero_gradients
from .._tensor.creation import converted, parse_target
from .._tensor.handle import Handle
from .._tensor.operands import as_handle, from_data
from .parameter import Parameter

_Self = TypeVar("_Self", bound="Module")
_Kind = TypeVar("_Kind")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Hook:
    """What register_forward_hook gives, to take the hook away again."""

    def __init__(self, module: Module, function: Callable[..., Any]) -> None:
        self.module, self.function = module, function

    def remove(self) -> None:
        self.module._hooks = tuple(each for each in self.module._hooks if each is not self)


class Module:
    """A layer or a model. A subclass assigns its parts in __init__, and defines `forward`."""

    _training = True
    _version = 0  # rises when an attribute is replaced, which outdates the traces that called it
    _born = -1
    _buffers: Mapping[str, bool] = {}  # whether each is saved
    _hooks: tuple[Hook, ...] = ()

    def __init__(self) -> None:
        if state.trace:
            vars(self)["_born"] = state.trace.serial

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        watch(self, "_version")
        if not state.depth and not state.trace:
            self._end_earlier_batch()
        arguments = tuple([as_handle(x) if isinstance(x, np.ndarray) else x for x in arguments])
        keywords = {
            k: as_handle(x) if isinstance(x, np.ndarray) else x for k, x in keywords.items()
        }
        state.depth += 1
        try:
            output = self.forward(*arguments, **keywords)
        finally:
            state.depth -= 1
        for hook in self._hooks:
            changed = hook.function(self, arguments, output)
            output = output if changed is None else changed
        return output

    def _end_earlier_batch(self) -> None:
        """A loop that reads nothing would otherwise gather all its batches into one plan."""
        is_over = "backward" in state.marks or not (state.is_grad_enabled and self._training)
        if is_over and id(self) in state.marks:
            flush_all()
        state.marks[id(self)] = True

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Parameter) and not isinstance(value, Parameter | None):
            raise ArgumentError(f"{name} is a Parameter, and only another or None can replace it")
        object.__setattr__(self, name, value)
        if name == "training" or is_same(value, old):
            return
        if not state.trace:
            vars(self)["_version"] = self._version + 1
            shared.epoch += 1
        elif isinstance(value, Handle | Module | tuple | list) and not state.trace.has_made(self):
            state.trace.can_repeat = False  # a replay would leave the attribute as it is

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """A tensor that moves with the module and is not trained, such as a running mean."""
        if tensor is not None:
            tensor = as_handle(tensor)
            tensor._become_resident()
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def add_module(self, name: str, module: Module | Parameter | None) -> None:
        setattr(self, name, module)

    register_parameter = register_module = add_module

    def register_forward_hook(self, hook: Callable[..., Any]) -> Hook:
        """hook(module, arguments, output) runs after forward, and may return another output."""
        self._hooks += (Hook(self, hook),)
        return self._hooks[-1]

    # ---- Walking the tree ----

    def _own(self, kind: type[_Kind]) -> dict[str, _Kind]:
        return {name: each for name, each in vars(self).items() if isinstance(each, kind)}

    def _walk(self, prefix: str, seen: set[int] | None) -> Iterator[tuple[str, Module]]:
        if seen is not None:
            if id(self) in seen:
                return
            seen.add(id(self))
        yield prefix, self
        for name, child in self._own(Module).items():
            yield from child._walk(f"{prefix}.{name}" if prefix else name, seen)

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        return self._walk(prefix, set())

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _each_once(self._own(Module).items())

    def _own_buffers(self) -> dict[str, Tensor]:
        return {name: each for name, each in self._own(Tensor).items() if name in self._buffers}

    def _named(
        self, own: Callable[[Module], Mapping[str, _Kind]], prefix: str, recurse: bool = True
    ) -> Iterator[tuple[str, _Kind]]:
        for path, module in self._walk(prefix, None) if recurse else [(prefix, self)]:
            for name, tensor in own(module).items():
                yield f"{path}.{name}" if path else name, tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """A tied parameter comes once, under its first name."""
        return _each_once(self._named(lambda module: module._own(Parameter), prefix, recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _each_once(self._named(Module._own_buffers, prefix, recurse))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (tensor for _, tensor in self.named_parameters("", recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers("", recurse))

    def get_submodule(self, target: str) -> Module:
        return reduce(getattr, filter(None, target.split(".")), self)

    def apply(self: _Self, fn: Callable[[Module], object]) -> _Self:
        """Calls a function for each module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def __repr__(self) -> str:
        plain = [
            f"{name}={x!r}"
            for name, x in vars(self).items()
            if name[0] != "_" and isinstance(x, int | float | str | tuple)
        ]
        children = [f"\n({name}): {child!r}" for name, child in self._own(Module).items()]
        inner = "".join(children).replace("\n", "\n  ") + "\n" if children else ", ".join(plain)
        return f"{type(self).__name__}({inner})"

    # ---- Modes ----

    @property
    def training(self) -> bool:
        watch(self, "_training")
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        change(self, "_training", bool(mode))

    def train(self: _Self, mode: bool = True) -> _Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        zero_gradients(self.parameters(), set_to_none)

    # ---- Types and devices ----

    def to(self: _Self, *targets: Any, **named: Any) -> _Self:
        """Moves the parameters and buffers to a device list, or gives their floats a type."""
        wanted, engine = parse_target(*targets, **named)
        for tensor in (*self.parameters(), *self.buffers()):
            type = wanted if tensor._type in FLOATS else None
            if type not in (None, tensor._type):
                node = from_data(tensor.numpy(), type)
                tensor._become(converted(node, None, engine or tensor._engine()))
            elif engine not in (None, tensor._engine()):
                tensor._become(converted(tensor._readable(), None, engine))
        return self

    def cpu(self: _Self) -> _Self:
        return self.to("cpu")

    def float(self: _Self) -> _Self:
        return self.to(float32)

    def double(self: _Self) -> _Self:
        return self.to(float64)

    def half(self: _Self) -> _Self:
        return self.to(float16)

    def bfloat16(self: _Self) -> _Self:
        return self.to(bfloat16)

    # ---- Saving ----

    def _saved_tensors(self) -> dict[str, Tensor]:
        def own(module: Module) -> dict[str, Tensor]:
            buffers = {
                name: x for name, x in module._own_buffers().items() if module._buffers[name]
            }
            return {**module._own(Parameter), **buffers}

        return dict(self._named(own, ""))

    def state_dict(self) -> dict[str, Array]:
        """Copies of the parameters and buffers, with PyTorch's names and layouts."""
        return {name: tensor.numpy() for name, tensor in self._saved_tensors().items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Takes arrays, or tensors of Tenon or PyTorch. One that is refused changes nothing.

        A tied tensor may come under any of its names, and the C library's checkpoints fit too,
        which have no `num_batches_tracked`.
        """
        own = self._saved_tensors()
        arrays = {name: as_numpy(x, name) for name, x in state_dict.items() if name in own}
        given = {own[name] for name in arrays}
        missing = [
            name
            for name, x in own.items()
            if x not in given and not name.endswith("num_batches_tracked")
        ]
        keys = IncompatibleKeys(missing, [name for name in state_dict if name not in own])
        faults = [
            f"{name} is {array.shape}, but the module's is {own[name].shape}"
            for name, array in arrays.items()
            if array.shape != own[name].shape
        ]
        for kind, names in zip(("missing", "unexpected"), keys):
            faults += [f"{kind}: {', '.join(names)}"] if strict and names else []
        if faults:
            raise ArgumentError(
                f"the state does not fit {type(self).__name__}; {'; '.join(faults)}"
            )
        for name, array in arrays.items():
            own[name]._overwrite(from_data(array, own[name]._type), False)
        return keys


def _each_once(pairs: Iterable[tuple[str, _Kind]]) -> Iterator[tuple[str, _Kind]]:
    first: dict[int, tuple[str, _Kind]] = {}
    for pair in pairs:
        first.setdefault(id(pair[1]), pair)
    return iter(first.values())
