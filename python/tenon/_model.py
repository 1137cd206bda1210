"""Loading an ONNX model, what its file declares, and what sessions and decoders share."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from ._arrays import STORAGE
from ._c import CData, FilePath, check_file, create, encode_path, ffi, lib, sized, text
from ._devices import new_parameters
from ._errors import ArgumentError, Error

# A path, the file's content, or an onnx.ModelProto.
ModelSource: TypeAlias = FilePath | bytes | bytearray | memoryview | Any
# tn_onnx_input or one of its kin.
PortFunction: TypeAlias = Callable[[CData, int, CData], int]


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model, as ONNX Runtime describes one."""

    name: str
    shape: list[int | str | None]  # an open size is its name or None; empty if the rank is open
    type: str  # such as "tensor(float)"


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


_TYPE_NAMES = {
    lib.TN_F32: "float",
    lib.TN_F16: "float16",
    lib.TN_BF16: "bfloat16",
    lib.TN_F64: "double",
}


@contextmanager
def model_file(source: ModelSource) -> Iterator[bytes]:
    """The path of a model. Content is put into a file in memory, which messages do not name."""
    if isinstance(source, str | os.PathLike):
        yield encode_path(source)
        return
    content = source.SerializeToString() if hasattr(source, "SerializeToString") else source
    if not isinstance(content, bytes | bytearray | memoryview):
        raise ArgumentError(f"a model is a path or a file's bytes, not {type(source).__name__}")
    with open(os.memfd_create("model.onnx"), "wb") as file:
        file.write(content)
        file.flush()
        path = f"/proc/self/fd/{file.fileno()}"
        try:
            yield path.encode()
        except Error as error:
            error.args = (str(error).replace(path, "the model's bytes"),)
            raise


def load(context: CData, path: bytes, quantize: int | None) -> CData:
    """A tn_onnx, with a parameter set of its own."""
    if quantize not in (None, 4, 8):
        raise ArgumentError(f"quantize is 4, 8 or None, not {quantize!r}")
    weights = new_parameters(context)
    options = sized(
        "tn_onnx_load_options", flags=lib.TN_ONNX_KEEP_UNSIGNED, quantize_bits=quantize or 0
    )
    return create(
        lib.tn_onnx_load_with,
        *(weights, path, options),
        free=lib.tn_onnx_free,
        parents=(weights,),
        check=check_file,
    )


def read_metadata(path: bytes) -> ModelMetadata:
    description = create(lib.tn_file_describe, path, free=lib.free, check=check_file)
    fields = json.loads(text(description))
    keys = ("producer", "graph_name", "domain", "description", "model_version", "metadata")
    return ModelMetadata(*(fields[key] for key in keys))


def _ports(model: CData, port_at: PortFunction) -> list[CData]:
    found: list[CData] = []
    while port_at(model, len(found), port := sized("tn_onnx_port")) == lib.TN_OK:
        found.append(port)
    return found


def port_types(model: CData, port_at: PortFunction) -> dict[str, tuple[bytes, int]]:
    """The name for C and the tn_type of each port."""
    return {text(port.name): (ffi.string(port.name), port.type) for port in _ports(model, port_at)}


def describe_ports(model: CData, port_at: PortFunction) -> list[NodeArg]:
    described = []
    for port in _ports(model, port_at):
        axes = range(port.shape.rank)
        sizes = [(port.shape.sizes[axis], text(port.symbols[axis])) for axis in axes]
        shape = [size if size >= 0 else symbol or None for size, symbol in sizes]
        type = _TYPE_NAMES.get(port.type) or STORAGE[port.type].name
        described.append(NodeArg(text(port.name), shape, f"tensor({type})"))
    return described


def refuse(name: object, known: Iterable[str], kind: str) -> NoReturn:
    raise ArgumentError(f"the model has no {kind} {name!r}; it has {list(known)}")


def explain(plan: CData) -> str:
    return text(create(lib.tn_plan_explain, plan, lib.TN_EXPLAIN_TEXT, ffi.NULL, free=lib.free))
