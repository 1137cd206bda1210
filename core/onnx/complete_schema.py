"""Copies the installed onnx.proto, adding the fields that Tenon reads and an older release lacks.

Usage: complete_schema.py INSTALLED OUTPUT
"""

import re
import sys
from pathlib import Path

# All came with local functions, in ONNX 1.14 and 1.16.
NEWER_FIELDS = [
    ("NodeProto", "optional string", "overload", 8),
    ("FunctionProto", "repeated AttributeProto", "attribute_proto", 11),
    ("FunctionProto", "optional string", "overload", 13),
]


def complete(schema: str) -> str:
    for message, kind, name, number in NEWER_FIELDS:
        found = re.search(rf"^message {message} {{\n(.*?)^}}", schema, re.DOTALL | re.MULTILINE)
        if not found:
            sys.exit(f"onnx.proto has no {message}: it is older than ONNX 1.10")
        if not re.search(rf"\b{name} = {number};", found[1]):
            end = found.end(1)
            schema = f"{schema[:end]}  {kind} {name} = {number};\n{schema[end:]}"
    return schema


if __name__ == "__main__":
    installed, output = map(Path, sys.argv[1:])
    output.write_text(complete(installed.read_text(encoding="utf-8")), encoding="utf-8")
