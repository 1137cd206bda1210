#!/usr/bin/env python3
"""Times workloads with `tenon bench` and with PyTorch at its best, and prints the ratios.

A ratio is PyTorch's time over Tenon's, so above 1 Tenon is faster. A GPU is compared with CUDA,
any other device with PyTorch on the CPU.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch_variant import Variant
from torch_workloads import LARGE_MODELS, SINGLE_CALLS, WORKLOADS, Case

Result = dict[str, Any]
BUILT_TENON = Path(__file__).resolve().parents[2] / "build/tools/tenon/tenon"
SIZES = ["batch", "width", "transpose", "layers", "heads", "tokens", "vocabulary"]
SIZES += ["key_heads", "hidden"]
SHAPE_FLAGS = ["size", *SIZES]
SWITCHES = ["gradient", "recompute"]
ROW = "{:<13} {:<10} {:<9} {:>10} {:>10} {:>10} {:>6} {:>10} {:>10}  {}"
HEADINGS = ["workload", "device", "precision", "tenon ms", "eager ms", "best ms", "ratio"]
HEADINGS += ["tenon MiB", "torch MiB", "best variant"]
VARIANT_BYTES = 2 << 30  # what a variant's process is expected to hold, on the host and on a GPU
LARGE_VARIANT_BYTES = 16 << 30  # the same for a large model, with its CUDA graph


@dataclass
class Entrant:
    """A variant that has started."""

    name: str
    case: Case
    variant: Variant


@dataclass
class Timing:
    """One variant's median in each round."""

    name: str
    variant: Variant
    captured: bool
    eager: bool
    peak_bytes: int
    rounds_ms: list[float] = field(default_factory=list)

    def add_round(self, seconds: float) -> None:
        self.rounds_ms.append(self.variant.median_ms(self.captured, seconds))

    @property
    def ms(self) -> float:
        return statistics.median(self.rounds_ms)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def flag_for(size: str) -> str:
    return "--" + size.replace("_", "-")


def make_parser(description: str) -> argparse.ArgumentParser:
    """The flags that choose workloads and variants."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--all", action="store_true", help="every workload (default: all but the large models)")
    add("--tenon", default=BUILT_TENON, help="the program (default: the one under build/)")
    for name in SHAPE_FLAGS:
        add(flag_for(name), help="as in tenon bench")
    for name in SWITCHES:
        add(f"--{name}", action="store_true", help="as in tenon bench")
    add(
        "--variants",
        type=pattern,
        default="",
        metavar="REGEX",
        help="only PyTorch's variants whose name has a match, such as 'compile|flash'",
    )
    add("--no-compile", action="store_true", help="leave out torch.compile, which starts slowly")
    cores = len(os.sched_getaffinity(0))
    add("--jobs", type=count, default=cores, help="variants that start at once (default: cores)")
    return parser


def add_timing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", action="append", default=[], help="as in tenon bench; may be repeated")
    add("--precision", action="append", default=[], help="as in tenon bench; may be repeated")
    add("--seconds", type=float, default=0.5, help="of timing in each round (default: 0.5)")
    add("--rounds", type=count, default=3, help="times that the two sides alternate (default: 3)")
    add("--threads", type=count, help="PyTorch's on the CPU; give Tenon --device cpu:threads=N")
    add("--json", action="store_true", help="print one JSON value, with every variant's time")


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    usual = [name for name in WORKLOADS if options.all or name not in LARGE_MODELS]
    options.workloads = [name.lower() for name in options.workloads] or usual
    for name in options.workloads:
        if name not in WORKLOADS:
            parser.error(f"unknown workload '{name}'; choose from {', '.join(WORKLOADS)}")
        if not variants_of(name, options):
            parser.error(f"--variants leaves no variant of {name}")
    return options


def run_tenon(
    workload: str, options: argparse.Namespace, *flags: str, wrapper: Sequence[str] = ()
) -> list[Result]:
    command = [str(options.tenon), "bench", workload, "--json", f"--seconds={options.seconds}"]
    command += [*flags, *(f"--device={device}" for device in options.device)]
    given = vars(options)
    command += [f"{flag_for(name)}={given[name]}" for name in SHAPE_FLAGS if given[name]]
    command += [f"--{name}" for name in SWITCHES if given[name]]
    results = []
    for precision in options.precision or ["full"]:
        try:
            done = subprocess.run(
                [*wrapper, *command, f"--precision={precision}"], stdout=subprocess.PIPE
            )
        except OSError as error:
            sys.exit(f"cannot run {options.tenon}: {error.strerror}; build it or give --tenon")
        if not done.stdout:
            sys.exit(f"tenon bench {workload} ended with status {done.returncode}")
        results += json.loads(done.stdout)["results"]
    return results


def peer_case(result: Result) -> Case:
    device = "cuda" if result["kind"] in ("discrete", "integrated") else "cpu"
    return Case(device=device, **{key: result[key] for key in ["workload", *SIZES, *SWITCHES]})


@contextmanager
def failing_alone(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(f"PyTorch failed on {what}: {error!r:.300}", file=sys.stderr)


def variant_name(form: str, compiled: bool) -> str:
    return f"{'compile' if compiled else 'eager'} {form}".strip()


def variants_of(workload: str, options: argparse.Namespace) -> list[tuple[str, bool]]:
    """Each one's form, and whether it is compiled."""
    modes = [False] if options.no_compile or workload in SINGLE_CALLS else [False, True]
    variants = [(form, compiled) for form in WORKLOADS[workload] for compiled in modes]
    return [each for each in variants if options.variants.search(variant_name(*each))]


