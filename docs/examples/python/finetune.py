#!/usr/bin/env python3
"""Fine-tunes a Hugging Face classifier on labelled texts. Needs PyTorch and transformers."""

import argparse
import csv
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch.utils.data import DataLoader, random_split
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tenon.torch

MOST_TOKENS = 128


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a CSV file with the columns text and label")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--device")
    parser.add_argument("--autocast", choices=["bf16", "f16"])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rate", type=float, default=5e-5)
    parser.add_argument("--save", metavar="FOLDER")
    options = parser.parse_args()
    with options.data.open(newline="", encoding="utf-8-sig") as file:
        options.rows = list(csv.DictReader(file))
    if len(options.rows) < 10 or not all(it.get("text") and it.get("label") for it in options.rows):
        parser.error("it needs a header `text,label`, and ten rows or more that have both")
    return options


def main() -> None:
    options = parse_arguments()
    labels = sorted({row["label"] for row in options.rows})
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSequenceClassification.from_pretrained(
        options.model, id2label=dict(enumerate(labels)), ignore_mismatched_sizes=True
    )

    def collate(rows: list[dict[str, str]]) -> Any:
        # Each length gets a plan of its own, so padding to a multiple saves compiling many.
        batch = tokenizer(
            [row["text"] for row in rows],
            padding=True,
            pad_to_multiple_of=16,
            truncation=True,
            max_length=MOST_TOKENS,
            return_tensors="pt",
        )
        batch["labels"] = torch.tensor([labels.index(row["label"]) for row in rows])
        return batch

    training, held_out = (
        DataLoader(part, options.batch, shuffle=True, collate_fn=collate)
        for part in random_split(options.rows, [0.9, 0.1])
    )
    optimizer = torch.optim.AdamW(model.parameters(), options.rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, options.epochs * len(training))
    step = tenon.torch.compile_step(
        model,
        lambda model, batch: model(**batch).loss,
        optimizer,
        options.device,
        options.autocast,
        max_grad_norm=1,
    )

    for epoch in range(options.epochs):
        model.train()
        losses = []
        for batch in training:
            losses.append(step(batch))
            schedule.step()
        step.sync()
        model.eval()
        with torch.no_grad():
            hits = torch.cat([model(**it).logits.argmax(1) == it["labels"] for it in held_out])
        loss = fmean(map(float, losses))
        print(f"epoch {epoch + 1}: loss {loss:.3f}, held-out accuracy {hits.float().mean():.0%}")

    if options.save:
        model.save_pretrained(options.save)
        tokenizer.save_pretrained(options.save)


if __name__ == "__main__":
    main()
