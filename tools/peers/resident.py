#!/usr/bin/env python3
"""Prints the peak memory of workloads on the CPU, for Tenon and for PyTorch's leanest variant.

"Step" is what the workload adds to the resident memory of a process that has run it before.
"Process" is the peak of the whole process during two steps.
"""

import sys
import tempfile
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

ROW = "{:<13} {:>15} {:>15} {:>15} {:>15}  {}"
HEADINGS = ["MiB", "tenon step", "torch step", "tenon process", "torch process", "leanest"]


def main() -> int:
    parser = make_parser(__doc__)
    parser.set_defaults(device=["cpu"], precision=[], seconds=0, threads=None)
    options = parse_arguments(parser)
    print(f"PyTorch {torch.__version__}\n{ROW.format(*HEADINGS)}", flush=True)
    for workload in options.workloads:
        with tempfile.NamedTemporaryFile("r") as peak:
            timed = ["time", "--format=%M", f"--output={peak.name}"]
            [ours] = run_tenon(workload, options, "--resident", wrapper=timed)
            our_process = 1024 * int(peak.read().split()[-1])
        resident, whole = {}, []
        with ExitStack() as processes:
            for entrant in start_variants([peer_case(ours)], options, processes, lean=True):
                with failing_alone(f"{workload}, {entrant.name}"):
                    whole.append(entrant.variant.process_bytes())
                    resident[entrant.name] = entrant.variant.resident_bytes()
        if ours["failure"] or not resident:
            sys.exit(f"{workload} could not be measured")
        leanest = min(resident, key=resident.__getitem__)
        sizes = ours["resident_bytes"], resident[leanest], our_process, min(whole)
        print(ROW.format(workload, *(f"{size / 2**20:.1f}" for size in sizes), leanest), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
