#!/usr/bin/env python3
"""Compares ONNX models in Tenon and ONNX Runtime: results, time and peak resident memory.

A model is a file, or the name of a deployed one, which is fetched or made first. Its inputs are
in MODEL.in.safetensors. Without that file they are random, and open sizes are 1 on an input's
first axis and 128 on others. ONNX Runtime is on the CPU. A decoder generates greedily, and is
timed for each token.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import deployed
import generate
import numpy as np
import onnxruntime
import quantized
import stream
from deployed import Tensors
from own_memory import status_bytes
from safetensors.numpy import load_file, save_file

BUILD = Path(__file__).resolve().parents[2] / "build"
TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(int32)": np.int32}
ROW = "{:<18} {:<8} {:>8} {:>8} {:>9} {:>9} {:>6} {:>8} {:>7} {:>9} {:>8}"
STEPS = 128  # that a decoder takes
HEADINGS = "model,device,error,fallback,tenon ms,peer ms,ratio,first s,peer s,tenon MiB,peer MiB"


@dataclass
class Round:
    outputs: Tensors  # of Tenon
    first_seconds: float  # loading, and the first run
    median_ms: float
    peak_mib: float
    fallback_ops: int = 0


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


def inputs_for(model: Path, ports: list[Any]) -> Tensors:
    if deployed.inputs_beside(model).exists():
        return dict(load_file(deployed.inputs_beside(model)))
    generator = np.random.default_rng(0)
    return {port.name: random_input(generator, port) for port in ports}


def run_peer(model: Path, seconds: float) -> tuple[Tensors, Round]:
    """Also gives the inputs. The peak is what loading and running add to Python's."""
    before, start = status_bytes("VmRSS:"), time.perf_counter()
    session = stream.open_peer(model)
    inputs = inputs_for(model, session.get_inputs())
    session.run(None, inputs)
    first = time.perf_counter() - start
    durations: list[float] = []
    while sum(durations) < seconds:
        start = time.perf_counter()
        session.run(None, inputs)
        durations.append(time.perf_counter() - start)
    median = statistics.median(durations or [math.nan]) * 1e3
    return inputs, Round({}, first, median, (status_bytes("VmHWM:") - before) / 2**20)


def exact_outputs(model: Path, inputs: Tensors) -> Tensors:
    """The peer is timed as it comes, but then its sums of bytes may saturate."""
    peer = quantized.open_peer(model)
    return dict(zip((port.name for port in peer.get_outputs()), peer.run(None, inputs)))


def is_decoder(model: Path) -> bool:
    return any(port.name.startswith("past") for port in stream.open_peer(model).get_inputs())


def follow_tokens(model: Path, tokens: list[int]) -> tuple[float, float]:
    """How far a token is at most below the peer's choice, in deviations of the logits, and the
    peer's milliseconds for each."""
    peer = stream.open_peer(model)
    generate.run_peer(peer, generate.TEXT_PROMPT, {}, tokens[:4])  # a warm-up
    logits, rate = generate.run_peer(peer, generate.TEXT_PROMPT, {}, tokens)
    gaps = [(row.max() - row[token]) / row.std(dtype=float) for row, token in zip(logits, tokens)]
    return float(np.max(gaps)), 1e3 / rate


def run_tenon(model: Path, device: str, inputs: Tensors, options: argparse.Namespace) -> Round:
    with tempfile.TemporaryDirectory() as folder:
        given, made, peak = (Path(folder) / name for name in ("in.safetensors", "out", "peak"))
        save_file(inputs, given)
        # A child's peak starts from its parent's, so a small program stands in between.
        command = ["time", "--format=%M", f"--output={peak}", options.tenon, "run", str(model)]
        command += [f"--device={device}", f"--input={given}", f"--output={made}", "--json"]
        command += [f"--seconds={options.seconds}"]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        return Round(
            load_file(made),
            result["seconds"],
            result["median_ms"] or math.nan,
            int(peak.read_text()) / 1024,
            result["fallback_ops"],
        )


def error_of(actual: Any, expected: Any) -> float:
    """norm(difference) / norm(expected)"""
    if actual.shape != expected.shape:
        return math.inf
    wanted = expected.astype(np.float64)
    return float(np.linalg.norm((actual - wanted).ravel()) / (np.linalg.norm(wanted.ravel()) or 1))


