"""Data-parallel training over MPI, under the names of torch.distributed.

It needs a build from source on a machine with Open MPI. All ranks make the calls that communicate,
in the same order.
"""

from __future__ import annotations

import atexit
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np

from ._arrays import Array, address
from ._c import CData, check, create, ffi, lib, own
from ._errors import ArgumentError, UnsupportedError
from ._lazy.engine import Host, Slot, lock, serials
from ._lazy.flush import flush_all, read
from ._lazy.node import leaf
from ._lazy.state import change, outdate_traces, repeat, watch
from ._tensor import Tensor
from ._tensor.autograd import after_backward
from ._tensor.creation import tensor as make_tensor
from ._tensor.creation import zeros_like
from ._tensor.handle import Handle
from ._tensor.operands import choose
from .nn.module import Module

_PIECE = 1 << 27  # elements in one message, whose count is an int


class ReduceOp:
    SUM, AVG, MIN, MAX = "sum", "avg", "min", "max"


class _World:
    group: CData = None
    rank, size = 0, 1


_world = _World()
_replicas: WeakSet[DistributedDataParallel] = WeakSet()


@cache
def _binding() -> Any:
    try:
        import _tenon_mpi
    except ImportError as error:
        raise UnsupportedError(
            "this build has no MPI: install libopenmpi-dev and openmpi-bin, then Tenon from source"
        ) from error
    return _tenon_mpi


def _mpi() -> Any:
    return _binding().lib


def is_available() -> bool:
    try:
        return bool(_mpi())
    except UnsupportedError:
        return False


def is_initialized() -> bool:
    return _world.group is not None


def init_process_group(backend: str = "mpi") -> None:
    """Joins the ranks that mpirun has started. Without mpirun, this process is the only one."""
    mpi, answer = choose("the backend", backend, {"mpi": _mpi()}), ffi.new("int *")
    if is_initialized():
        return
    mpi.MPI_Initialized(answer)
    if not answer[0]:
        mpi.MPI_Init_thread(ffi.NULL, ffi.NULL, mpi.MPI_THREAD_SERIALIZED, answer)
        atexit.register(_leave)
    mpi.MPI_Comm_rank(mpi.MPI_COMM_WORLD, answer)
    _world.rank = answer[0]
    mpi.MPI_Comm_size(mpi.MPI_COMM_WORLD, answer)
    _world.size = answer[0]
    group = _binding().ffi.new("tn_mpi **")
    check(mpi.tn_mpi_new(mpi.MPI_COMM_WORLD, group))
    _world.group = group[0]
    after_backward.append(_average_gradients)


def destroy_process_group() -> None:
    if is_initialized():
        for replica in _replicas:
            replica._plans.clear()
        outdate_traces()
        after_backward.remove(_average_gradients)
        _mpi().tn_mpi_free(_world.group)
        _world.group = None


def _leave() -> None:
    """After an exception the other ranks may be waiting for this one, so the job ends."""
    if hasattr(sys, "last_value"):
        _mpi().MPI_Abort(_mpi().MPI_COMM_WORLD, 1)
    destroy_process_group()
    _mpi().MPI_Finalize()


def _joined() -> Any:
    if not is_initialized():
        raise ArgumentError("call tenon.distributed.init_process_group() first")
    return _mpi()


def get_rank() -> int:
    _joined()
    return _world.rank


def get_world_size() -> int:
    _joined()
    return _world.size


def barrier() -> None:
    _joined().MPI_Barrier(_mpi().MPI_COMM_WORLD)


def _pieces(array: Array) -> Iterator[tuple[CData, int]]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _PIECE):
        yield address(flat[start : start + _PIECE]), min(_PIECE, flat.size - start)


