"""A stream of sentences of mixed lengths through a text encoder, one call for each.

Both sides are called from Python, Tenon through its C session. The time starts after loading, so it
includes the first run and a plan for each new length.
"""

import ctypes
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from deployed import Tensors

SHORTEST, MEDIAN, LONGEST = 5, 24, 256  # tokens; 99% of the sentences have at most 128
TN_I64 = 4


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int64), ("sizes", ctypes.c_int64 * 8))


class Port(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_uint32),
        ("type", ctypes.c_int),
        ("name", ctypes.c_char_p),
        ("bytes", ctypes.c_uint64),
        ("shape", Shape),
    )


def open_peer(model: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def sentence(generator: Any, names: list[str]) -> Tensors:
    length = int(np.clip(generator.lognormal(np.log(MEDIAN), 0.7), SHORTEST, LONGEST))
    words = generator.integers(1000, 20_000, (1, length))
    return {n: words if n == "input_ids" else np.full_like(words, "mask" in n) for n in names}


def run_peer(model: Path, count: int) -> tuple[list[Tensors], list[Any], float]:
    """The sentences, the first output for each, and the seconds that they took."""
    session = open_peer(model)
    generator = np.random.default_rng(0)
    names = [port.name for port in session.get_inputs()]
    sentences = [sentence(generator, names) for _ in range(count)]
    start = time.perf_counter()
    outputs = [session.run(None, inputs)[0] for inputs in sentences]
    return sentences, outputs, time.perf_counter() - start


def run_tenon(
    library: Path, model: Path, device: str, sentences: list[Tensors]
) -> tuple[list[Any], float]:
    """For a process of its own, as nothing is freed."""
    tenon = ctypes.CDLL(str(library))
    tenon.tn_last_error.restype = ctypes.c_char_p
    tenon.tn_parameters_new.restype = ctypes.c_void_p

    def check(status: int) -> None:
        if status:
            raise RuntimeError(tenon.tn_last_error().decode())

    context, loaded, session = (ctypes.c_void_p() for _ in range(3))
    check(tenon.tn_open(device.encode(), ctypes.byref(context)))
    weights = ctypes.c_void_p(tenon.tn_parameters_new(context))
    check(tenon.tn_onnx_load(weights, bytes(model), ctypes.byref(loaded)))
    check(tenon.tn_onnx_session(loaded, None, ctypes.byref(session)))
    outputs, port = [], Port(ctypes.sizeof(Port))
    start = time.perf_counter()
    for inputs in sentences:
        for name, value in inputs.items():
            shape = Shape(value.ndim, value.shape)
            check(tenon.tn_session_set(session, name.encode(), TN_I64, shape, value.ctypes))
        check(tenon.tn_session_run(session))
        check(tenon.tn_session_output_at(session, ctypes.c_size_t(0), ctypes.byref(port)))
        output = np.empty(port.shape.sizes[: port.shape.rank], np.float32)
        size = ctypes.c_size_t(output.nbytes)
        check(tenon.tn_session_get(session, port.name, output.ctypes, size))
        outputs.append(output)
    return outputs, time.perf_counter() - start
