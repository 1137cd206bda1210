"""The layer that every module stands on: declarations, errors, ownership and arrays."""

import gc
import re
from pathlib import Path

import numpy as np
import pytest

import tenon
from tenon._arrays import pack, to_shape, unpack
from tenon._c import callback, check, create, ffi, lib, own
from tenon._devices import new_parameters, open_context


def test_every_public_function_is_bound():
    headers = Path(__file__).parents[2] / "include/tenon"
    texts = [path.read_text() for path in headers.glob("*.h") if path.stem not in ("mpi", "gpu")]
    names = re.findall(r"^(?:TN_API|static inline) [^(]*\b(tn_\w+)\(", "".join(texts), re.M)
    assert len(names) > 300
    assert [name for name in names if not hasattr(lib, name)] == []


def test_devices_are_described():
    (cpu,) = [device for device in tenon.devices() if device.kind == "cpu"][:1]
    assert (cpu.id, cpu.memory > 0, bool(cpu.name)) == ("cpu:0", True, True)


def test_a_missing_device_is_a_value_error():
    with pytest.raises(ValueError, match="abacus") as raised:
        open_context("abacus")
    assert isinstance(raised.value, tenon.Error)


def test_handles_in_a_cycle_are_freed_before_their_parents():
    freed = []
    parent = own(ffi.cast("void *", 1), lambda _: freed.append("parent"))
    child = own(ffi.cast("void *", 2), lambda _: freed.append("child"), parent)
    cycle = [parent, child]
    cycle.append(cycle)
    del parent, child, cycle
    gc.collect()
    assert freed == ["child", "parent"]


def test_an_exception_passes_through_c():
    build = callback("tn_session_build_fn", lambda user, session, graph: 1 // 0)
    weights = new_parameters(open_context("cpu"))
    arguments = (weights, build, ffi.NULL, ffi.NULL)
    session = create(lib.tn_session_new, *arguments, free=lib.tn_session_free, parents=(weights,))
    with pytest.raises(ZeroDivisionError):
        check(lib.tn_session_run(session))


@pytest.mark.parametrize(
    "value, type",
    [
        ([1, 2**31], lib.TN_I32),
        ([-1], lib.TN_U64),
        ([2.0**63], lib.TN_I64),
        (np.array([2**63], np.uint64), lib.TN_I64),
        ([2**70], lib.TN_I64),
        (np.float16([2**15]), lib.TN_I16),
        (1e39, lib.TN_F32),
        ([0.5], lib.TN_I64),
        ([np.nan], lib.TN_U8),
        ([2], lib.TN_BOOL),
        ([1e39], lib.TN_F32),
        ([70000], lib.TN_F16),
        ([3.4e38], lib.TN_BF16),
        ([1j], lib.TN_F32),
        (["1"], lib.TN_F32),
        ([[1], [2, 3]], lib.TN_F32),
        (None, lib.TN_F32),
    ],
)
def test_a_value_that_does_not_fit_is_refused(value, type):
    with pytest.raises(tenon.ArgumentError, match="^ids "):
        pack(value, type, "ids")


def test_values_that_fit_are_kept():
    assert pack([-(2**31), 2**31 - 1], lib.TN_I32).tolist() == [-(2**31), 2**31 - 1]
    assert pack(np.ones(2), lib.TN_I64).tolist() == [1, 1]
    assert pack(np.array([1, 2], ">i4"), lib.TN_I32).tobytes() == np.int32([1, 2]).tobytes()
    assert pack([np.inf, 1e-60], lib.TN_F32).tolist() == [np.inf, 0]
    assert pack(3, lib.TN_F32).shape == ()
    assert unpack(pack([1.5, 257], lib.TN_BF16), lib.TN_BF16).tolist() == [1.5, 256]


def test_too_many_axes_are_refused():
    with pytest.raises(NotImplementedError, match="at most 8 axes"):
        to_shape((1,) * 9)
