"""Writes the C source of an extension module from Tenon's public headers, through cffi.

Usage: generate_binding.py MODULE OUTPUT DEPFILE INCLUDE_FOLDER COMPILER...
"""

import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

from cffi import FFI

# What the package needs beside Tenon's own declarations.
SYSTEM_DECLARATIONS = "void free(void *pointer);"
MPI_DECLARATIONS = """
typedef ... *MPI_Comm;
static const MPI_Comm MPI_COMM_WORLD;
static const int MPI_THREAD_SERIALIZED;
typedef ... *MPI_Datatype;
static const MPI_Datatype MPI_BYTE, MPI_DOUBLE;
typedef ... *MPI_Op;
static const MPI_Op MPI_SUM, MPI_MIN, MPI_MAX;
int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm communicator);
int MPI_Allreduce(const void *own, void *combined, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm communicator);
int MPI_Init_thread(int *argc, char ***argv, int required, int *provided);
int MPI_Initialized(int *flag);
int MPI_Finalized(int *flag);
int MPI_Finalize(void);
int MPI_Abort(MPI_Comm communicator, int code);
int MPI_Barrier(MPI_Comm communicator);
int MPI_Comm_rank(MPI_Comm communicator, int *rank);
int MPI_Comm_size(MPI_Comm communicator, int *size);
"""


def read_headers(folder: Path) -> dict[str, str]:
    """The text of each header, after those that it includes."""
    texts = {path.name: path.read_text("utf-8") for path in sorted(folder.glob("*.h"))}
    needs = {name: re.findall(r"#include <tenon/(.*)>", text) for name, text in texts.items()}
    return {name: texts[name] for name in TopologicalSorter(needs).static_order()}


def declarations(headers: str, compiler: tuple[str, ...]) -> str:
    """What the headers declare, in the subset of C that cffi reads."""
    # Plugins define tenon_plugin; the library does not.
    text = re.sub(r"^#include .*|^TN_API .*\btenon_plugin\(.*", "", headers, flags=re.M)
    command = [*compiler, "-E", "-P", "-D__attribute__(x)=", "-DTN_API=", "-w", "-x", "c", "-"]
    text = subprocess.check_output(command, input=text, encoding="utf-8")
    prototypes = re.sub(r"^static inline ([^{]*)\{.*?^\}", r"\1;", text, flags=re.S | re.M)
    numbers = re.findall(r"^#define \w+ \d+\b", headers, flags=re.M)
    return "\n".join([*numbers, prototypes])


def main(module: str, output: str, depfile: str, include_folder: str, *compiler: str) -> None:
    folder = Path(include_folder, "tenon")
    headers = read_headers(folder)
    # The folder itself changes when a header is added.
    paths = [str(path).replace(" ", r"\ ") for path in (folder, *folder.glob("*.h"))]
    Path(depfile).write_text(f"{output}: {' '.join(paths)}\n", "utf-8")

    headers.pop("gpu.h", None)  # the kit is linked into plugins, not into the libraries
    mpi_header = headers.pop("mpi.h")
    includes = "".join(f"#include <tenon/{name}>\n" for name in headers)
    ffi = FFI()
    ffi.cdef(declarations("".join(headers.values()), compiler) + SYSTEM_DECLARATIONS)
    ffi.set_source("_tenon", "#include <stdlib.h>\n" + includes)
    if module == "_tenon_mpi":
        core, ffi = ffi, FFI()
        ffi.include(core)
        ffi.cdef(MPI_DECLARATIONS + declarations(mpi_header, compiler))
        ffi.set_source(module, includes + "#include <tenon/mpi.h>\n")
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
