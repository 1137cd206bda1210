#!/usr/bin/env python3
"""Times the decode and prefill workloads with `tenon bench` and with an installed `llama-bench`.

A ratio is llama.cpp's time over Tenon's, so above 1 Tenon is faster. llama.cpp gets a model of the
same shape with random weights, which needs the package `gguf` and `llama-quantize`. It runs on
whatever backend it was built with, and is given its best repetition; Tenon has its median.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Result = dict[str, Any]
BUILT_TENON = Path(__file__).resolve().parents[2] / "build/tools/tenon/tenon"
WORKLOADS = ["decode-f16", "decode-q8", "decode-q4", "prefill-f16", "prefill-q4"]
FILE_TYPES = {"f16": "F16", "q8": "Q8_0", "q4": "Q4_0"}
REACH = 64  # decoding starts this far before the workload's position, and ends as far after it
ROW = "{:<12} {:<10} {:>9} {:>13} {:>6}  {}"


def output_of(*command: object) -> str:
    try:
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{command[0]} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def write_model(path: Path, shape: Result) -> None:
    """The head is the table of tokens, as the file has no other."""
    width, hidden, size = shape["width"], shape["hidden"], shape["width"] // shape["heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape["layers"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(shape["heads"])
    writer.add_head_count_kv(shape["key_heads"])
    writer.add_rope_dimension_count(size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_context_length(2 * shape["tokens"] + REACH)
    writer.add_vocab_size(shape["vocabulary"])
    writer.add_tokenizer_model("none")

    rows = {"attn_q": width, "attn_output": width, "ffn_gate": hidden, "ffn_up": hidden}
    rows |= dict.fromkeys(["attn_k", "attn_v"], size * shape["key_heads"])
    block = {name: (count, width) for name, count in rows.items()} | {"ffn_down": (width, hidden)}
    matrices = {"token_embd": (shape["vocabulary"], width)}
    norms = ["output_norm"]
    for layer in range(shape["layers"]):
        matrices |= {f"blk.{layer}.{name}": sizes for name, sizes in block.items()}
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    sample = np.random.default_rng(1).uniform(-0.04, 0.04, 1_000_003).astype(np.float16)
    for name, sizes in matrices.items():
        writer.add_tensor(f"{name}.weight", np.resize(sample, sizes))
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_for(result: Result, folder: Path, options: argparse.Namespace) -> Path:
    file_type = FILE_TYPES[result["workload"].split("-")[1]]
    whole, wanted = (folder / f"{result['width']}-{each}.gguf" for each in ("F16", file_type))
    if not whole.exists():
        write_model(whole, result)
    if not wanted.exists():
        output_of(options.llama_quantize, "--pure", whole, wanted, file_type)
    return wanted


def time_peer(model: Path, result: Result, options: argparse.Namespace) -> tuple[float, str]:
    """The milliseconds of a step, and llama.cpp's build and backend."""
    if result["workload"].startswith("decode"):
        steps, test = 2 * REACH, ["-p", 0, "-n", 2 * REACH, "-d", result["tokens"] - REACH]
    else:
        steps, test = 1, ["-p", result["tokens"], "-n", 0]
    command = [options.llama_bench, "-m", model, "-fa", 1, "-r", options.repetitions, "-o", "json"]
    (report,) = json.loads(output_of(*command, *test))
    peer = f"build {report['build_number']}, {report['backends']}"
    return min(report["samples_ns"]) / 1e6 / steps, peer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=str.lower, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--tenon", default=BUILT_TENON, help="the program (default: the one under build/)")
    add("--llama-bench", default="llama-bench", help="the program (default: on the PATH)")
    add("--llama-quantize", default="llama-quantize", help="likewise")
    add("--device", action="append", default=[], help="as in tenon bench; may be repeated")
    add("--size", choices=["small", "large"], help="as in tenon bench")
    add("--repetitions", type=int, default=10, help="of llama-bench's test (default: 10)")
    add("--json", action="store_true", help="print one JSON value")
    options = parser.parse_args()
    for name in set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload '{name}'; choose from {', '.join(WORKLOADS)}")
    return options


def compare(workload: str, folder: Path, options: argparse.Namespace) -> list[Result]:
    flags = [f"--device={device}" for device in options.device or ["auto"]]
    flags += [f"--size={options.size}"] if options.size else []
    report = output_of(options.tenon, "bench", workload, "--json", "--seconds=1", *flags)
    results: list[Result] = json.loads(report)["results"]
    peers: dict[Path, tuple[float, str]] = {}
    for result in results:
        model = model_for(result, folder, options)
        if model not in peers:
            peers[model] = time_peer(model, result, options)
        result["peer"] = dict(zip(["best_ms", "best"], peers[model]))
        result["ratio"] = result["peer"]["best_ms"] / result["median_ms"]
    return results


def main() -> None:
    options = parse_arguments()
    table = sys.stderr if options.json else sys.stdout
    print(ROW.format("workload", "device", "tenon ms", "llama.cpp ms", "ratio", "peer"), file=table)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for workload in options.workloads or WORKLOADS:
            for result in compare(workload, Path(folder), options):
                results.append(result)
                peer = result["peer"]
                cells = f"{result['median_ms']:.3f}", f"{peer['best_ms']:.3f}"
                row = workload, result["device"], *cells, f"{result['ratio']:.2f}", peer["best"]
                print(ROW.format(*row), file=table, flush=True)
    if options.json:
        print(json.dumps({"results": results}, indent=2))


if __name__ == "__main__":
    main()
