"""A session whose graphs are traces of PyTorch code, and choosing the trace that serves a call."""

import random
import warnings
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import to_shape
from .._c import CData, callback, check, create, ffi, lib, sized
from .._devices import new_parameters, precision_of
from .._errors import UnsupportedError
from ._autograd import Autograd
from ._mirror import Mirror, store
from ._nodes import TYPES, Node, address, packed, tn
from ._recipes import Guard, Known, Recipe
from ._trace import Trace

# Is given the batch as traced tensors, and adds the outputs. What it returns is kept.
Body = Callable[[Trace, Autograd, list[Tensor]], Any]

_VARIANT = b"variant"


class Variant:
    """One trace. The session finds its plan by the number."""

    def __init__(self, number: int, batch: list[Tensor]) -> None:
        self.number = ffi.new("int64_t *", number)
        self.guards: list[Guard] = []
        self.draws: dict[bytes, Recipe] = {}
        self.result: Any = None
        self.inputs = [
            (b"batch.%d" % index, _input_type(tensor), to_shape(tuple(tensor.shape)))
            for index, tensor in enumerate(batch)
        ]


def _input_type(tensor: Tensor) -> int:
    if tensor.dtype not in TYPES or tensor.layout != torch.strided:
        raise UnsupportedError(f"Tenon takes no {tensor.layout} tensor of {tensor.dtype}")
    return TYPES[tensor.dtype]


@contextmanager
def _plain_ops() -> Iterator[None]:
    """Keeps PyTorch from the forms of its ops that suit only its own CPU kernels."""
    cuda, mkldnn = torch.backends.cuda, torch.backends.mkldnn
    before = cuda.fp16_bf16_reduction_math_sdp_allowed(), mkldnn.enabled
    is_recording = torch.is_grad_enabled()
    cuda.allow_fp16_bf16_reduction_math_sdp(True)  # despite the name, for every device
    torch._C._set_mkldnn_enabled(False)
    torch.clear_autocast_cache()
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
            yield
    finally:
        cuda.allow_fp16_bf16_reduction_math_sdp(before[0])
        torch._C._set_mkldnn_enabled(before[1])
        torch.clear_autocast_cache()


def _python_generators() -> Any:
    return random.getstate(), repr(np.random.get_state()[1:3])


def require_ops(trace: Trace) -> None:
    if trace.missing:
        raise UnsupportedError("Tenon lacks these of PyTorch's ops: " + ", ".join(trace.missing))


class Program:
    """It serves one thread at a time."""

    def __init__(
        self, context: CData, precision: str, named: Iterable[tuple[str, Tensor]] = ()
    ) -> None:
        self.context = context
        self.mirror = Mirror(new_parameters(context), named)
        self._variants: dict[Hashable, deque[Variant]] = {}
        self._numbers = count()
        self._current: Variant | None = None
        self._call: tuple[Variant, Known, Body] | None = None
        self._read: set[bytes] = set()  # the mirrored tensors that guards depend on

        parameters, method = self.mirror.parameters, weakref.WeakMethod(self._build)
        build = callback("tn_session_build_fn", lambda user, session, graph: method()(graph))  # type: ignore[misc]
        self.session = create(
            lib.tn_session_new,
            *(parameters, build, ffi.NULL),
            sized("tn_session_options", precision=precision_of(precision)),
            free=lib.tn_session_free,
            parents=(parameters, build),
        )
        # This follows torch.manual_seed, and draws nothing from PyTorch's generator.
        check(lib.tn_parameters_seed(parameters, zlib.crc32(torch.get_rng_state().numpy())))

    def forget(self) -> None:
        """Makes every later call trace again."""
        self._variants.clear()

    def run(self, key: Hashable, batch: list[Tensor], body: Body) -> Any:
        """Enqueues the graph of `body`, which is traced unless an earlier call had that key."""
        self.mirror.follow()
        known, session = Known(batch), self.session
        variant = self._choose(key, known)
        is_new = variant is None
        variant = variant or Variant(next(self._numbers), batch)
        if variant is not self._current:
            lib.tn_session_unset(session, ffi.NULL)
            self._current = None
            check(lib.tn_session_set(session, _VARIANT, lib.TN_I64, to_shape(()), variant.number))
            self._current = variant
        for (name, kind, shape), tensor in zip(variant.inputs, batch):
            if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_neg():
                tensor = packed(tensor)
            check(lib.tn_session_set(session, name, kind, shape, address(tensor)))
        for name, draw in variant.draws.items():
            store(self.mirror.parameters, name, draw.elements(known), lib.TN_ROLE_STATE)
        self._call = variant, known, body
        status = lib.tn_session_run(session)
        self._call = None
        check(status)
        if is_new:
            self._variants.setdefault(key, deque(maxlen=lib.TN_SESSION_PLAN_LIMIT)).appendleft(
                variant
            )
        return variant.result

    def _choose(self, key: Hashable, known: Known) -> Variant | None:
        for variant in self._variants.get(key, ()):
            if not variant.guards or all(guard.holds(known) for guard in variant.guards):
                return variant
        return None

    def _build(self, graph: CData) -> int:
        assert self._call
        variant, known, body = self._call
        check(lib.tn_session_input_value(self.session, _VARIANT, ffi.new("void **")))
        # PyTorch chooses every type. This only lets ops take a mix of them, as its own do.
        lib.tn_graph_set_autocast(graph, lib.TN_BF16)
        lib.tn_graph_set_autocast(graph, lib.TN_F32)
        trace, generators = Trace(graph, self.mirror, known), _python_generators()
        try:
            with _plain_ops():
                batch = [self._input(trace, at, it[0]) for at, it in enumerate(variant.inputs)]
                variant.result = body(trace, Autograd(trace), batch)
        except Exception as error:
            if trace.missing and not str(error).startswith("Tenon lacks"):
                require_ops(trace)  # they are the likely cause
            raise
        finally:
            self.mirror.accept()  # tracing a write counts as one
        require_ops(trace)
        self._assign_changed(trace)
        variant.guards, variant.draws = trace.guards, trace.draws
        if _python_generators() != generators:
            warnings.warn(
                "numbers from Python's or NumPy's random generator stay as they were drawn in the "
                "first call; draw them with PyTorch, or pass them in the batch",
                stacklevel=1,
            )
        return int(lib.TN_OK)

    def _input(self, trace: Trace, index: int, name: bytes) -> Tensor:
        recipe = Recipe(lambda known: packed(known.batch[index]).flatten(), key=index + 1)
        return trace.tensor(tn.session_input_node(self.session, name), recipe)

    def _assign_changed(self, trace: Trace) -> None:
        changed = {self.mirror.name(tensor): tensor for tensor in trace.changed()}
        read = self._read.union(*(guard.place.recipe.sources for guard in trace.guards))
        if both := read & (changed.keys() | self.mirror.assigned.keys()):
            raise UnsupportedError(
                f"the code reads the value of {min(both).decode()}, which changes on the device"
            )
        self._read = read
        for name, tensor in changed.items():
            lib.tn_assign(tn.parameter(trace.graph, name).handle, trace.node(tensor).handle)
        self.mirror.assigned |= changed

    def output(self, name: bytes, into: Tensor) -> Tensor:
        """Waits for an output of the latest run."""
        check(lib.tn_session_get(self.session, name, address(into), into.nbytes))
        return into


def add_output(node: Node, name: bytes) -> None:
    lib.tn_output(node.handle, name)
