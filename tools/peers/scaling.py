#!/usr/bin/env python3
"""Prints the time and memory of loops, stages, plans, decoders and export, at two sizes.

The second size is ten times the first. Each runs in a process of its own, on TENON_DEVICE or the
best device. Memory is what the peak of resident memory adds to that before the timed part.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from own_memory import restart_peak, status_bytes

import tenon
from tenon import nn, optim

Work = Callable[[], object]
WIDTH = 256
ROW = "{:<52} {:>7} {:>8} {:>8} {:>8} {:>8}"


def session_of(graph: str) -> tenon.InferenceSession:
    header = '<ir_version: 8, opset_import: ["" : 18]>'
    return tenon.InferenceSession(onnx.parser.parse_model(header + graph))


def ones(*shape: int) -> Any:
    return np.ones(shape, np.float32)


def loop(iterations: int) -> Work:
    """The condition depends on data, and each iteration adds a row to an output."""
    graph = """loop (int64 n, bool go, float[W] x) => (float[W] y, float[N, W] rows) {
        y, rows = Loop(n, go, x) <body = step (int64 i, bool c, float[W] h)
            => (bool more, float[W] next, float[W] row) {
                next = Cos(h)
                row = Neg(next)
                top = ReduceMax<keepdims = 0>(next)
                more = Cast<to = 9>(top) }> }"""
    inputs = {"n": iterations, "go": True, "x": ones(WIDTH)}
    return lambda: session_of(graph).run(None, inputs)


def stages(count: int) -> Work:
    """Each stage's shape depends on the data of the one before."""
    nodes = "".join(
        f" keep{i} = Cast<to = 9>(x{i}) kept{i} = Compress(x{i}, keep{i}) x{i + 1} = Cos(kept{i})"
        for i in range(count)
    )
    graph = f"stages (float[W] x0) => (float[N] x{count}) {{{nodes} }}"
    return lambda: session_of(graph).run(None, {"x0": ones(WIDTH)})


def shapes(count: int) -> Work:
    """Inputs of about one size, so that only the plans grow."""
    nodes = "".join(f" t{i} = Tanh(x{i}) x{i + 1} = Softmax(t{i})" for i in range(20))
    session = session_of(f"shapes (float[A, B] x0) => (float[A, B] x20) {{{nodes} }}")

    def run_each() -> None:
        for rows in range(1, count + 1):
            session.run(None, {"x0": ones(rows, 4096 // rows)})

    return run_each


def prompt(decoder: Path, tokens: int) -> Work:
    model = tenon.Decoder(decoder, capacity=tokens + 1)
    return lambda: model.logits([1 + i % 100 for i in range(tokens)])


def generating(decoder: Path, tokens: int) -> Work:
    model = tenon.Decoder(decoder, capacity=tokens + 1)
    return lambda: list(model.generate([1], max_new_tokens=tokens))


def encoder(layers: int) -> nn.Module:
    blocks = (nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH) for _ in range(layers))
    model = nn.Sequential(*blocks)
    model(tenon.tensor(ones(16, 1, WIDTH))).numpy()  # draws the weights
    return model


def training(layers: int) -> Work:
    model = encoder(layers)
    optimizer = optim.AdamW(model.parameters())

    @tenon.compile
    def step(x: tenon.Tensor) -> tenon.Tensor:
        optimizer.zero_grad()
        loss: tenon.Tensor = model(x).mean()
        loss.backward()
        optimizer.step()
        return loss

    return lambda: step(ones(16, 1, WIDTH)).item()


def exporting(layers: int) -> Work:
    model = encoder(layers)
    return lambda: tenon.export(model, (ones(16, 1, WIDTH),), "model.onnx")


def quantizing(layers: int) -> Work:
    exporting(layers)()
    inputs = {"input": ones(16, 1, WIDTH)}
    return lambda: tenon.InferenceSession("model.onnx", quantize=4).run(None, inputs)


def measure(prepare: Callable[[int], Work], size: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        work = prepare(size)
        restart_peak()
        before, start = status_bytes("VmRSS:"), time.perf_counter()
        work()
        return time.perf_counter() - start, (status_bytes("VmHWM:") - before) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("decoder", type=Path, help="an exported decoder with 5,121 positions")
    decoder = parser.parse_args().decoder.resolve()
    cases: list[tuple[str, Callable[[int], Work], int]] = [
        ("Iterations of a Loop", loop, 10000),
        ("Stages of a model, built and run", stages, 100),
        ("Shapes through one session", shapes, 128),
        ("Tokens of a prompt", partial(prompt, decoder), 512),
        ("Tokens generated", partial(generating, decoder), 256),
        ("Layers: the first step of tenon.compile", training, 12),
        ("Layers: export", exporting, 12),
        ("Layers: loading in 4 bits, and a run", quantizing, 12),
    ]
    print(ROW.format("what", "size", "s", "x10, s", "MiB", "x10, MiB"))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, prepare, size in cases:
            both = [pool.submit(measure, prepare, n).result() for n in (size, 10 * size)]
            cells = [f"{seconds:.3f}" for seconds, _ in both] + [f"{mib:.1f}" for _, mib in both]
            print(ROW.format(name, size, *cells), flush=True)


if __name__ == "__main__":
    main()
