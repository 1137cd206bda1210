"""This process's resident memory, in bytes."""

import ctypes
import gc
from pathlib import Path


def status_bytes(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(key)[1].split()[0])


def restart_peak() -> None:
    """Gives freed memory back, and lowers VmHWM to what is then resident."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
