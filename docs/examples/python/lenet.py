#!/usr/bin/env python3
"""Trains LeNet on Fashion-MNIST, which Debian's package dataset-fashion-mnist installs."""

import argparse
from pathlib import Path

import tenon
import tenon.nn.functional as F
from tenon import Tensor, nn, optim
from tenon.utils.data import DataLoader, TensorDataset, read_idx


class LeNet(nn.Module):
    """With the names of `tenon train lenet`, so each loads the other's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.c1, self.c2 = nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5)
        self.l1, self.l2, self.l3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.c1(images / 255)), 2)
        x = F.max_pool2d(F.relu(self.c2(x)), 2)
        logits: Tensor = self.l3(F.relu(self.l2(F.relu(self.l1(x.flatten(1))))))
        return logits


def read_samples(folder: Path, part: str, count: int | None = None) -> TensorDataset:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")[:count, None]
    return TensorDataset(images, read_idx(folder / f"{part}-labels-idx1-ubyte.gz")[:count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--samples", type=int, help="train on only so many")
    parser.add_argument("--save", help="a safetensors file for the weights")
    parser.add_argument("--export", help="an ONNX file for the network")
    options = parser.parse_args()

    tenon.manual_seed(0)
    batches = DataLoader(read_samples(options.data, "train", options.samples), 128, shuffle=True)
    tests = DataLoader(read_samples(options.data, "t10k"), 500)
    net = LeNet().to(options.device)
    optimizer = optim.AdamW(net.parameters(), lr=3e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(batches))

    @tenon.compile
    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(net(images), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    for epoch in range(1, options.epochs + 1):
        net.train()
        losses = [step(images, labels) for images, labels in batches]
        net.eval()
        with tenon.no_grad():
            right = sum((net(images).argmax(1) == labels).sum().item() for images, labels in tests)
        loss = sum(each.item() for each in losses) / len(losses)
        print(f"epoch {epoch}: loss {loss:.4f}, test accuracy {right / len(tests.dataset):.4f}")

    if options.save:
        tenon.save(net.state_dict(), options.save)
    if options.export:
        tenon.export(net, (next(iter(tests))[0],), options.export)


if __name__ == "__main__":
    main()
