#!/usr/bin/env python3
"""Holds `tenon generate` against ONNX Runtime's greedy tokens, and prints both rates.

generate.py build/tools/tenon/tenon smollm2/model.onnx whisper/decoder_model_merged.onnx

A decoder that reads an encoder's output gets that of the encoder_model.onnx beside it, for a tone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Tensors = dict[str, Any]
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
TEXT_PROMPT = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]
WHISPER_PROMPT = [50258, 50259, 50359, 50363]
USUAL_HEAD_SIZE = 64  # onnxruntime-genai leaves it open


def open_session(path: Path) -> Any:
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def further_inputs(model: Path, peer: Any) -> Tensors:
    if all(port.name != "encoder_hidden_states" for port in peer.get_inputs()):
        return {}
    encoder = open_session(model.with_name("encoder_model.onnx"))
    tone = np.sin(np.outer(np.arange(80), np.arange(3000)) / 900, dtype=np.float32)
    return {"encoder_hidden_states": encoder.run(None, {"input_features": tone[None]})[0]}


def run_peer(
    peer: Any, prompt: list[int], further: Tensors, tokens: list[int]
) -> tuple[list[Any], float]:
    """The logits before each of `tokens`, as it is fed them one by one, and its tokens a second."""
    ports = {port.name: port for port in peer.get_inputs()}
    names = [port.name for port in peer.get_outputs()]
    feeds = dict(further)
    for name, port in ports.items():
        if name.startswith("past"):
            size = port.shape[3] if isinstance(port.shape[3], int) else USUAL_HEAD_SIZE
            feeds[name] = np.zeros((1, port.shape[1], 0, size), TYPES[port.type])
    logits, past, start = [], 0, 0.0
    for piece in [prompt, *([token] for token in tokens[:-1])]:
        feeds["input_ids"] = np.array([piece], np.int64)
        feeds["attention_mask"] = np.ones((1, past + len(piece)), np.int64)
        feeds["position_ids"] = np.arange(past, past + len(piece))[None]
        feeds["use_cache_branch"] = np.array([past > 0])
        outputs = dict(zip(names, peer.run(None, {n: feeds[n] for n in ports}), strict=True))
        logits.append(outputs.pop("logits")[0, -1])
        for name, present in outputs.items():
            if past == 0 or ".encoder." not in name:
                feeds[name.replace("present", "past_key_values")] = present
        start = start or time.perf_counter()
        past += len(piece)
    return logits, (len(tokens) - 1) / (time.perf_counter() - start)


def compare(tenon: Path, model: Path, devices: list[str], steps: int) -> bool:
    """Whether every device gives the peer's tokens."""
    peer = open_session(model)
    further = further_inputs(model, peer)
    prompt = WHISPER_PROMPT if further else TEXT_PROMPT
    agrees = True
    with tempfile.TemporaryDirectory() as folder:
        command = [str(tenon), "generate", str(model), "--json", "--steps", str(steps)]
        command += ["--tokens", ",".join(map(str, prompt))]
        for name, value in further.items():
            np.save(f"{folder}/{name}.npy", value)
            command += ["--input", f"{name}={folder}/{name}.npy"]
        for device in devices:
            done = subprocess.run(
                [*command, "--device", device], stdout=subprocess.PIPE, check=True
            )
            result = json.loads(done.stdout)
            logits, rate = run_peer(peer, prompt, further, result["tokens"])
            # How far each token is below the peer's choice, in standard deviations of the logits.
            gaps = [
                float(row.max() - row[token]) / float(row.std(dtype=np.float64))
                for row, token in zip(logits, result["tokens"], strict=True)
            ]
            equal = gaps.count(0)
            agrees &= equal == steps
            print(
                f"{model} on {result['device']}: {equal} of {steps} tokens are ONNX Runtime's"
                + (f" (the others within {max(gaps):.1e} deviations)" if equal < steps else "")
                + f"; {result['tokens_per_s']:.1f} tokens/s against {rate:.1f};"
                f" {result['fallback_ops']} fallback ops"
                + ("" if result["fixed_cache"] else "; a plan for each length"),
                flush=True,
            )
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--device", action="append", help="may be repeated (default: cpu)")
    parser.add_argument("--steps", type=int, default=64)
    given = parser.parse_args()
    results = [
        compare(given.tenon, model, given.device or ["cpu"], given.steps) for model in given.models
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
