"""The examples of sentence embeddings and of a chat, on the real models from the hub."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from llama_file import llama_model
from safetensors.torch import load_file

EXAMPLES = Path(__file__).parents[2] / "docs/examples/python"


def run_example(name, *arguments, typed=""):
    command = [sys.executable, EXAMPLES / name, "--device", "cpu", *arguments]
    return subprocess.check_output(command, input=typed, text=True)


def test_embeddings_rank_by_meaning():
    sentences = ["Interest rates rose again.", "A kitten naps on the sofa."]
    printed = run_example("embeddings.py", "The cat is asleep on the couch.", *sentences)
    (near, first), (far, second) = (line.split(maxsplit=1) for line in printed.splitlines())
    assert [second, first] == sentences and float(near) > 0.5 > 0.2 > float(far)


def test_the_chat_answers_and_remembers(tmp_path):
    names = ("config.json", "model.safetensors", "tokenizer.json")
    config, weights, tokenizer = (
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in names
    )
    arrays = {name: tensor.float().numpy() for name, tensor in load_file(weights).items()}
    model = tmp_path / "model.onnx"
    model.write_bytes(llama_model(json.loads(Path(config).read_text()), arrays).SerializeToString())
    shutil.copy(tokenizer, tmp_path)
    arguments = ("--model", tmp_path, "--file", model.name, "--max-new-tokens", "16")
    typed = "What is the capital of France?\n\nAnd of Italy?\n"
    try:
        first, second = run_example("chat.py", *arguments, typed=typed).splitlines()
    finally:
        model.unlink()  # half a gigabyte, which pytest would keep
    assert "Paris" in first and "Rome" in second
