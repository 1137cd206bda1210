"""Lists and dicts of modules or parameters, which are a module's parts under their keys."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from itertools import count
from typing import Any

from .._errors import ArgumentError
from .._lazy.state import watch
from .._tensor import Tensor
from .module import Module
from .parameter import Parameter

__all__ = ["ModuleList", "Sequential", "ModuleDict", "ParameterList", "ParameterDict"]


class _Container(Module):
    """Its items are attributes, so that walking the tree finds them."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: list[str] = []

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, Module) and name not in self._keys:
            self._keys = [*self._keys, name]

    def __len__(self) -> int:
        return len(self._keys)

    def _admit(self, item: Any) -> Any:
        if not isinstance(item, Module | None):
            raise ArgumentError(f"{type(self).__name__} holds modules, not {type(item).__name__}")
        return item

    def _items(self) -> dict[str, Any]:
        watch(self, "_version")
        return {key: vars(self)[key] for key in self._keys}

    def _refill(self, items: Mapping[str, Any]) -> None:
        admitted = {key: self._admit(item) for key, item in items.items()}
        for key in admitted.keys() - self._keys:
            if "." in key or hasattr(self, key):
                raise ArgumentError(f"{key!r} cannot be the key of an item")
        for key in self._keys:
            del vars(self)[key]
        vars(self).update(admitted)
        self._keys = list(admitted)


class _OfParameters(_Container):
    def _admit(self, item: Any) -> Any:
        is_plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        return Parameter(item) if is_plain else item


class ModuleList(_Container, MutableSequence[Any]):
    """A list whose items are named "0", "1" and so on."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._number(modules or ())

    def _number(self, items: Iterable[Any]) -> None:
        self._refill({str(place): item for place, item in enumerate(items)})

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = type(self)()
        part._refill({key: vars(self)[key] for key in self._keys[index]})
        return part

    def __setitem__(self, index: Any, item: Any) -> None:
        self._refill({**self._items(), self._keys[index]: item})

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._number(items)

    def insert(self, index: int, value: Any) -> None:
        items = list(self)
        self._number([*items[:index], value, *items[index:]])

    def append(self, value: Any) -> Any:
        self.add_module(next(str(n) for n in count(len(self)) if str(n) not in self._keys), value)
        return self

    def add_module(self, name: str, module: Module | Parameter | None) -> None:
        self._refill({**self._items(), name: module})


class Sequential(ModuleList):
    """Calls its modules one after another. Given one dict, it takes their names from that."""

    def __init__(self, *modules: Any) -> None:
        is_named = len(modules) == 1 and isinstance(modules[0], dict)
        super().__init__(() if is_named else modules)
        if is_named:
            self._refill(modules[0])

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(_Container, MutableMapping[str, Any]):
    """A dict whose items are named by their keys."""

    __hash__ = object.__hash__

    def __init__(
        self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None
    ) -> None:
        super().__init__()
        self._refill(dict(modules or {}))

    def __eq__(self, other: object) -> bool:
        return self is other

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._refill({**self._items(), key: item})

    def __delitem__(self, key: str) -> None:
        items = self._items()
        del items[key]
        self._refill(items)


class ParameterList(_OfParameters, ModuleList):
    """A list of parameters."""


class ParameterDict(_OfParameters, ModuleDict):
    """A dict of parameters."""
