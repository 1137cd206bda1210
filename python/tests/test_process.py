"""Living in a process: importing, sharing it with other libraries, and ending."""

import os
import subprocess
import sys

import pytest

PRODUCT = "(double[n, n] x) => (double[n, n] y) {p = MatMul(x, x)  y = Tanh(p)}"
COMPUTE = """
import math, sys, tenon
session = tenon.InferenceSession(sys.argv[1], device=sys.argv[2])
feed = {"x": [[0.125] * 64] * 64}
assert abs(session.run(None, feed)[0] - math.tanh(1)).max() < 1e-6
"""
OTHERS = """
import math, sys, numpy, onnxruntime, torch
x = numpy.full((64, 64), 0.125)
(runtime,) = onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": x})
for y in (runtime, numpy.tanh(x @ x), torch.tanh(torch.tensor(x) @ torch.tensor(x)).numpy()):
    assert abs(y - math.tanh(1)).max() < 1e-6
"""


@pytest.fixture
def run_script(make_model, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(make_model(PRODUCT).SerializeToString())

    def run(script, device="cpu", **environment):
        command = [sys.executable, "-c", script, path, device]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0 and "Exception" not in done.stderr, done.stderr
        return done.stdout

    return run


def test_importing_loads_no_framework_and_no_driver(run_script):
    script = "import sys, tenon; print(*sys.modules, open('/proc/self/maps').read())"
    printed = run_script(script)
    assert not {"torch", "onnx", "tenon.nn", "_tenon_mpi"} & set(printed.split())
    assert not [name for name in ("libvulkan", "libOpenCL", "libmpi") if name in printed]


def test_it_computes_without_loaders_or_blas(run_script, tmp_path):
    for name in ("libvulkan.so.1", "libOpenCL.so.1", "libopenblas.so.0"):
        (tmp_path / name).touch()
    script = COMPUTE + "print(*(device.id for device in tenon.devices()))"
    found = run_script(script, "auto", LD_LIBRARY_PATH=str(tmp_path))
    assert "cpu:0" in found and "vulkan" not in found and "opencl" not in found


@pytest.mark.parametrize(
    "script",
    [
        COMPUTE + "tenon.devices()" + OTHERS + COMPUTE,
        "import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); import torch"
        + OTHERS
        + COMPUTE
        + "tenon.devices()"
        + OTHERS,
    ],
    ids=["first", "last, with their symbols global"],
)
def test_it_lives_with_numpy_pytorch_and_onnx_runtime(run_script, script):
    run_script(script)


def test_the_interpreter_ends_with_live_objects(run_script, device):
    run_script(COMPUTE + "cycle = [session]; cycle.append(cycle)", device)


def test_the_interpreter_ends_while_a_thread_runs(run_script):
    endless = "lambda: all(session.run(None, feed) for _ in itertools.count())"
    start = f"threading.Thread(target={endless}, daemon=True).start()"
    run_script(f"{COMPUTE}import itertools, threading, time; {start}; time.sleep(0.05)")
