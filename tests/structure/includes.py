"""Holds the direction of includes, as docs/architecture.md draws it."""

import os
import re
import sys
from pathlib import Path

# Each library's folders under core/. A folder may include itself and those before it.
LIBRARIES = [
    ["base", "ops", "device", "graph", "train", "compile", "run", "session"],
    ["formats", "data", "explain", "onnx", "io"],
    ["mpi"],
]
# What may be included from outside libtenon, as it needs nothing but the public interface.
SHARED = {
    f"base/{name}.h"
    for name in ["arena", "check", "clock", "float_mode", "parallel", "printable", "sized", "types"]
} | {"ops/attention.h", "ops/list.h", "ops/quantized.h"}


def core_includes(root: Path, source: Path) -> list[str]:
    """The files of core/ that `source` includes, however it spells their paths."""
    found = []
    for name in re.findall(r'^#\s*include\s+["<](.+)[">]', source.read_text(), re.MULTILINE):
        places = [Path(os.path.normpath(base / name)) for base in (source.parent, root / "core")]
        target = next((place for place in places if place.is_file()), None)
        if target and target.is_relative_to(root / "core"):
            found.append(target.relative_to(root / "core").as_posix())
    return found


def is_allowed(source: Path, included: str) -> bool:
    if included in SHARED:
        return source.parts[:2] != ("core", "base") or included.startswith("base/")
    if source.parts[0] != "core" or source.relative_to("core").as_posix() in SHARED:
        return False
    for folders in LIBRARIES:
        if source.parts[1] in folders:
            return included.split("/")[0] in folders[: folders.index(source.parts[1]) + 1]
    return False


def main() -> int:
    root = Path(sys.argv[1]).resolve()
    includes = [
        (source.relative_to(root), included)
        for folder in ["include", "core", "backends", "kernels", "plugins", "tools"]
        for source in sorted((root / folder).rglob("*.[ch]"))
        for included in core_includes(root, source)
    ]
    assert includes, f"no sources in {root}"
    wrong = [pair for pair in includes if not is_allowed(*pair)]
    for source, included in wrong:
        print(f"{source} must not include core/{included}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