def broadcast(tensor: Tensor, src: int = 0) -> None:
    """Gives the tensor the value that it has on rank `src`."""
    mpi, array = _joined(), read(tensor._readable())
    for data, count in _pieces(array):
        mpi.MPI_Bcast(data, count * array.itemsize, mpi.MPI_BYTE, src, mpi.MPI_COMM_WORLD)
    tensor._overwrite(leaf(Host(array, tensor._type)), False)


def all_reduce(tensor: Tensor, op: str = ReduceOp.SUM) -> None:
    """Combines the ranks' tensors in place, in float64. It reads the tensor."""
    mpi, own_values = _joined(), tensor.numpy().astype(np.float64)
    ops = {"sum": mpi.MPI_SUM, "avg": mpi.MPI_SUM, "min": mpi.MPI_MIN, "max": mpi.MPI_MAX}
    combined = np.empty_like(own_values)
    for (data, count), (result, _) in zip(_pieces(own_values), _pieces(combined)):
        mpi.MPI_Allreduce(
            data, result, count, mpi.MPI_DOUBLE, choose("op", op, ops), mpi.MPI_COMM_WORLD
        )
    tensor.data.copy_(combined / _world.size if op == ReduceOp.AVG else combined)


def _compile_average(slots: tuple[Slot, ...]) -> CData:
    """A plan of its own: building one is collective, and ranks need new ones at different times."""
    parameters = slots[0].engine.parameters
    graph = own(lib.tn_graph_new(parameters), lib.tn_graph_free, parameters)
    targets = [lib.tn_parameter(graph, slot.name) for slot in slots]
    sums = ffi.new("tn_node[]", targets)
    check(_joined().tn_mpi_sum(_world.group, sums, len(sums)))
    for target, total in zip(targets, sums):
        lib.tn_assign(target, lib.tn_divide(total, lib.tn_scalar(total, _world.size)))
    return create(
        lib.tn_compile, graph, ffi.NULL, free=lib.tn_plan_free, parents=(parameters, slots)
    )


def _average_gradients(changed: list[Handle]) -> None:
    for replica in sorted(_replicas, key=lambda each: each._serial):
        watch(replica, "_synchronizes")
        if replica._synchronizes and not set(changed).isdisjoint(replica.parameters()):
            replica._average()


class DistributedDataParallel(Module):
    """A module that starts with rank 0's tensors, and whose gradients are the ranks' mean.

    Each backward() exchanges the gradients of all its weights that are not frozen. Batch norm and
    dropout work on each rank's own batch.
    """

    _synchronizes = True

    def __init__(self, module: Module, device_ids: object = None) -> None:
        super().__init__()
        self.module, self._serial = module, next(serials)
        self._plans: dict[tuple[Slot, ...], CData] = {}
        tensors = [*module.parameters(), *module.buffers()]
        digest = hash(tuple((each._type, each.shape) for each in tensors)) % 2**52
        extremes = make_tensor(np.array([digest, -digest]))
        all_reduce(extremes, ReduceOp.MAX)
        if extremes.numpy().sum():
            raise ArgumentError("the ranks differ in the types or shapes of the module's tensors")
        for each in tensors:
            broadcast(each)
        _replicas.add(self)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module(*arguments, **keywords)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients accumulate on each rank, and travel with the first backward() after it."""
        change(self, "_synchronizes", False)
        try:
            yield
        finally:
            change(self, "_synchronizes", True)

    def _average(self) -> None:
        weights = [each for each in self.parameters() if each.requires_grad and each.numel()]
        for weight in weights:
            if not weight._take_gradient():
                weight.grad = zeros_like(weight)
        flush_all()
        stores = [weight._gradient for weight in weights]
        slots = tuple([each._slot for each in stores if each is not None and each._slot])
        if slots not in self._plans:
            self._plans[slots] = _compile_average(slots)

        def exchange() -> None:
            with lock:
                for slot in slots:
                    slot.keep_for_readers()
                check(lib.tn_plan_run(self._plans[slots]))
                check(lib.tn_plan_wait(self._plans[slots]))

        repeat(exchange)
