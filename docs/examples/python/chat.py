#!/usr/bin/env python3
"""Chats with SmolLM2, a line for each turn. Needs tokenizers and huggingface_hub."""

import argparse
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tenon


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on the hub, or a folder"
    )
    parser.add_argument("--file", default="onnx/model.onnx", help="within the model")
    parser.add_argument("--device")
    parser.add_argument("--quantize", type=int, choices=[4, 8])
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--max-new-tokens", type=int, default=256)
    options = parser.parse_args()

    folder = Path(options.model)
    if not folder.is_dir():
        files = [options.file + "*", "tokenizer.json"]  # with any file of weights beside it
        folder = Path(snapshot_download(options.model, allow_patterns=files))
    decoder = tenon.Decoder(folder / options.file, device=options.device, quantize=options.quantize)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # a marker that the user types stays text
    start, end = map(tokenizer.token_to_id, ["<|im_start|>", "<|im_end|>"])

    def ids(text: str) -> list[int]:
        return list(tokenizer.encode(text).ids)

    system = [start, *ids("system\nYou are a helpful assistant."), end, *ids("\n")]
    turns: list[list[int]] = []
    print("Type a message. Ctrl-C cuts an answer short, and Ctrl-D ends.", file=sys.stderr)
    for line in filter(None, map(str.strip, sys.stdin)):
        turn = [start, *ids(f"user\n{line}"), end, *ids("\n"), start, *ids("assistant\n")]
        room = decoder.capacity - options.max_new_tokens - len(system) - len(turn)
        if room < 0:
            print("That message is too long.", file=sys.stderr)
            continue
        while sum(map(len, turns)) > room:
            del turns[0]

        # The decoder is given the whole chat, and reads only what it has not seen.
        prompt = sum(turns, system) + turn
        stream = DecodeStream(skip_special_tokens=True)
        try:
            for token in decoder.generate(
                prompt, options.max_new_tokens, options.temperature, eos_token_id=end
            ):
                turn.append(token)
                print(stream.step(tokenizer, token) or "", end="", flush=True)
        except KeyboardInterrupt:
            pass
        print(flush=True)
        turns.append(turn + ([] if turn[-1] == end else [end]) + ids("\n"))


if __name__ == "__main__":
    main()
