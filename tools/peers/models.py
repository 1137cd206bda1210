#!/usr/bin/env python3
"""Compares ONNX models in Tenon and ONNX Runtime: results, time and peak resident memory.

ONNX Runtime is on the CPU. Open sizes are 1 on an input's first axis and 128 on others, as in
`tenon bench`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors.numpy import load_file, save_file

BUILT_TENON = Path(__file__).resolve().parents[2] / "build/tools/tenon/tenon"
TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(int32)": np.int32}
TIMED_BATCHES = 7
ROW = "{:<24} {:<10} {:>8} {:>9} {:>9} {:>6} {:>10} {:>8}"
HEADINGS = ["model", "device", "error", "tenon ms", "peer ms", "ratio", "tenon MiB", "peer MiB"]

Tensors = dict[str, Any]


def status_mib(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(key)[1].split()[0]) / 1024


def random_input(generator: Any, port: Any) -> Any:
    if port.type not in TYPES:
        raise ValueError(f"input {port.name} is a {port.type}; known are {', '.join(TYPES)}")
    shape = [
        size if isinstance(size, int) else 128 if axis else 1
        for axis, size in enumerate(port.shape)
    ]
    is_float = port.type == "tensor(float)"
    values = generator.uniform(-1, 1, shape) if is_float else generator.integers(0, 2, shape)
    return values.astype(TYPES[port.type])


def run_peer(model: str, seconds: float) -> tuple[Tensors, Tensors, float, float]:
    """Inputs, outputs, milliseconds, and the MiB by which loading and running raised the peak."""
    before = status_mib("VmRSS:")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    generator = np.random.default_rng(0)
    inputs = {port.name: random_input(generator, port) for port in session.get_inputs()}
    outputs = dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs)))
    batches = []
    for _ in range(1 + TIMED_BATCHES):
        start, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - start < seconds / TIMED_BATCHES:
            session.run(None, inputs)
            steps += 1
        batches.append((time.perf_counter() - start) / steps * 1e3)
    return inputs, outputs, statistics.median(batches[1:]), status_mib("VmHWM:") - before


def run_tenon(tenon: str, *arguments: str) -> tuple[bytes, float]:
    """What it prints, and the whole process's peak in MiB."""
    # A child's peak starts from its parent's, so a small program stands in between.
    with tempfile.NamedTemporaryFile("r") as peak:
        command = ["time", "--format=%M", f"--output={peak.name}", tenon, *arguments]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        return done.stdout, int(peak.read()) / 1024


def check(
    tenon: str, model: str, device: str, inputs: Tensors, expected: Tensors
) -> tuple[float, float]:
    """The largest difference from any expected value, and the peak of that run."""
    with tempfile.TemporaryDirectory() as folder:
        given, made = f"{folder}/inputs.safetensors", f"{folder}/outputs.safetensors"
        save_file(inputs, given)
        _, peak = run_tenon(
            tenon, "run", model, "--device", device, "--input", given, "--output", made
        )
        actual = load_file(made)
    return float(np.max([np.abs(actual[name] - expected[name]).max() for name in expected])), peak


def compare(model: str, device: str, options: argparse.Namespace) -> None:
    ours, theirs = [], []
    for _ in range(options.rounds):
        # A process for each round, so that no thread of it spins while Tenon is timed.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            inputs, outputs, ms, peer_peak = process.submit(
                run_peer, model, options.seconds
            ).result()
        theirs.append(ms)
        flags = [f"--device={device}", f"--seconds={options.seconds}", "--json"]
        printed, _ = run_tenon(options.tenon, "bench", model, *flags)
        ours.append(json.loads(printed)["results"][0]["median_ms"])
    error, peak = check(options.tenon, model, device, inputs, outputs)
    our_ms, peer_ms = statistics.median(ours), statistics.median(theirs)
    cells = [f"{error:.1e}", f"{our_ms:.3f}", f"{peer_ms:.3f}", f"{peer_ms / our_ms:.2f}"]
    print(
        ROW.format(Path(model).name, device, *cells, f"{peak:.0f}", f"{peer_peak:.0f}"), flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL.onnx")
    add("--tenon", default=str(BUILT_TENON), help="the program (default: the one under build/)")
    add("--device", action="append", help="as in tenon bench; may be repeated (default: cpu)")
    add("--seconds", type=float, default=0.5, help="of timing in each round (default: 0.5)")
    add("--rounds", type=int, default=5, help="times that the two sides alternate (default: 5)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"ONNX Runtime {onnxruntime.__version__}\n{ROW.format(*HEADINGS)}", flush=True)
    for model in options.models:
        for device in options.device or ["cpu"]:
            try:
                compare(model, device, options)
            except Exception as error:  # ONNX Runtime's have no common base
                sys.exit(f"{model}: {error}")


if __name__ == "__main__":
    main()
