#!/usr/bin/env python3
"""Ranks sentences by how near their meaning is to a query. Needs tokenizers and huggingface_hub."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import tenon

MOST_TOKENS = 256  # that the model was trained on


def embed(
    session: tenon.InferenceSession, tokenizer: Tokenizer, texts: list[str]
) -> NDArray[np.float32]:
    """A vector of length 1 for each text: the mean of its tokens' vectors."""
    encodings = tokenizer.encode_batch(texts)
    inputs = {
        "input_ids": [each.ids for each in encodings],
        "attention_mask": [each.attention_mask for each in encodings],
        "token_type_ids": [each.type_ids for each in encodings],
    }
    tokens = session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})[0]
    sums = np.einsum("bt,btd->bd", np.array(inputs["attention_mask"], np.float32), tokens)
    vectors: NDArray[np.float32] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument(
        "--model", default="Xenova/all-MiniLM-L6-v2", help="on the hub, or a folder"
    )
    parser.add_argument("--file", default="onnx/model.onnx", help="within the model")
    parser.add_argument("--device")
    options = parser.parse_args()

    folder = Path(options.model)
    if not folder.is_dir():
        files = [options.file, "tokenizer.json"]
        folder = Path(snapshot_download(options.model, allow_patterns=files))
    session = tenon.InferenceSession(folder / options.file, device=options.device)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)

    vectors = embed(session, tokenizer, [options.query, *options.sentences])
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], options.sentences), reverse=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
