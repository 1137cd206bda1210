#!/usr/bin/env python3
"""Fine-tunes Hugging Face's GPT-2 with docs/examples/gpt2.c and with PyTorch, on the same batches.

PyTorch trains in f32 on the CPU, without dropout. The exit status is 1 if the loss of any step is
further from PyTorch's than 1e-3 in f32, or than 2% of it under autocast.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer, GPT2LMHeadModel
from transformers.utils import cached_file

ROOT = Path(__file__).resolve().parents[2]
RATE = 5e-5  # the example's
F32_BOUND = 1e-3
AUTOCAST_BOUND = 0.02


def read_batches(flags: argparse.Namespace) -> Tensor:
    """The start of the text, as tokens [steps, batch, length]."""
    text = flags.text.read_text(errors="replace")
    tokens = AutoTokenizer.from_pretrained(flags.model)(text, verbose=False)["input_ids"]
    needed = flags.steps * flags.batch * flags.tokens
    if len(tokens) < needed:
        sys.exit(f"{flags.text} has {len(tokens)} tokens, and these steps need {needed}")
    return torch.tensor(tokens[:needed]).view(flags.steps, flags.batch, flags.tokens)


def torch_losses(name: str, batches: Tensor) -> list[float]:
    model = GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def tenon_losses(flags: argparse.Namespace, batches: Tensor, autocast: str) -> list[float]:
    with tempfile.NamedTemporaryFile(suffix=".npy") as tokens:
        np.save(tokens.name, batches.numpy())
        weights = cached_file(flags.model, "model.safetensors")
        command = [flags.example, weights, tokens.name, autocast, flags.device]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return [float(line.split()[-1]) for line in done.stdout.splitlines()]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="openai-community/gpt2", help="a folder, or a name on the hub")
    add("--text", type=Path, default=ROOT / "docs/architecture.md", help="to train on")
    add("--device", default="cpu", help="Tenon's")
    add("--types", nargs="+", choices=["f32", "bf16", "f16"], default=["f32", "bf16"])
    add("--steps", type=int, default=20)
    add("--batch", type=int, default=1)
    add("--tokens", type=int, default=32, help="in each sequence")
    add("--example", type=Path, default=ROOT / "build/docs/examples/example-gpt2")
    flags = parser.parse_args()
    if min(flags.steps, flags.batch, flags.tokens - 1) < 1:
        parser.error("it needs a step, a sequence and two tokens")
    if not flags.example.is_file():
        parser.error(f"{flags.example} is missing; build it or give --example")
    return flags


def main() -> int:
    flags = parse_arguments()
    batches = read_batches(flags)
    expected = np.array(torch_losses(flags.model, batches))
    print(f"PyTorch {torch.__version__}: loss from {expected[0]:.6f} to {expected[-1]:.6f}")
    follows = True
    for autocast in flags.types:
        actual = np.array(tenon_losses(flags, batches, autocast))
        errors = np.abs(actual - expected)
        print(
            f"Tenon in {autocast}: loss from {actual[0]:.6f} to {actual[-1]:.6f}, "
            f"at most {errors.max():.1e} or {(errors / expected).max():.3%} off"
        )
        bounds = F32_BOUND if autocast == "f32" else AUTOCAST_BOUND * expected
        follows &= bool((errors <= bounds).all())
    return 0 if follows else 1


if __name__ == "__main__":
    sys.exit(main())
