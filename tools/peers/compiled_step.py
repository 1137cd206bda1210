#!/usr/bin/env python3
"""Holds compile_step against `tenon bench` for speed, and against PyTorch for its results.

Speed: torchvision's ResNet-18 and Hugging Face's GPT-2, in the sizes of the workloads of those
names. Unlike a workload, each step uploads a batch. Results: those two and BERT, after five steps
of SGD without dropout. Everything is prepared at once, in processes of its own, and then timed in
turn. The exit status is 1 if a ratio is below 0.85 or the weights are over 1% of the change off.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import architectures
import torch
import torchvision
import transformers

import tenon.torch

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ["resnet", "resnet-bf16", "gpt", "gpt-bf16"]
# With their rates. At a higher one, ResNet magnifies rounding, also between two runs of PyTorch.
MODELS = {"resnet": 1e-5, "gpt": 1e-3, "bert": 1e-3}
LEAST_RATIO = 0.85
STEPS = 5

prepared: dict[str, Any] = {}  # in a process that times


def make(name: str, is_small: bool, batch: int, length: int) -> architectures.Case:
    """`length` is the side of an image, or the number of tokens."""
    transformers.logging.set_verbosity_error()
    if name == "resnet":
        return architectures.Classifier(torchvision.models.resnet18()), architectures.images(
            length, batch
        )
    layers, width, heads, words = (4, 256, 4, 8192) if is_small else (12, 768, 12, 50304)
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    tokens = torch.randint(words, (batch, length))
    if name == "gpt":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=words, **sizes))
        return model, {"input_ids": tokens, "labels": tokens}
    settings = transformers.BertConfig(vocab_size=words, intermediate_size=4 * width, **sizes)
    mask = torch.arange(length) < torch.randint(1, length, (batch, 1))
    inputs = {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens[:, 0] % 2}
    return transformers.BertForSequenceClassification(settings), inputs


def follow(name: str, device: str, is_small: bool) -> float:
    torch.set_num_threads(2)
    torch.manual_seed(0)
    model, batch = make(name, is_small, *((8, 112) if name == "resnet" else (2, 32)))
    return architectures.distance(
        architectures.without_dropout(model), batch, device, STEPS, MODELS[name]
    )


def prepare(workload: str, device: str, is_small: bool) -> float:
    """Gives the seconds to the end of the first step."""
    torch.set_num_threads(1)
    name, _, autocast = workload.partition("-")
    sizes = {"resnet": ((64, 224), (8, 112)), "gpt": ((8, 1024), (4, 256))}[name][is_small]
    model, batch = make(name, is_small, *sizes)
    weights = architectures.without_dropout(model).parameters()
    optimizer = torch.optim.AdamW(weights) if name == "gpt" else torch.optim.SGD(weights, 1e-3, 0.9)
    start = time.perf_counter()
    step = tenon.torch.compile_step(
        model, architectures.loss_of, optimizer, device, autocast or None
    )
    float(step(batch))
    prepared.update(step=step, batch=batch)
    return time.perf_counter() - start


def milliseconds(steps: int) -> float:
    """For each step of a run in which only the last loss is read."""
    start = time.perf_counter()
    losses = [prepared["step"](prepared["batch"]) for _ in range(steps)]
    float(losses[-1])
    return (time.perf_counter() - start) * 1e3 / steps


def measure(seconds: float) -> float:
    steps = max(4, round(seconds * 1e3 / milliseconds(5)))
    return statistics.median(milliseconds(steps) for _ in range(3))


def bench(workload: str, device: str, flags: argparse.Namespace) -> float:
    command = [flags.tenon, "bench", workload, "--json", "--device", device, "--size", flags.size]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return float(json.loads(done.stdout)["results"][0]["median_ms"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--speed", nargs="*", default=["auto"], metavar="DEVICE", help="where to time")
    add("--follow", nargs="*", default=["auto"], metavar="DEVICE", help="where to compare weights")
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--size", choices=["small", "large"], default="large")
    add("--seconds", type=float, default=0.5, help="for each of three timings")
    add("--tenon", type=Path, default=ROOT / "build/tools/tenon/tenon")
    flags = parser.parse_args()
    if flags.speed and not flags.tenon.is_file():
        parser.error(f"{flags.tenon} is missing; build it or give --tenon")
    return flags


def main() -> int:
    flags = parse_arguments()
    is_small, spawn = flags.size == "small", multiprocessing.get_context("spawn")
    timers = {(w, d): ProcessPoolExecutor(1, spawn) for d in flags.speed for w in flags.workloads}
    starts = {case: timer.submit(prepare, *case, is_small) for case, timer in timers.items()}
    passed = True
    with ProcessPoolExecutor(mp_context=spawn) as pool:
        runs = {(m, d): pool.submit(follow, m, d, is_small) for d in flags.follow for m in MODELS}
        for (name, device), run in runs.items():
            print(f"{name} on {device}: {run.result():.4%} of PyTorch's change off", flush=True)
            passed &= run.result() <= architectures.BOUND
    firsts = {case: start.result() for case, start in starts.items()}
    for (workload, device), timer in timers.items():
        with timer:
            ours = timer.submit(measure, flags.seconds).result()
        theirs = bench(workload, device, flags)
        print(
            f"{workload} on {device}: {ours:.2f} ms against the workload's {theirs:.2f}, "
            f"a ratio of {theirs / ours:.2f}; the first step took {firsts[workload, device]:.1f} s",
            flush=True,
        )
        passed &= theirs / ours >= LEAST_RATIO
    return not passed


if __name__ == "__main__":
    sys.exit(main())
