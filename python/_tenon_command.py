"""Starts the `tenon` command, which lies in the package, without importing that."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "tenon", "bin", "tenon")
    os.execv(program, [program, *sys.argv[1:]])
