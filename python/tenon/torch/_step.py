"""compile_step: the loss, its gradients and the optimiser's step as one graph."""

import operator
import weakref
from collections.abc import Callable, Mapping
from itertools import chain, filterfalse
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._c import CData, check, create, ffi, lib, text
from .._devices import Device, open_context
from .._errors import ArgumentError, UnsupportedError
from ._autograd import Autograd, functions_below, gradients
from ._batch import put_together, take_apart
from ._modules import left_intact
from ._nodes import tn
from ._program import Program, add_output, require_ops
from ._trace import Trace
from ._updates import Updates

_AUTOCAST = {
    **dict.fromkeys((None, False, "f32", "float32", torch.float32)),
    **dict.fromkeys(("bf16", "bfloat16", torch.bfloat16), torch.bfloat16),
    **dict.fromkeys(("f16", "fp16", "float16", torch.float16), torch.float16),
}
_LOSS = b"loss"


class _Flags:
    """One flag of each item of a list, which may grow. Every step reads hundreds of them."""

    def __init__(self, items: list[Any], read: Callable[[Any], bool]) -> None:
        self._items, self._read = items, read
        self._on: list[Any] = []
        self._off: list[Any] = []
        self._key = b""

    def key(self) -> bytes:
        read, items = self._read, self._items
        is_same = all(map(read, self._on)) and not any(map(read, self._off))
        if not is_same or len(self._key) != len(items):
            self._key = bytes(bool(read(each)) for each in items)
            self._on, self._off = [*filter(read, items)], [*filterfalse(read, items)]
        return self._key


def _training_flags(modules: list[torch.nn.Module]) -> _Flags:
    """A module's dict is quicker to ask, but a wrapper such as torch.compile's keeps no flag."""
    if all("training" in vars(each) for each in modules):
        return _Flags([*map(vars, modules)], operator.itemgetter("training"))
    return _Flags(modules, operator.attrgetter("training"))


def _as_number(operation: Callable[[float, float], Any]) -> Callable[["Loss", Any], Any]:
    return lambda self, other: operation(self.item(), float(other))


class Loss:
    """A step's loss. It stays on the device until it is used as a number."""

    __slots__ = ("__weakref__", "_program", "_spare", "_tensor", "_value")

    def __init__(self, program: Program, spare: list[CData]) -> None:
        self._program: Program | None = program  # until it is read
        self._spare = spare  # tn_tensors, which are slow to make and to free
        self._tensor: CData = None
        self._value = 0.0

    def _keep(self) -> None:
        """Copies it aside, before the next run overwrites it."""
        program = self._program
        if program and not self._tensor:
            tensor = self._spare.pop() if self._spare else _new_number(program.context)
            check(lib.tn_session_get_tensor(program.session, _LOSS, tensor))
            self._tensor = tensor

    def __del__(self) -> None:
        if self._tensor:
            self._spare.append(self._tensor)

    def item(self) -> float:
        """Waits for the device."""
        if self._program:
            value = ffi.new("float *")
            if self._tensor:
                check(lib.tn_session_wait(self._program.session))
                check(lib.tn_tensor_read(self._tensor, 0, value, 4))
            else:
                check(lib.tn_session_get(self._program.session, _LOSS, value, 4))
            self._value, self._program = value[0], None
        return self._value

    __float__ = item
    __add__ = __radd__ = _as_number(operator.add)
    __mul__ = __rmul__ = _as_number(operator.mul)
    __sub__, __rsub__ = _as_number(operator.sub), _as_number(float.__rsub__)
    __truediv__, __rtruediv__ = _as_number(operator.truediv), _as_number(float.__rtruediv__)
    __pow__ = _as_number(operator.pow)
    __lt__, __le__ = _as_number(operator.lt), _as_number(operator.le)
    __gt__, __ge__ = _as_number(operator.gt), _as_number(operator.ge)

    def __neg__(self) -> float:
        return -self.item()

    def __abs__(self) -> float:
        return abs(self.item())

    def __round__(self, digits: int | None = None) -> float:
        return round(self.item(), digits)

    def backward(self) -> NoReturn:
        raise UnsupportedError("the step has already done `backward()` and `optimizer.step()`")

    def detach(self) -> Tensor:
        """Waits for the device, and gives the loss as a tensor of PyTorch's."""
        return torch.tensor(self.item())

    cpu = detach

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Loss, Loss.detach, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.detach().__array__(dtype)

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification)

    def __repr__(self) -> str:
        return f"Loss({self.item():.7g})"


def _new_number(context: CData) -> CData:
    arguments = lib.tn_context_device(context, 0), lib.TN_F32, (0, ())
    return create(lib.tn_tensor_new, *arguments, free=lib.tn_tensor_free, parents=(context,))


