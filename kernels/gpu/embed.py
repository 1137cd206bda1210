"""Writes a C file that holds kernel files as text: embed.py OUTPUT FILE..."""

import sys
from pathlib import Path


def main() -> None:
    output, *files = map(Path, sys.argv[1:])
    lines = ['#include "text.h"']
    for number, file in enumerate(files):
        content = ",".join(map(str, file.read_text(encoding="ascii").encode()))
        lines.append(f"static const char file{number}[] = {{{content},0}};")
    lines.append("const gpu_file gpu_files[] = {")
    lines += [f'{{"{file.name}", file{number}}},' for number, file in enumerate(files)]
    lines.append("{NULL, NULL}};\n")
    output.write_text("\n".join(lines), encoding="ascii")


if __name__ == "__main__":
    main()
