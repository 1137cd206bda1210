#!/usr/bin/env python3
"""Runs the installed onnx package's node cases through `tenon run` and ONNX Runtime, and counts.

Only numeric cases count: those whose inputs and outputs are all tensors of numbers. Both
sides are judged alike, by each case's own tolerance.
"""

import argparse
import fnmatch
import json
import re
import struct
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

# The numeric types, and their names in safetensors.
TYPE_NAMES = {
    TensorProto.FLOAT: "F32",
    TensorProto.FLOAT16: "F16",
    TensorProto.BFLOAT16: "BF16",
    TensorProto.DOUBLE: "F64",
    TensorProto.BOOL: "BOOL",
    **{getattr(TensorProto, f"INT{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(TensorProto, f"UINT{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
}
DTYPES = {name: helper.tensor_dtype_to_np_dtype(code) for code, name in TYPE_NAMES.items()}
# The narrow types, and those that hold their values at Tenon's ports.
HOLDERS = {
    code: {"I": np.int8, "U": np.uint8, "F": np.float32 if "E8" in name else np.float16}[name[0]]
    for name, code in TensorProto.DataType.items()
    if re.fullmatch(r"U?INT[24]|FLOAT\dE.*", name)
}
# Their expected values are NumPy's random numbers, so no other runtime can have them.
DRAWN = re.compile("test_bernoulli|test_training_dropout(?!_zero_ratio)")

Arrays = dict[str, Any]


def is_numeric(case: Any) -> bool:
    ports = [*case.model.graph.input, *case.model.graph.output]
    codes = {port.type.tensor_type.elem_type for port in ports}
    return codes <= {*TYPE_NAMES, *HOLDERS} and not DRAWN.match(case.name)


def named_arrays(ports: Any, values: Any) -> Arrays:
    return {
        port.name: numpy_helper.to_array(value)
        if isinstance(value, TensorProto)
        else np.array(value, order="C")
        for port, value in zip(ports, values)
    }


def type_code(array: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


def write_safetensors(path: Path, arrays: Arrays) -> None:
    """By hand, as that package's NumPy interface lacks bf16."""
    header, data = {}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {
            "dtype": TYPE_NAMES[type_code(array)],
            "shape": array.shape,
            "data_offsets": offsets,
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_safetensors(path: Path) -> Iterator[tuple[str, Any]]:
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    for name, entry in json.loads(content[8:start]).items():
        if name != "__metadata__":
            begin, end = (start + offset for offset in entry["data_offsets"])
            yield (
                name,
                np.frombuffer(content[begin:end], DTYPES[entry["dtype"]]).reshape(entry["shape"]),
            )


def run_tenon(model: Path, inputs: Arrays, tenon: str, device: str) -> Arrays:
    given, made = model.with_name("in.safetensors"), model.with_name("out.safetensors")
    write_safetensors(given, inputs)
    command = [tenon, "run", model, "--device", device, "--input", given, "--output", made]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr.strip() or f"exit status {result.returncode}")
    return dict(read_safetensors(made))


def run_peer(model: Path, inputs: Arrays, wanted: Arrays) -> Arrays:
    """Through OrtValues, as the plain call has no bf16 either, and no narrow type."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    codes = {type_code(array) for array in [*inputs.values(), *wanted.values()]}
    if not codes & {TensorProto.BFLOAT16, *HOLDERS}:
        return dict(zip(wanted, session.run(list(wanted), inputs)))
    outputs = {name: np.zeros_like(array) for name, array in wanted.items()}
    binding, stored = session.io_binding(), {}
    for arrays, bind in (inputs, binding.bind_input), (outputs, binding.bind_output):
        for name, array in arrays.items():
            stored[name] = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8).copy()
            bind(name, "cpu", 0, type_code(array), array.shape, stored[name].ctypes.data)
    session.run_with_iobinding(binding)
    for name, array in wanted.items():
        result = helper.make_tensor(name, type_code(array), array.shape, bytes(stored[name]), True)
        outputs[name] = numpy_helper.to_array(result)
    return outputs


def held(arrays: Arrays) -> Arrays:
    return {
        name: array.astype(HOLDERS.get(type_code(array), array.dtype))
        for name, array in arrays.items()
    }


def find_difference(case: Any, outputs: Arrays, wanted: Arrays) -> str:
    for name, expected in wanted.items():
        actual = np.asarray(outputs[name])
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{name} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        if expected.dtype.kind in "biu":
            right = actual == expected
        else:
            # ONNX's own runner allows bf16 two units in the last place.
            relative = max(case.rtol, 2**-6 if type_code(expected) == TensorProto.BFLOAT16 else 0)
            right = np.isclose(
                actual.astype(float), expected.astype(float), relative, case.atol, True
            )
        if not np.all(right):
            at = int(np.argmin(right))
            return f"{name}[{at}] is {actual.flat[at]}, not {expected.flat[at]}"
    return ""


def judge(case: Any, model: Path, runtime: str, tenon: str) -> tuple[str, str]:
    """A verdict, and its reason."""
    inputs = named_arrays(case.model.graph.input, case.data_sets[0][0])
    wanted = named_arrays(case.model.graph.output, case.data_sets[0][1])
    try:
        if runtime == "onnxruntime":
            outputs = held(run_peer(model, inputs, wanted))
        else:
            outputs = run_tenon(model, held(inputs), tenon, runtime)
    except Exception as error:  # ONNX Runtime's errors have no closer base class
        return "refused", str(error)
    difference = find_difference(case, outputs, held(wanted))
    return ("wrong", difference) if difference else ("passed", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="of cases, such as 'test_top_k*'"
    )
    parser.add_argument("--tenon", default="build/tools/tenon/tenon")
    parser.add_argument("--device", action="append", help="may be repeated; default: cpu")
    options = parser.parse_args()
    devices = options.device or ["cpu"]
    warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
    onnxruntime.set_default_logger_severity(4)
    cases = [
        case
        for case in collect_testcases()
        if is_numeric(case) and any(fnmatch.fnmatch(case.name, each) for each in options.patterns)
    ]
    counts: dict[str, Counter[str]] = {runtime: Counter() for runtime in ["onnxruntime", *devices]}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        for case in cases:
            onnx.save(case.model, model)
            verdicts = {runtime: judge(case, model, runtime, options.tenon) for runtime in counts}
            peer_passes = verdicts["onnxruntime"][0] == "passed"
            for runtime, (verdict, reason) in verdicts.items():
                counts[runtime][verdict] += 1
                counts[runtime]["peer's only"] += peer_passes and verdict != "passed"
                if verdict == "wrong" or (verdict == "refused" and peer_passes):
                    print(f"{runtime}, {verdict}: {case.name}: {reason}", flush=True)
    print(f"\nonnx {onnx.__version__} has {len(cases)} numeric cases.", end=" ")
    print(f"ONNX Runtime is {onnxruntime.__version__}.")
    columns = ["passed", "refused", "wrong", "peer's only"]
    print(f"{'':<20}", *(f"{column:>11}" for column in columns))
    for runtime, count in counts.items():
        name = runtime if runtime == "onnxruntime" else f"tenon {runtime}"
        print(f"{name:<20}", *(f"{count[column]:>11}" for column in columns))
    return any(counts[device]["passed"] < counts["onnxruntime"]["passed"] for device in devices)


if __name__ == "__main__":
    sys.exit(main())
