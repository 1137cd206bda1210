"""The copies, in a parameter set, of the tensors that a traced function finds outside its batch."""

from collections.abc import Iterable
from operator import attrgetter

import torch

from .._arrays import to_shape
from .._c import CData, check, encode, ffi, lib
from ._nodes import Shape, address, packed, type_of

_version = attrgetter("_version")


def store(parameters: CData, name: bytes, tensor: torch.Tensor, role: int) -> None:
    """Writes a tensor of the set, which is added if need be."""
    data = packed(tensor)
    shape, kind = to_shape(tuple(data.shape)), type_of(data.dtype)
    check(lib.tn_parameters_add(parameters, name, role, kind, shape, ffi.NULL))
    check(lib.tn_parameters_write(parameters, name, address(data), data.nbytes))


def load(parameters: CData, name: bytes, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    data = torch.empty(shape, dtype=dtype, device="cpu")
    check(lib.tn_parameters_read(parameters, name, address(data), data.nbytes))
    return data


class Mirror:
    """Weights, buffers and whatever else a function has captured. Tied ones are one object."""

    def __init__(self, parameters: CData, named: Iterable[tuple[str, torch.Tensor]] = ()) -> None:
        self.parameters = parameters
        self.assigned: dict[bytes, torch.Tensor] = {}  # those that a graph changes
        # Tensors hash by identity.
        self._given = {tensor: encode(name) for name, tensor in named}
        self._names: dict[torch.Tensor, bytes] = {}
        self._watched: list[torch.Tensor] = []
        self._versions: list[int] = []

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return tensor in self._names

    def name(self, tensor: torch.Tensor) -> bytes:
        """Uploads the tensor when it is first asked for."""
        if tensor not in self._names:
            name = self._given.get(tensor, b"captured:%d" % len(self._names))
            store(self.parameters, name, tensor, lib.TN_ROLE_WEIGHT)
            self._names[tensor] = name
            if not tensor.is_inference():  # those have no version
                self._watched.append(tensor)
                self._versions.append(tensor._version)
        return self._names[tensor]

    def follow(self) -> None:
        """Uploads what has been changed in PyTorch, as by load_state_dict."""
        versions = list(map(_version, self._watched))
        if versions != self._versions:
            for tensor, now, before in zip(self._watched, versions, self._versions):
                if now != before:
                    store(self.parameters, self._names[tensor], tensor, lib.TN_ROLE_WEIGHT)
            self._versions = versions

    def accept(self) -> None:
        """Takes the changes since `follow` for our own."""
        self._versions = list(map(_version, self._watched))

    def write_back(self, names: Iterable[bytes]) -> None:
        with torch.no_grad():
            for name in names:
                tensor = self.assigned[name]
                tensor.copy_(load(self.parameters, name, tensor.shape, tensor.dtype))
        self.accept()
