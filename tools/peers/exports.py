"""Holds exported models against ONNX's checker, and their outputs in ONNX Runtime against Tenon's.

The models are those that the export tests make: every op with its gradient in each float type,
random graphs, and networks with an open batch size. docs/export.md has the command.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from safetensors import safe_open

Arrays = dict[str, NDArray[np.generic]]

# Cases in which ONNX Runtime is known to differ, by the start of their names.
KNOWN = {
    "special_values": "its MaxPool passes over NaN",
    "recurrent_layers-f16": "the case asks for equal bits from two forms, which it rounds apart",
}


def read_arrays(path: Path) -> tuple[Arrays, dict[str, str]]:
    """NumPy has no bf16, which becomes f32."""
    with safe_open(path, "pt") as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
        metadata = file.metadata()
    wide = {name: x.float() if x.dtype == torch.bfloat16 else x for name, x in tensors.items()}
    return {name: x.numpy() for name, x in wide.items()}, metadata


def widen_ports(graph: onnx.GraphProto) -> None:
    """Puts an f32 port, and a cast, outside each one of bf16."""
    inner = {
        port.name: port.name + " in bf16"
        for port in [*graph.input, *graph.output]
        if port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
    }
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    for port in graph.input:
        if port.name in inner:
            cast = onnx.helper.make_node(
                "Cast", [port.name], [inner[port.name]], to=onnx.TensorProto.BFLOAT16
            )
            graph.node.insert(0, cast)
    for port in graph.output:
        if port.name in inner:
            cast = onnx.helper.make_node(
                "Cast", [inner[port.name]], [port.name], to=onnx.TensorProto.FLOAT
            )
            graph.node.append(cast)
    for port in [*graph.input, *graph.output]:
        if port.name in inner:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT


def differs(wanted: NDArray[np.generic], given: NDArray[np.generic], accuracy: float) -> bool:
    """By the measure of the export tests."""
    if wanted.shape != given.shape or wanted.dtype != given.dtype:
        return True
    if wanted.dtype.kind != "f":
        return not np.array_equal(wanted, given)
    finite = np.isfinite(wanted)
    right, actual = wanted[finite].astype(np.float64), given[finite].astype(np.float64)
    size = max(float(np.linalg.norm(right)), wanted.size**0.5)
    is_close = np.linalg.norm(actual - right) <= accuracy * size
    return not (is_close and np.array_equal(wanted[~finite], given[~finite], equal_nan=True))


def check(folder: Path) -> tuple[str, str]:
    """A verdict on one model, and its details."""
    path = folder / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    widen_ports(model.graph)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except NoKernel as error:
        return "no kernel", "".join(re.findall(r"implementation for (\w+)", str(error)))
    inputs, _ = read_arrays(folder / "model.in.safetensors")
    wanted, metadata = read_arrays(folder / "model.want.safetensors")
    outputs = zip(wanted, session.run(list(wanted), inputs), strict=True)
    accuracy = float(metadata["accuracy"])
    wrong = [name for name, given in outputs if differs(wanted[name], given, accuracy)]
    known = [reason for start, reason in KNOWN.items() if folder.name.startswith(start)]
    return ("known" if known else "different") if wrong else "same", " ".join(wrong + known)


def make_models(build: Path, seeds: int, folder: Path) -> None:
    environment = {**os.environ, "TENON_TEST_EXPORTS": str(folder.resolve())}
    for test in [["ops"], ["models"], ["random", "0", str(seeds)]]:
        command = [f"{build}/tests/export/test-export-{test[0]}", *test[1:]]
        subprocess.run(command, env=environment, capture_output=True, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build-test"))
    parser.add_argument("--seeds", type=int, default=500, help="of random graphs")
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the models in")
    flags = parser.parse_args()
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as temporary:
        root = flags.keep or Path(temporary)
        make_models(flags.build, flags.seeds, root)
        for folder in sorted(root.iterdir()):
            verdict, details = check(folder)
            verdicts[verdict] += 1
            if verdict != "same":
                print(f"{folder.name}: {verdict}: {details}")
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return 1 if verdicts["different"] else 0


if __name__ == "__main__":
    sys.exit(main())
