"""Times one way of running a workload in PyTorch.

Each variant has a process of its own, so that a failed CUDA graph capture or a crash of the
compiler spoils no other.
"""

import ctypes
import fcntl
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from own_memory import restart_peak, status_bytes
from torch_workloads import WORKLOADS, Case, Step

WARM_UP_STEPS = 3
TIMED_BATCHES = 7
LIBC = ctypes.CDLL(None)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # of glibc's mallopt

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # silences the profiler
# Variants compile side by side, and no pool of compilers starts up while one of them is timed.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


@contextmanager
def alone_except_to_compile(lock_path: str) -> Iterator[None]:
    """In their first steps cuDNN and Triton time kernels to choose among them, which another
    variant's work on the device would disturb."""
    with open(lock_path) as lock:
        torch._dynamo.on_compile_start(lambda *_: fcntl.flock(lock, fcntl.LOCK_UN))
        torch._dynamo.on_compile_end(lambda *_: fcntl.flock(lock, fcntl.LOCK_EX))
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch._dynamo.callback_handler.clear()


def keep_freed_memory() -> None:
    """For speed: by default glibc gives large blocks back, and each step faults them in again."""
    LIBC.mallopt(M_MMAP_MAX, 0)
    LIBC.mallopt(M_TRIM_THRESHOLD, -1)


def return_freed_memory() -> None:
    """So that what is resident is in use: no holes in the heap, and no buffers kept by MKL."""
    LIBC.mallopt(M_MMAP_THRESHOLD, 16 << 10)
    os.environ["MKL_DISABLE_FAST_MM"] = "1"


class Runner:
    """The workload, inside the variant's process."""

    def __init__(self, case: Case, form: str, threads: int | None, lean: bool) -> None:
        (return_freed_memory if lean else keep_freed_memory)()
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(1)
        if threads:
            torch.set_num_threads(threads)
        self.on_gpu = case.device == "cuda"
        self.build: Callable[[], Step] = lambda: WORKLOADS[case.workload][form](case)
        self.step = self.build()
        self.graph: Any = None

    def warm_up(self, lock_path: str) -> None:
        with alone_except_to_compile(lock_path):
            self.run(self.step, WARM_UP_STEPS)

    def run(self, step: Step, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def capture(self) -> Step:
        if self.graph is None:
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self.run(self.step, WARM_UP_STEPS)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream):
                self.step()
            self.graph = graph
        replay: Step = self.graph.replay
        return replay

    def median_ms(self, captured: bool, seconds: float) -> float:
        """Like `tenon bench`: batches of steps enqueued back to back, with one wait each."""
        step = self.capture() if captured else self.step
        count, warm_up = 1, 0.0
        while True:
            taken = self.run(step, count)
            warm_up += taken
            if taken < seconds / TIMED_BATCHES / 1.5:
                count *= 2
            elif warm_up >= seconds * 0.6:
                break
        return 1e3 * statistics.median(self.run(step, count) / count for _ in range(TIMED_BATCHES))

    def peak_bytes(self) -> int:
        """The most memory in tensors during a step, weights and inputs included."""
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            self.run(self.step, 2)
            return int(torch.cuda.max_memory_allocated())
        # The profiler knows only what is allocated while it watches, so start afresh.
        with torch.profiler.profile(profile_memory=True) as profile:
            self.run(self.build(), 2)
        events = sorted(profile.profiler.kineto_results.events(), key=lambda e: int(e.start_ns()))
        return int(max(accumulate(e.nbytes() for e in events if e.name() == "[memory]")))

    def peak_of_two_steps(self, step: Step) -> int:
        restart_peak()
        self.run(step, 2)
        return status_bytes("VmHWM:")

    def process_bytes(self) -> int:
        return self.peak_of_two_steps(self.step)

    def resident_bytes(self) -> int:
        """Like `tenon bench --resident`. The first copy of the workload stays, in the baseline."""
        restart_peak()
        before = status_bytes("VmRSS:")
        with torch.compiler.set_stance("fail_on_recompile"):
            step = self.build()
            self.run(step, 1)
            return self.peak_of_two_steps(step) - before


runners: list[Runner] = []  # in a variant's process, its one runner


def start_runner(case: Case, form: str, threads: int | None, lean: bool) -> None:
    runners.append(Runner(case, form, threads, lean))


def call_runner(method: str, *arguments: object) -> Any:
    return getattr(runners[0], method)(*arguments)


class Variant:
    """The handle of that process. Its methods raise whatever went wrong there."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch"])
        self.process = ProcessPoolExecutor(1, context)

    def start(self, case: Case, form: str, threads: int | None, lean: bool, lock_path: str) -> None:
        """Several variants may start at once, given the same existing file to lock."""
        self.process.submit(start_runner, case, form, threads, lean).result()
        self.process.submit(call_runner, "warm_up", lock_path).result()

    def median_ms(self, captured: bool, seconds: float) -> float:
        return float(self.process.submit(call_runner, "median_ms", captured, seconds).result())

    def peak_bytes(self) -> int:
        return int(self.process.submit(call_runner, "peak_bytes").result())

    def process_bytes(self) -> int:
        return int(self.process.submit(call_runner, "process_bytes").result())

    def resident_bytes(self) -> int:
        return int(self.process.submit(call_runner, "resident_bytes").result())

    def close(self) -> None:
        self.process.shutdown()
