"""Turns files into text for C: embed.py OUTPUT FILE...

An output named *.inc is one file's bytes, to include between braces. Any other is the kit's table.
"""

import sys
from pathlib import Path


def bytes_of(file: Path) -> str:
    return ",".join(map(str, file.read_text(encoding="ascii").encode() + b"\0"))


def table_of(files: list[Path]) -> str:
    lines = ['#include "text.h"']
    for number, file in enumerate(files):
        lines.append(f"static const char file{number}[] = {{{bytes_of(file)}}};")
    lines.append("const gpu_file gpu_files[] = {")
    lines += [f'{{"{file.name}", file{number}}},' for number, file in enumerate(files)]
    lines.append("{NULL, NULL}};")
    return "\n".join(lines)


def main() -> None:
    output, *files = map(Path, sys.argv[1:])
    text = bytes_of(files[0]) if output.suffix == ".inc" else table_of(files)
    output.write_text(text + "\n", encoding="ascii")


if __name__ == "__main__":
    main()