class Step:
    """What compile_step returns. It serves one thread at a time."""

    def __init__(
        self,
        model: torch.nn.Module,
        loss_fn: Callable[..., Any],
        autocast: torch.dtype | None,
        program: Program,
        updates: Updates,
    ) -> None:
        self._model, self._loss_fn, self._autocast = model, loss_fn, autocast
        self._program, self._updates = program, updates
        self._modules = list(model.modules())
        self._training = _training_flags(self._modules)
        self._trained = _Flags(updates.weights, operator.attrgetter("requires_grad"))
        self._latest: Callable[[], Loss | None] = lambda: None
        self._spare: list[CData] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Loss:
        """Enqueues one step on `loss_fn(model, *args, **kwargs)`, having copied the batch."""
        batch: list[Tensor] = []
        form = take_apart((args, kwargs) if kwargs else args, batch)
        settings = self._updates.follow()
        if latest := self._latest():
            latest._keep()
        self._program.run(
            (form, settings, self._training.key(), self._trained.key()),
            batch,
            lambda trace, autograd, traced: self._trace(
                trace, autograd, *put_together((args, kwargs), iter(traced))
            ),
        )
        loss = Loss(self._program, self._spare)
        self._latest = weakref.ref(loss)
        return loss

    def _trace(self, trace: Trace, autograd: Autograd, args: Any, kwargs: Any) -> None:
        mixed = torch.autocast("cpu", self._autocast, bool(self._autocast), cache_enabled=False)
        eager = torch.compiler.set_stance("force_eager")  # or Dynamo would compile the tracer
        with eager, left_intact(self._modules, trace), torch.enable_grad(), mixed, trace, autograd:
            loss = _loss_in(self._loss_fn(self._model, *args, **kwargs))
        autograd.note(loss)
        node = trace.node(loss).reshape().widen()
        require_ops(trace)
        add_output(node.to(torch.float32), _LOSS)

        functions = functions_below(loss)
        reached = {each.variable for each in functions if hasattr(each, "variable")}
        weights = [each for each in dict.fromkeys(self._updates.weights) if each in reached]
        _check_trainable(weights, trace)
        scale = self._updates.scale(node, reached) if self._autocast == torch.float16 else None
        objective = autograd.objective(node * scale if scale else node, functions)
        nodes = [tn.parameter(trace.graph, trace.mirror.name(each)) for each in weights]
        self._updates.add(dict(zip(weights, gradients(objective, nodes))), scale)

    def sync(self) -> None:
        """Waits, and writes the weights, buffers and optimiser's state into PyTorch's objects."""
        mirror = self._program.mirror
        self._updates.follow()
        mirror.follow()
        check(lib.tn_session_wait(self._program.session))
        mirror.write_back(mirror.assigned)
        self._updates.write_back()

    def explain(self) -> str:
        """The kernels of the latest step, and the device of each."""
        plan = ffi.new("tn_plan **")
        if lib.tn_session_plan(self._program.session, 0, plan) == lib.TN_NOT_FOUND:
            return "No step has run yet.\n"
        arguments = plan[0], lib.TN_EXPLAIN_TEXT, ffi.NULL
        return text(create(lib.tn_plan_explain, *arguments, free=lib.free))


def _loss_in(result: Any) -> Tensor:
    loss = result.get("loss") if isinstance(result, Mapping) else result
    if not isinstance(loss, Tensor):
        raise ArgumentError(
            "the loss function must return a tensor, or an output that has a `loss`, as Hugging "
            f"Face's have when they are given labels; it returned a {type(result).__name__}"
        )
    if loss.numel() != 1 or not loss.is_floating_point():
        raise ArgumentError(f"the loss must be one float, not {loss.dtype}{list(loss.shape)}")
    return loss


def _check_trainable(weights: list[Tensor], trace: Trace) -> None:
    if not weights:
        raise ArgumentError(
            "the loss depends on none of the optimiser's weights that are not frozen"
        )
    if both := set(weights).intersection(trace.changed()):
        name = trace.mirror.name(both.pop()).decode()
        raise UnsupportedError(f"{name} is trained, so the model must not also change it in place")
    if any(each._backward_hooks or each._post_accumulate_grad_hooks for each in weights):
        raise UnsupportedError("a hook on a weight's gradient cannot run on the device")
    if len({each.data_ptr() for each in weights if each.numel()}) < sum(
        w.numel() > 0 for w in weights
    ):
        raise UnsupportedError("two weights share their memory; tie them by using one Parameter")


def compile_step(
    model: torch.nn.Module,
    loss_fn: Callable[..., Any],
    optimizer: torch.optim.Optimizer,
    device: str | Device | None = None,
    autocast: str | torch.dtype | None = None,
    *,
    max_grad_norm: float | None = None,
    precision: str = "full",
    strict: bool = False,
) -> Step:
    """A function that does `loss_fn(model, *batch).backward()` and `optimizer.step()` on a device.

    The weights then live there, and PyTorch's stay as they are until `sync()`. `optimizer` is SGD,
    Adam or AdamW, and `autocast` is None, "bf16" or "f16". `max_grad_norm` clips as clip_grad_norm_
    does. With `strict`, no op falls back to the CPU.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if autocast not in _AUTOCAST:
        raise ArgumentError(f'autocast is None, "bf16" or "f16", not {autocast!r}')
    if max_grad_norm is not None and not max_grad_norm > 0:
        raise ArgumentError(f"max_grad_norm must be above 0, not {max_grad_norm}")
    named = list(chain(model.named_parameters(), model.named_buffers()))
    if any(torch.nn.parameter.is_lazy(tensor) for _, tensor in named):
        raise ArgumentError("the model has lazy modules; call it once to give them their weights")
    program = Program(open_context(device, strict), precision, named)
    updates = Updates(optimizer, program, max_grad_norm)
    return Step(model, loss_fn, _AUTOCAST[autocast], program, updates)
