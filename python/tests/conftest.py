"""What all tests share: the `device` fixture, which repeats a test on each backend."""

import os
import signal

import pytest

import tenon

# A shell has its background jobs ignore Ctrl-C, and the tests of it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", params=["cpu", "vulkan", "opencl"])
def device(request):
    if not any(found.id.startswith(request.param) for found in tenon.devices()):
        missing = pytest.fail if "TENON_TEST_ALL_BACKENDS" in os.environ else pytest.skip
        missing(f"there is no {request.param} device")
    return request.param


@pytest.fixture(scope="session")
def make_model():
    """Makes a model from a graph in ONNX's text form, without the graph's name."""
    import onnx.parser

    def make(graph):
        header = '<ir_version: 10, opset_import: ["" : 21], producer_name: "tests">'
        return onnx.parser.parse_model(f"{header} graph {graph}")

    return make
