"""Safetensors files: flat dicts of arrays, and whole training states."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._archives import new_archive, read_arrays
from ._arrays import Array, address, to_shape
from ._c import CData, FilePath, check, check_file, encode, encode_path, ffi, lib, text
from ._errors import ArgumentError, BadFileError
from ._lazy.flush import read
from ._nests import is_array
from ._tensor.operands import as_handle

# The metadata keys under which `save` keeps what is not an array, and the version of that.
_OUTLINE, _VERSION = "tenon.outline", "tenon.nest"


def save_file(
    tensors: Mapping[str, Any], filename: FilePath, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes arrays or tensors. After a failure or a kill, the file holds what it held before."""
    archive, data = new_archive(), ffi.new("void **")
    for name, value in tensors.items():
        tensor = as_handle(value if is_array(value) else np.asarray(value))
        array = read(tensor._readable())
        check(lib.tn_archive_add(archive, encode(name), tensor._type, to_shape(tensor.shape), data))
        ffi.memmove(data[0], address(array), array.nbytes)
    for key, note in (metadata or {}).items():
        check(lib.tn_archive_set_metadata(archive, encode(key), encode(note)))
    check_file(lib.tn_archive_write_safetensors(archive, encode_path(filename)))


def _open(filename: FilePath) -> CData:
    archive = new_archive()
    check_file(lib.tn_archive_read_safetensors(archive, encode_path(filename)))
    return archive


def load_file(filename: FilePath) -> dict[str, Array]:
    """The arrays of a file, or of the shards that an index lists. bfloat16 is read as float32."""
    return read_arrays(_open(filename))


def _outline(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """JSON for a value, in which each container and array is a pair of its kind and its content."""
    if is_array(value):
        name = name or "tensor"
        while name in arrays:
            name += "'"
        arrays[name] = value
        return ["array", name]
    if isinstance(value, Mapping):
        pairs = [
            [_outline(key, "", {}), _outline(x, f"{name}.{key}" if name else str(key), arrays)]
            for key, x in value.items()
        ]
        return ["dict", pairs]
    if isinstance(value, list | tuple):
        items = [
            _outline(x, f"{name}.{at}" if name else str(at), arrays) for at, x in enumerate(value)
        ]
        return ["list" if isinstance(value, list) else "tuple", items]
    if not isinstance(value, bool | int | float | str | np.generic | None):
        raise ArgumentError(f"a {type(value).__name__} cannot be saved; save its state_dict()")
    return value.item() if isinstance(value, np.generic) else value


def _restored(outline: Any, arrays: dict[str, Array]) -> Any:
    if not isinstance(outline, list):
        return outline
    kind, content = outline
    if kind == "array":
        return arrays[content]
    if kind == "dict":
        return {_restored(key, arrays): _restored(x, arrays) for key, x in content}
    return {"list": list, "tuple": tuple}[kind](_restored(x, arrays) for x in content)


def save(obj: Any, path: FilePath) -> None:
    """Writes arrays, tensors, numbers and texts, in any nest of dicts, lists and tuples.

    The file is safetensors, with keys joined by dots, so a module's state_dict opens anywhere.
    """
    import json

    arrays: dict[str, Any] = {}
    outline = _outline(obj, "", arrays)
    save_file(arrays, path, {"format": "pt", _VERSION: "1", _OUTLINE: json.dumps(outline)})


def load(path: FilePath, map_location: Any = None, *, weights_only: bool = True) -> Any:
    """What `save` has written, with arrays for tensors; or the arrays of any safetensors file.

    The other arguments change nothing, as arrays are on the host and no file holds code.
    """
    import json

    archive = _open(path)
    version, outline = (
        text(lib.tn_archive_metadata(archive, encode(key))) for key in (_VERSION, _OUTLINE)
    )
    if version and version != "1":
        raise BadFileError(f"{path}: it has version {version!r} of {_VERSION}, and this reads 1")
    arrays = read_arrays(archive)
    try:
        return _restored(json.loads(outline), arrays) if outline else arrays
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadFileError(f"{path}: its {_OUTLINE} is damaged: {error!r}") from error
