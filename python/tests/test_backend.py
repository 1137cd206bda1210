"""ONNX's own test runner, through tenon.backend."""

import unittest
import warnings
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx.backend.test
from onnx import helper

import tenon.backend

C_TESTS = Path(__file__).parents[2] / "tests/onnx"


def expected_to_differ():
    """The patterns that the C test lists, with its reasons."""
    listed = (C_TESTS / "backend.c").read_text().split("expected_to_differ[]")[1].split("}")[0]
    return listed.split('"')[1::2]


def test_the_runner_passes_what_the_c_test_passes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
        cases = onnx.backend.test.BackendTest(tenon.backend).test_cases["OnnxBackendNodeModelTest"]
    left_out = {*(C_TESTS / "backend_refused.txt").read_text().split()}
    differing = expected_to_differ()
    names = [name.removesuffix("_cpu") for name in vars(cases) if name.endswith("_cpu")]
    wanted = [n for n in names if n not in left_out and not any(fnmatch(n, p) for p in differing)]
    result = unittest.TestResult()
    unittest.TestSuite(cases(name + "_cpu") for name in wanted).run(result)
    problems = result.errors + result.failures + result.skipped
    assert {str(case).split()[0]: reason[-300:] for case, reason in problems} == {}
    assert result.testsRun > 2100


def test_one_node_runs():
    node = helper.make_node("TopK", ["x", "k"], ["values", "indices"])
    result = tenon.backend.run_node(node, [np.float32([1, 3, 2]), np.int64([2])])
    assert (result["values"].tolist(), result[1].tolist()) == ([3, 2], [1, 2])


def test_devices_and_ops_are_asked_about(make_model):
    assert tenon.backend.supports_device("CPU")
    assert not tenon.backend.supports_device("CUDA")
    assert tenon.backend.is_compatible(make_model("(float[2] x) => (float[2] y) {y = Neg(x)}"))
    assert not tenon.backend.is_compatible(make_model("(float[2] x) => (float[2] y) {y = a.B(x)}"))