def in_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """One of its own, so that no thread of one side spins while the other is timed."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def print_times(cells: list[Any], ours: list[float], theirs: list[float]) -> float:
    """Ends a row with the median times, and gives their ratio."""
    our_ms, peer_ms = statistics.median(ours), statistics.median(theirs)
    times = [f"{our_ms:.3f}", f"{peer_ms:.3f}", f"{peer_ms / our_ms:.2f}"]
    print(ROW.format(*cells, *times, *"----"), flush=True)
    return peer_ms / our_ms


def compare_stream(model: Path, device: str, options: argparse.Namespace) -> tuple[float, float]:
    """Like `compare`. The times are those of the whole stream."""
    library = Path(options.tenon).resolve().parents[2] / "core/io/libtenon-io.so"
    ours, theirs = [], []
    for _ in range(options.rounds):
        sentences, expected, seconds = in_process(stream.run_peer, model, options.stream)
        theirs.append(seconds * 1e3)
        outputs, seconds = in_process(stream.run_tenon, library, model, device, sentences)
        ours.append(seconds * 1e3)
    error = float(np.max([error_of(*pair) for pair in zip(outputs, expected)]))
    return error, print_times([model.stem, device, f"{error:.1e}", "-"], ours, theirs)


def compare_decoder(model: Path, device: str, options: argparse.Namespace) -> tuple[float, float]:
    """Like `compare`. The peer is fed Tenon's tokens."""
    command = [options.tenon, "generate", str(model), f"--device={device}", "--json"]
    command += [f"--steps={STEPS}", f"--tokens={','.join(map(str, generate.TEXT_PROMPT))}"]
    ours, theirs = [], []
    for _ in range(options.rounds):
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        ours.append(1e3 / result["tokens_per_s"])
        error, milliseconds = in_process(follow_tokens, model, result["tokens"])
        theirs.append(milliseconds)
    cells = [model.stem, device, f"{error:.1e}", result["fallback_ops"]]
    return error, print_times(cells, ours, theirs)


def compare(model: Path, device: str, options: argparse.Namespace) -> tuple[float, float]:
    """Prints a row, and gives the error and the ratio of the speeds."""
    ours, theirs = [], []
    for _ in range(options.rounds):
        inputs, peer = in_process(run_peer, model, options.seconds)
        theirs.append(peer)
        ours.append(run_tenon(model, device, inputs, options))
    expected = in_process(exact_outputs, model, inputs)
    error = float(np.max([error_of(ours[0].outputs[name], y) for name, y in expected.items()]))
    times = [statistics.median(one.median_ms for one in side) for side in (ours, theirs)]
    ratio = times[1] / times[0]
    cells = [f"{error:.1e}", ours[0].fallback_ops, *(f"{ms:.3f}" for ms in times), f"{ratio:.2f}"]
    for side in (ours, theirs):
        cells.append(f"{statistics.median(one.first_seconds for one in side):.2f}")
    cells += [f"{side[0].peak_mib:.0f}" for side in (ours, theirs)]
    print(ROW.format(model.stem, device, *cells), flush=True)
    return error, ratio


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(deployed.MAKERS)}")
    add("--folder", type=Path, default=BUILD / "models", help="keeps the deployed models")
    add("--tenon", default=str(BUILD / "tools/tenon/tenon"), help="default: the one under build/")
    add("--device", action="append", help="as in tenon run; may be repeated (default: cpu)")
    add("--seconds", type=float, default=0.5, help="of timing in each round (default: 0.5)")
    add("--rounds", type=int, default=5, help="times that the two sides alternate (default: 5)")
    add("--stream", type=int, metavar="N", help="time N sentences of mixed lengths instead")
    add("--tolerance", type=float, default=1e-3, help="a larger error fails (default: 1e-3)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.stream is not None and (options.stream < 1 or not options.models):
        parser.error("--stream needs at least one sentence, and a text encoder such as minilm")
    return options


def main() -> None:
    options = parse_options()
    print(f"ONNX Runtime {onnxruntime.__version__}\n{ROW.format(*HEADINGS.split(','))}", flush=True)
    ratios: dict[str, list[float]] = {device: [] for device in options.device or ["cpu"]}
    failures = []
    for name in options.models or deployed.MAKERS:
        for device in ratios:
            try:
                is_named = name in deployed.MAKERS
                model = deployed.provide(name, options.folder) if is_named else Path(name)
                method = compare_decoder if in_process(is_decoder, model) else compare
                error, ratio = (compare_stream if options.stream else method)(
                    model, device, options
                )
            except Exception as reason:  # ONNX Runtime's have no common base
                failures.append(f"{name} on {device}: {reason}")
                continue
            ratios[device].append(ratio)
            if not error <= max(options.tolerance, deployed.TOLERANCES.get(model.stem, 0)):
                failures.append(f"{name} on {device}: the outputs differ")
    for device, values in ratios.items():
        if len(values) > 1 and options.seconds > 0:
            print(
                f"Geometric mean of the ratios on {device}: {statistics.geometric_mean(values):.2f}"
            )
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
