#!/usr/bin/env python3
"""Holds quantised models against ONNX Runtime, and measures what quantising at load costs.

quantized.py TENON compare model_quantized.onnx resnet18-qdq.onnx
quantized.py TENON perplexity smollm2/model.onnx smollm2/tokenizer.json TEXTFILE

`compare` gives each model random inputs, and prints the error of its first output and Tenon's peak
memory. `perplexity` reads a text in windows, with the file's weights and with 8 and 4 bits.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from generate import TYPES, USUAL_HEAD_SIZE, Tensors
from safetensors.numpy import save_file

IMAGE_SIZE, TOKENS = 224, 16  # for the sizes that a model leaves open
WINDOWS, WINDOW_TOKENS = 8, 256


def open_peer(model: Path) -> Any:
    """With exact sums: on AVX2, those of u8 by i8 would saturate."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def make_inputs(peer: Any, tokens: Any) -> Tensors:
    batch, length = tokens.shape
    inputs = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
        "position_ids": np.tile(np.arange(length), (batch, 1)),
    }
    for port in peer.get_inputs():
        fixed = [size if isinstance(size, int) else None for size in port.shape]
        if port.name.startswith("past"):
            shape = [batch, port.shape[1], 0, fixed[3] or USUAL_HEAD_SIZE]
        else:
            shape = [fixed[0] or batch, *(size or IMAGE_SIZE for size in fixed[1:])]
        if port.name not in inputs:
            values = np.random.default_rng(0).standard_normal(shape)
            inputs[port.name] = values.astype(TYPES[port.type])
    return {port.name: inputs[port.name] for port in peer.get_inputs()}


def run_tenon(command: list[Any], inputs: Tensors, output: str) -> tuple[Any, int]:
    """That output, and the peak of the process's resident bytes."""
    with tempfile.TemporaryDirectory() as folder:
        given, made, peak = (Path(folder, name) for name in ["in.safetensors", "out.npy", "peak"])
        save_file(inputs, given)
        timed = ["time", "--format=%M", f"--output={peak}", *command]
        timed += ["--input", given, "--output", f"{output}={made}"]
        subprocess.run(timed, stdout=subprocess.DEVNULL, check=True)
        return np.load(made), 1024 * int(peak.read_text())


def compare(options: argparse.Namespace) -> None:
    for model in options.models:
        peer = open_peer(model)
        inputs = make_inputs(peer, np.random.default_rng(0).integers(1000, 9000, (1, TOKENS)))
        name = peer.get_outputs()[0].name
        [wanted] = peer.run([name], inputs)
        command = [options.tenon, "run", model, "--device", options.device, "--strict"]
        actual, peak = run_tenon(command, inputs, name)
        error = np.linalg.norm(actual.astype(float) - wanted) / np.linalg.norm(wanted)
        print(
            f"{model}: {name} is off by {error:.1e} of its norm; the process peaks at"
            f" {peak / 2**20:.1f} MiB, and the file has {model.stat().st_size / 2**20:.1f}",
            flush=True,
        )


def perplexity(options: argparse.Namespace) -> None:
    from tokenizers import Tokenizer

    text = options.text.read_text(encoding="utf-8")
    tokens = np.array(Tokenizer.from_file(str(options.tokenizer)).encode(text).ids)
    count = min(WINDOWS, len(tokens) // WINDOW_TOKENS)
    if not count:
        raise SystemExit(f"{options.text} has fewer than {WINDOW_TOKENS} tokens")
    windows = tokens[: count * WINDOW_TOKENS].reshape(count, WINDOW_TOKENS)
    inputs = make_inputs(open_peer(options.model), windows)
    figures = []
    for bits in None, 8, 4:
        flags = ["--quantize", str(bits)] if bits else []
        command = [options.tenon, "run", options.model, "--device", options.device, *flags]
        losses = []
        for logits, window in zip(run_tenon(command, inputs, "logits")[0], windows, strict=True):
            rows = logits[:-1].astype(float)
            rows -= rows.max(axis=1, keepdims=True)
            losses += [np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(len(rows)), window[1:]]]
        figures.append(np.exp(np.mean(losses)))
        change = figures[-1] / figures[0] - 1
        print(f"{' '.join(flags) or 'as stored':<13} {figures[-1]:.3f} {change:+.2%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path)
    parser.add_argument("--device", default="cpu")
    tasks = parser.add_subparsers(required=True)
    comparing, reading = tasks.add_parser("compare"), tasks.add_parser("perplexity")
    comparing.add_argument("models", type=Path, nargs="+")
    comparing.set_defaults(task=compare)
    for name in "model", "tokenizer", "text":
        reading.add_argument(name, type=Path)
    reading.set_defaults(task=perplexity)
    options = parser.parse_args()
    options.task(options)


if __name__ == "__main__":
    main()
