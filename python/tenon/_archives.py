"""The library's archives of arrays, through which tensor files are read and written."""

import numpy as np

from ._arrays import STORAGE, Array, address, from_shape, unpack
from ._c import CData, check, create, ffi, lib, sized, text


def new_archive() -> CData:
    archive = create(lib.tn_archive_new, free=lib.tn_archive_free)
    lib.tn_archive_keep_unsigned(archive)
    return archive


def read_arrays(archive: CData) -> dict[str, Array]:
    arrays, entry = {}, sized("tn_array")
    for index in range(lib.tn_archive_count(archive)):
        check(lib.tn_archive_at(archive, index, entry))
        array = np.empty(from_shape(entry.shape), STORAGE[entry.type])
        ffi.memmove(address(array), entry.data, entry.bytes)
        arrays[text(entry.name)] = unpack(array, entry.type)
    return arrays
