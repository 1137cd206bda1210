#!/usr/bin/env python3
"""Trains a network with `tenon train` and with PyTorch, from the same weights and batches.

It compares the change in the weights after one step, and the loss after several. The exit status
is 1 if either is outside its bound.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

BUILT_TENON = Path(__file__).resolve().parents[2] / "build/tools/tenon/tenon"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CHANGE_BOUND = 1e-4  # on the median over the seeds, as rounding can flip a ReLU
LOSS_BOUND = 5e-3
FEATURES = 768

Weights = dict[str, Tensor]


class Classifier(nn.Module):  # type: ignore
    """`mlp`, or `lenet`, which has two convolutions before its linear layers."""

    def __init__(self, convolutional: bool) -> None:
        super().__init__()
        self.convolutional = convolutional
        if convolutional:
            self.c1, self.c2 = nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5)
        inputs, first, second = (400, 120, 84) if convolutional else (784, 512, 256)
        self.l1 = nn.Linear(inputs, first)
        self.l2 = nn.Linear(first, second)
        self.l3 = nn.Linear(second, 10)

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        x = pixels / 255
        if self.convolutional:
            x = functional.max_pool2d(self.c1(x).relu(), 2)
            x = functional.max_pool2d(self.c2(x).relu(), 2)
        logits = self.l3(self.l2(self.l1(x.flatten(1)).relu()).relu())
        return functional.cross_entropy(logits, labels)


class Nnue(nn.Module):  # type: ignore
    """Takes each view as a dense row of zeros and ones."""

    def __init__(self, width: int = 256) -> None:
        super().__init__()
        first = nn.Linear(FEATURES, width)
        self.l1 = nn.ParameterDict({"weight": first.weight.T.contiguous(), "bias": first.bias})
        self.l2 = nn.Linear(2 * width, 8)

    def forward(self, views: Tensor, bucket: Tensor, target: Tensor) -> Tensor:
        hidden = (views.float() @ self.l1["weight"] + self.l1["bias"]).clamp(0, 1).square()
        scores = self.l2(hidden.flatten(1)).gather(1, bucket[:, None])[:, 0]
        return functional.mse_loss(scores.sigmoid(), target)


def new_model(network: str) -> Any:
    return Nnue() if network == "nnue" else Classifier(network == "lenet")


def read_images(folder: Path) -> list[Tensor]:
    def content(name: str, header_bytes: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / name).read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header_bytes)

    pixels = content("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return [pixels, content("train-labels-idx1-ubyte.gz", 8).long()]


def read_positions(path: Path, most: int) -> list[Tensor]:
    records = np.fromfile(path, dtype=np.uint8, count=32 * most).reshape(-1, 32)
    occupied = np.unpackbits(records[:, :8], axis=1, bitorder="little").astype(np.int64)
    row, square = occupied.nonzero()
    slot = occupied.cumsum(1)[row, square] - 1
    nibble = records[row, 8 + slot // 2].astype(np.int64) >> 4 * (slot % 2)
    side, kind = nibble >> 3 & 1, nibble & 7
    views = np.zeros((len(records), 2, FEATURES), dtype=np.uint8)
    views[row, 0, 384 * side + 64 * kind + square] = 1
    views[row, 1, 384 * (1 - side) + 64 * kind + (square ^ 56)] = 1
    score = records[:, 24:26].copy().view("<i2")[:, 0]
    target = 0.75 * records[:, 26] / 2 + 0.25 / (1 + np.exp(-(score / 400)))
    bucket = (occupied.sum(1) - 2) // 4
    return [torch.from_numpy(array) for array in (views, bucket, target.astype(np.float32))]


def torch_steps(network: str, model: Any, data: list[Tensor], batch: int) -> Iterator[float]:
    """Gives the loss of each step, after its update."""
    kinds = {"mlp": torch.optim.SGD, "lenet": torch.optim.Adam, "nnue": torch.optim.AdamW}
    optimizer = kinds[network](model.parameters(), lr=0.1 if network == "mlp" else 0.001)
    while True:
        for inputs in zip(*(tensor.split(batch) for tensor in data)):
            optimizer.zero_grad()
            loss = model(*inputs)
            loss.backward()
            optimizer.step()
            yield loss.item()
        optimizer.param_groups[0]["lr"] *= 1 if network == "nnue" else 0.8


def tenon_steps(flags: argparse.Namespace, start: Weights, steps: int) -> tuple[float, Weights]:
    with tempfile.TemporaryDirectory() as folder:
        loaded, saved = f"{folder}/start.safetensors", f"{folder}/end.safetensors"
        save_file(start, loaded)
        command = [flags.tenon, "train", flags.network, "--device", flags.device, "--strict"]
        command += ["--data", flags.data, "--batch", flags.batch, "--steps", steps, "--json"]
        command += ["--no-shuffle", "--load", loaded, "--save-weights", saved]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(done.stdout)["loss"], load_file(saved)


def flat(model: Any) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in model.state_dict().values()]).double()


def compare(flags: argparse.Namespace, data: list[Tensor], seed: int) -> tuple[float, float]:
    """Gives the relative errors of the first step's change and of the last step's loss."""
    torch.manual_seed(seed)
    model, follower = new_model(flags.network), new_model(flags.network)
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    before = flat(model)
    follower.load_state_dict(tenon_steps(flags, start, 1)[1])
    steps = torch_steps(flags.network, model, data, flags.batch)
    losses = [next(steps)]
    change = float((flat(follower) - flat(model)).norm() / (flat(model) - before).norm())
    losses += [next(steps) for _ in range(flags.steps - 1)]
    loss = tenon_steps(flags, start, flags.steps)[0]
    print(
        f"seed {seed}: change off by {change:.1e}; loss from {losses[0]:.6f} "
        f"to {losses[-1]:.6f} in PyTorch and {loss:.6f} in Tenon"
    )
    return change, abs(loss / losses[-1] - 1)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=["mlp", "lenet", "nnue"])
    parser.add_argument("--data", type=Path, help="a folder of gzipped IDX files, or positions")
    parser.add_argument("--device", default="cpu", help="Tenon's; PyTorch runs on the CPU")
    parser.add_argument("--batch", type=int, help="default: that of `tenon train`")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tenon", type=Path, default=BUILT_TENON)
    flags = parser.parse_args()
    if flags.network == "nnue" and not flags.data:
        parser.error("nnue needs --data")
    flags.data = flags.data or FASHION_MNIST
    flags.batch = flags.batch or (16384 if flags.network == "nnue" else 128)
    return flags


def main() -> int:
    flags = parse_arguments()
    if flags.network == "nnue":
        data = read_positions(flags.data, flags.batch * flags.steps)
    else:
        data = read_images(flags.data)
    changes, losses = zip(*(compare(flags, data, seed) for seed in range(flags.seeds)))
    change, loss = statistics.median(changes), max(losses)
    print(f"median error of the change: {change:.1e} (bound {CHANGE_BOUND:.0e})")
    print(f"greatest error of the loss: {loss:.1e} (bound {LOSS_BOUND:.0e})")
    return 0 if change <= CHANGE_BOUND and loss <= LOSS_BOUND else 1


if __name__ == "__main__":
    sys.exit(main())
