#!/usr/bin/env python3
"""Prints the peak memory of workloads on the CPU, for Tenon and for PyTorch's leanest variant.

"Resident" is measured alike on both sides, and includes their libraries' working memory.
"Counted" is what each side says that it holds, which for PyTorch is only tensors.
"""

import sys
from contextlib import ExitStack

import torch
from compare import (
    failing_alone,
    make_parser,
    parse_arguments,
    peer_case,
    run_tenon,
    start_variants,
)

ROW = "{:<11} {:>15} {:>15} {:>15} {:>15}  {}"
HEADINGS = ["MiB", "tenon resident", "torch resident", "tenon counted", "torch counted", "leanest"]


def main() -> int:
    parser = make_parser(__doc__)
    parser.set_defaults(device=["cpu"], precision=[], seconds=0, threads=None)
    options = parse_arguments(parser)
    print(f"PyTorch {torch.__version__}\n{ROW.format(*HEADINGS)}", flush=True)
    for workload in options.workloads:
        [ours] = run_tenon(workload, options, "--resident")
        resident, counted = {}, []
        with ExitStack() as processes:
            for entrant in start_variants([peer_case(ours)], options, processes, lean=True):
                with failing_alone(f"{workload}, {entrant.name}"):
                    resident[entrant.name] = entrant.variant.resident_bytes()
                    counted.append(entrant.variant.peak_bytes())
        if ours["failure"] or not counted:
            sys.exit(f"{workload} could not be measured")
        leanest = min(resident, key=resident.__getitem__)
        sizes = ours["resident_bytes"], resident[leanest], ours["peak_bytes"], min(counted)
        print(ROW.format(workload, *(f"{size / 2**20:.1f}" for size in sizes), leanest), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
