"""Runs clang-tidy on all cores over the project's sources in a build folder's compile commands."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

# The analyser takes most of the time. By default it tries 225,000 states of each function.
SHORT_SEARCH = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=30000"]


def first_commands(build: Path) -> dict[Path, dict[str, str]]:
    """One command for each source, though some are compiled several times; none for generated."""
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = (build / entry["file"]).resolve()
        if build not in source.parents:
            commands.setdefault(source, entry)
    return commands


def passes(database: str, source: Path) -> bool:
    command = ["clang-tidy", "--quiet", "-p", database, str(source)]
    if "TENON_TEST_FULL" not in os.environ:
        command += [f"--extra-arg={argument}" for argument in SHORT_SEARCH]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    commands = first_commands(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return list(pool.map(partial(passes, database), commands)).count(False) > 0


if __name__ == "__main__":
    sys.exit(main())