def start_variants(
    cases: list[Case], options: argparse.Namespace, processes: ExitStack, lean: bool = False
) -> list[Entrant]:
    """Returns when all are idle, so that none disturbs the timing."""
    entrants: list[Entrant] = []

    def start(case: Case, form: str, compiled: bool) -> None:
        name = variant_name(form, compiled)
        variant = Variant()
        processes.callback(variant.close)
        with failing_alone(f"{case.workload}, {name}"):
            variant.start(replace(case, compiled=compiled), form, options.threads, lean, lock.name)
            entrants.append(Entrant(name, case, variant))

    wanted = [(case, *variant) for case in cases for variant in variants_of(case.workload, options)]
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(options.jobs) as pool:
        for arguments in sorted(wanted, key=lambda each: not each[2]):  # the slow ones first
            pool.submit(start, *arguments)
    return sorted(entrants, key=lambda entrant: entrant.name)


def time_variants(case: Case, entrants: list[Entrant], seconds: float) -> list[Timing]:
    timings = []
    for entrant in (entrant for entrant in entrants if entrant.case == case):
        with failing_alone(f"{case.workload}, {entrant.name}"):
            peak = entrant.variant.peak_bytes()
            for captured in [False, True] if case.device == "cuda" else [False]:
                label = f"{entrant.name}, CUDA graph" if captured else entrant.name
                eager = entrant.name.startswith("eager") and not captured
                timing = Timing(label, entrant.variant, captured, eager, peak)
                timing.add_round(seconds)
                timings.append(timing)
    return timings


def summarize(rounds: list[Result], timings: list[Timing]) -> Result:
    """One device's result, given that of each round, beside PyTorch's."""
    result = dict(rounds[0])
    if not timings or any(entry["median_ms"] is None for entry in rounds):
        return {**result, "ratio": None}
    best = min(timings, key=lambda timing: timing.ms)
    result["median_ms"] = statistics.median(entry["median_ms"] for entry in rounds)
    result["ratio"] = best.ms / result["median_ms"]
    result["peer"] = {
        "best": best.name,
        "best_ms": best.ms,
        "eager_ms": min((timing.ms for timing in timings if timing.eager), default=None),
        "peak_bytes": min(timing.peak_bytes for timing in timings),
        "variants_ms": {timing.name: timing.ms for timing in timings},
    }
    return result


def compare(
    first_round: list[Result], entrants: list[Entrant], options: argparse.Namespace
) -> list[Result]:
    """One workload, given Tenon's first results for it."""
    rounds, cases = [first_round], [peer_case(result) for result in first_round]
    workload = cases[0].workload
    peers = {case: time_variants(case, entrants, options.seconds) for case in dict.fromkeys(cases)}
    for _ in range(options.rounds - 1):
        rounds.append(run_tenon(workload, options))
        for timings in peers.values():
            for timing in timings:
                with failing_alone(f"{workload}, {timing.name}"):
                    timing.add_round(options.seconds)
    return [summarize(list(results), peers[case]) for case, results in zip(cases, zip(*rounds))]


def memory_for_variants() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if torch.cuda.is_available():
        memory = min(memory, torch.cuda.get_device_properties(0).total_memory)
    return memory


def expected_bytes(workload: str, options: argparse.Namespace) -> int:
    large = workload in LARGE_MODELS and workload not in SINGLE_CALLS
    return len(variants_of(workload, options)) * (LARGE_VARIANT_BYTES if large else VARIANT_BYTES)


def waves(options: argparse.Namespace) -> Iterator[list[str]]:
    """The workloads, in groups whose variants fit in memory together."""
    wave: list[str] = []
    room = memory_for_variants()
    for workload in options.workloads:
        if wave and sum(expected_bytes(name, options) for name in [*wave, workload]) > room:
            yield wave
            wave = []
        wave.append(workload)
    yield wave


def compare_all(options: argparse.Namespace) -> Iterator[Result]:
    for wave in waves(options):
        first_rounds = [run_tenon(workload, options) for workload in wave]
        cases = dict.fromkeys(peer_case(result) for each in first_rounds for result in each)
        with ExitStack() as processes:
            entrants = start_variants(list(cases), options, processes)
            for first_round in first_rounds:
                yield from compare(first_round, entrants, options)


def print_row(result: Result) -> None:
    cells = [result["workload"], result["device"], result["precision"]]
    if result["ratio"] is None:
        print(ROW.format(*cells, *["-"] * 6, result["failure"] or "PyTorch failed"), flush=True)
        return
    peer = result["peer"]
    times = [result["median_ms"], peer["eager_ms"], peer["best_ms"]]
    cells += [f"{ms:.4f}" if ms else "-" for ms in times] + [f"{result['ratio']:.2f}"]
    cells += [f"{side['peak_bytes'] / 2**20:.1f}" for side in (result, peer)]
    note = " (Tenon fell back)" if result["fallback_ops"] else ""
    print(ROW.format(*cells, peer["best"] + note), flush=True)


def main() -> int:
    parser = make_parser(__doc__)
    add_timing_flags(parser)
    options = parse_arguments(parser)
    if not options.json:
        print(f"PyTorch {torch.__version__}\n{ROW.format(*HEADINGS)}", flush=True)
    results = []
    for result in compare_all(options):
        results.append(result)
        # Under --json the rows still show progress, and outlast a run that is cut short.
        with redirect_stdout(sys.stderr if options.json else sys.stdout):
            print_row(result)
    if options.json:
        print(json.dumps({"pytorch": torch.__version__, "results": results}, indent=2))
    return int(any(result["ratio"] is None for result in results))


if __name__ == "__main__":
    sys.exit(main())
