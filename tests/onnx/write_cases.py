#!/usr/bin/env python3
"""Writes the node cases of the installed `onnx` package as files, which it no longer ships.

Each is FOLDER/node/NAME/model.onnx, with test_data_set_0/{input,output}_N.pb beside it. A case with
a tolerance of its own also has `tolerance`: the relative and the absolute one.
"""

import argparse
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

DEFAULT_TOLERANCE = (1e-3, 1e-7)


def as_message(value: Any, port: Any) -> Any:
    kind = port.type.WhichOneof("value")
    if isinstance(value, onnx.TensorProto):
        return value
    if kind == "tensor_type":
        return numpy_helper.from_array(np.asarray(value), port.name)
    convert = {
        "map_type": numpy_helper.from_dict,
        "sequence_type": numpy_helper.from_list,
        "optional_type": numpy_helper.from_optional,
    }
    return convert[kind](value, port.name)


def write_case(case: Any, folder: Path) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    graph = case.model.graph
    for kind, values, ports in zip(
        ("input", "output"), case.data_sets[0], (graph.input, graph.output)
    ):
        for index, (value, port) in enumerate(zip(values, ports)):
            (data / f"{kind}_{index}.pb").write_bytes(as_message(value, port).SerializeToString())
    if (case.rtol, case.atol) != DEFAULT_TOLERANCE:
        (folder / "tolerance").write_text(f"{case.rtol} {case.atol}\n")


def write_cases(folder: Path) -> None:
    """The file `version` is written last, so it also says that the rest is whole."""
    stamp = folder / "version"
    stamp.unlink(missing_ok=True)
    shutil.rmtree(folder / "node", ignore_errors=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
        for case in collect_testcases():
            write_case(case, folder / "node" / case.name)
    stamp.write_text(onnx.__version__ + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_cases(parser.parse_args().folder)
