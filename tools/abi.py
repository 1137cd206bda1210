"""Checks with libabigail that the libraries and their headers still hold all that was released.

The libraries' own debug information also describes private types. So what is compared is a probe
that sees only the headers, with a variable for each exported function and one for the constants.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "tests/compat/released.abi"
LIBRARIES = ["core/libtenon.so", "core/io/libtenon-io.so", "core/mpi/libtenon-mpi.so"]


def output_of(*command: str | Path, given: str = "") -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def probe_source(build: Path, headers: list[Path], flags: list[str]) -> str:
    includes = "".join(f"#include <tenon/{header.name}>\n" for header in headers)
    declared = output_of("cc", *flags, "-E", "-P", "-dD", "-x", "c", "-", given=includes)
    homes = {"inline": re.findall(r"^static inline .*?\b(tn_\w+)\(", declared, re.M)}
    homes["plugin"] = ["tenon_plugin"]
    for library in LIBRARIES:
        exported = output_of("nm", "-D", "--defined-only", "-j", build / library)
        homes[Path(library).stem.replace("-", "_")] = exported.split()
    constants = re.findall(r"^(?:#define|\s+) (TN_\w+) [=(\d]", declared, re.M)
    lines = [f"__typeof__({name}) *{home}__{name};" for home in homes for name in homes[home]]
    values = "".join(f"{name}_ = {name}, " for name in sorted(set(constants) - {"TN_SCALAR"}))
    lines.append(f"enum constants {{{values} WIDEST = INT64_MAX}} constants;")
    # Versions of libabigail disagree on whether these two names are one type.
    sizes = "#include <mpi.h>\n#include <stdint.h>\n#include <stdio.h>\n#define size_t uint64_t\n"
    return sizes + includes + "\n".join(lines)


def describe(build: Path, include: Path, scratch: Path) -> str:
    flags = ["-std=c11", f"-I{include}"]
    flags += output_of("pkg-config", "--cflags", "ompi-c").replace("-I", "-isystem").split()
    source = probe_source(build, sorted(include.glob("tenon/*.h")), flags)
    probe = scratch / "probe.so"
    # A field that is added later must not lie in what an older program left as padding.
    flags += ["-Werror=padded", "-g", "-shared", "-fPIC"]
    output_of("cc", *flags, "-o", probe, "-x", "c", "-", given=source)
    unwanted = ["architecture", "comp-dir-path", "corpus-path", "elf-needed", "show-locs"]
    unwanted.append("write-default-sizes")
    description = output_of("abidw", *(f"--no-{x}" for x in unwanted), probe)
    # Newer versions compare types by a hash, which remove_growth would leave stale.
    return re.sub(r" hash='[^']*'", "", description)


def remove_growth(current: ElementTree.Element, released: ElementTree.Element) -> None:
    """Takes out new enum values, and fields appended to structs that start with their size.

    abidiff's own suppression of appended fields would hide other changes to the same struct.
    """
    known = {value.get("name") for value in released.iter("enumerator")}
    for enum in current.iter("enum-decl"):
        for value in enum.findall("enumerator"):
            if value.get("name") not in known:
                enum.remove(value)
    sizes = {
        struct.get("name"): struct.attrib["size-in-bits"]
        for struct in released.iter("class-decl")
        if struct.find("data-member[1]/var-decl[@name='size']") is not None
    }
    for struct in current.iter("class-decl"):
        if size := sizes.get(struct.get("name")):
            for field in struct.findall("data-member"):
                if int(field.attrib["layout-offset-in-bits"]) >= int(size):
                    struct.remove(field)
                    struct.set("size-in-bits", size)


def values(corpus: ElementTree.Element) -> set[str]:
    return {f"{each.get('name')} = {each.get('value')}" for each in corpus.iter("enumerator")}


def is_compatible(description: str, scratch: Path) -> bool:
    current, released = ElementTree.fromstring(description), ElementTree.parse(RECORD).getroot()
    # abidiff overlooks a constant that changes to the value of another.
    if lost := values(released) - values(current):
        print("No longer true:", *sorted(lost), sep="\n  ")
        return False
    remove_growth(current, released)
    trimmed = scratch / "current.abi"
    ElementTree.ElementTree(current).write(trimmed)
    # With --harmless, a renamed field counts too: it breaks programs that are built again.
    command = ["abidiff", "--harmless", "--no-added-syms", str(RECORD), str(trimmed)]
    return subprocess.run(command).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path, help="a build folder with ONNX and MPI")
    parser.add_argument("--include", type=Path, default=ROOT / "include", help="other headers")
    parser.add_argument("--record", action="store_true", help="then add what is new to the record")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            description = describe(arguments.build, arguments.include, Path(scratch))
        except subprocess.CalledProcessError as error:
            sys.exit(f"abi.py: {error.cmd[0]} failed, so the interface cannot be described")
        if not is_compatible(description, Path(scratch)):
            sys.exit("abi.py: this breaks a released interface; see docs/compatibility.md")
    if arguments.record:
        RECORD.write_text(description)
    return 0


if __name__ == "__main__":
    sys.exit(main())
