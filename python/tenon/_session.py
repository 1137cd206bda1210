"""InferenceSession: runs an ONNX model, with ONNX Runtime's names and habits."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from . import _model
from ._arrays import STORAGE, Array, address, from_shape, pack, to_shape, unpack
from ._c import CData, check, create, ffi, interruptibly, lib, sized
from ._devices import Device, context_devices, open_context, precision_of
from ._errors import ArgumentError
from ._model import ModelMetadata, ModelSource, NodeArg

_PORT = ffi.typeof("tn_port_info *")
_PORT_SIZE = (ffi.sizeof("tn_port_info"),)


class InferenceSession:
    """An ONNX model on a list of devices. Inputs may have other shapes on each run.

    Args:
        path_or_bytes: The model's file, that file's content, or an `onnx.ModelProto`.
        device: A device list such as "vulkan" or "cpu:threads=4"; by default TENON_DEVICE, or else
            the best GPU.
        precision: The least that products keep: "full", "split", "half" or "int8".
        strict: Makes an op that the named devices lack an error, where it would run on the CPU.
        quantize: 8 or 4 turns the large weights of products into so many bits while loading.
        loop_limit: The most iterations of Loop nodes in one run.
        providers: For code written for ONNX Runtime. Without a `device`, a list of only
            "CPUExecutionProvider" means "cpu".
        sess_options: Likewise, and must be None.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        device: str | Device | None = None,
        precision: str = "full",
        strict: bool = False,
        *,
        quantize: int | None = None,
        loop_limit: int = lib.TN_ONNX_LOOP_LIMIT,
        providers: Sequence[object] | None = None,
        sess_options: None = None,
    ) -> None:
        if sess_options is not None:
            raise ArgumentError('there are no session options; threads are device="cpu:threads=4"')
        if isinstance(precision, list | tuple):  # the place that ONNX Runtime has for providers
            providers, precision = precision, "full"
        if device is None and list(providers or ()) == ["CPUExecutionProvider"]:
            device = "cpu"
        self._options = sized(
            "tn_onnx_session_options", precision=precision_of(precision), loop_limit=loop_limit
        )
        context = open_context(device, strict)
        with _model.model_file(path_or_bytes) as path:
            self._model = _model.load(context, path, quantize)
            self._metadata = _model.read_metadata(path)
        self._required = _model.port_types(self._model, lib.tn_onnx_input)
        self._inputs = self._required | _model.port_types(self._model, lib.tn_onnx_optional_input)
        self._outputs = _model.port_types(self._model, lib.tn_onnx_output)

        # Threads run at once on the CPU, each in a tn_session of its own. On a GPU they take turns,
        # as it reports a bad index to whoever waits next.
        self._devices = context_devices(context)
        on_cpu = all(device.kind == "cpu" for device in self._devices)
        self._turn: Any = nullcontext() if on_cpu else threading.RLock()
        self._idle: list[CData] = []
        self._idle.append(self._take_session())

    def _take_session(self) -> CData:
        """The tn_session that ran last, or a new one if all are running."""
        try:
            return self._idle.pop()
        except IndexError:
            arguments = (self._model, self._options)
            free = lib.tn_session_free
            return create(lib.tn_onnx_session, *arguments, free=free, parents=(self._model,))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that every run needs."""
        return _model.describe_ports(self._model, lib.tn_onnx_input)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default in the file."""
        return _model.describe_ports(self._model, lib.tn_onnx_optional_input)

    def get_outputs(self) -> list[NodeArg]:
        return _model.describe_ports(self._model, lib.tn_onnx_output)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        """The ids of the devices, in the order in which each op is offered to them."""
        return [device.id for device in self._devices]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Array]:
        """Computes the named outputs, or all of them for None, as new arrays.

        An input is an array, a list, a number or anything with DLPack. It is converted to the
        model's type; floats are rounded, and any other change of a value is an error.
        """
        if isinstance(output_names, str) or not hasattr(input_feed, "items"):
            raise ArgumentError("run takes a list of output names or None, and a dict of inputs")
        names = [
            self._outputs.get(name) or _model.refuse(name, self._outputs, "output")
            for name in output_names or self._outputs
        ]
        with self._turn:
            session = self._take_session()
            try:
                self._set_inputs(session, input_feed)
                interruptibly(lib.tn_session_run, session)
                return [_read_output(session, name) for name, _ in names]
            except BaseException:
                lib.tn_session_wait(session)  # so that no bad index is left for the next run
                raise
            finally:
                self._idle.append(session)

    def _set_inputs(self, session: CData, feed: Mapping[str, Any]) -> None:
        lib.tn_session_unset(session, ffi.NULL)
        for name, value in feed.items():
            c_name, type = self._inputs.get(name) or _model.refuse(name, self._inputs, "input")
            array = pack(value, type, f'input "{name}"')
            check(lib.tn_session_set(session, c_name, type, to_shape(array.shape), address(array)))
        if not self._required.keys() <= feed.keys():
            missing = [name for name in self._required if name not in feed]
            raise ArgumentError(f"the inputs {missing} are missing")

    def explain(self) -> str:
        """The steps of the latest run: the device of each, and why earlier devices refused it."""
        with self._turn:
            session = self._take_session()
            try:
                plan, stages = ffi.new("tn_plan **"), list[str]()
                while lib.tn_session_plan(session, len(stages), plan) == lib.TN_OK:
                    stages.append(_model.explain(plan[0]))
            finally:
                self._idle.append(session)
        devices = ", ".join(self.get_providers())
        return "\n".join(stages) or f"Nothing has run yet. The devices are {devices}.\n"


def _read_output(session: CData, name: bytes) -> Array:
    port = ffi.new(_PORT, _PORT_SIZE)
    check(lib.tn_session_output(session, name, port))
    array = np.empty(from_shape(port.shape), STORAGE[port.type])
    check(lib.tn_session_get(session, name, address(array), port.bytes))
    return unpack(array, port.type)
