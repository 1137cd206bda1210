"""Tenon behind the interface of `onnx.backend`, as ONNX's own test runner uses it.

ONNX's device "CPU" is TENON_DEVICE, or else "cpu". Any other text is a device list of Tenon's.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ._devices import open_context
from ._errors import ArgumentError, Error, UnsupportedError
from ._model import ModelSource
from ._session import InferenceSession


def _device_list(device: str) -> str:
    return (os.environ.get("TENON_DEVICE") or "cpu") if device.split(":")[0] == "CPU" else device


@cache  # the test runner asks once for each case
def _opens(devices: str) -> bool:
    try:
        open_context(devices)
    except Error:
        return False
    return True


class TenonRep(BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession, declared: Mapping[str, int]) -> None:
        self.session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._optional = [port.name for port in session.get_overridable_initializers()]
        outputs = [port.name for port in session.get_outputs()]
        self._result = namedtupledict("Outputs", outputs)
        # The session gives the types that NumPy lacks as wider ones.
        self._dtypes = [
            helper.tensor_dtype_to_np_dtype(declared[name]) if declared.get(name) else None
            for name in outputs
        ]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name or in order, or a sole one; gives the outputs in both ways."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = self._inputs + self._optional
            if len(values) > len(names):
                raise ArgumentError(f"{len(values)} inputs are given for {names}")
            inputs = dict(zip(names, values))
        feed = {
            name: onnx.numpy_helper.to_array(value)
            if isinstance(value, onnx.TensorProto)
            else value
            for name, value in inputs.items()
        }
        outputs = self.session.run(None, feed)
        result: tuple[Any, ...] = self._result(*map(np.asarray, outputs, self._dtypes))
        return result


class TenonBackend(Backend):
    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> TenonRep:
        """Loads a model. Of the keywords it takes InferenceSession's, and ignores the others."""
        known = ("precision", "strict", "quantize", "loop_limit")
        options = {name: kwargs[name] for name in known if name in kwargs}
        session = InferenceSession(model, _device_list(device), **options)
        outputs = model.graph.output if isinstance(model, onnx.ModelProto) else ()
        return TenonRep(session, {port.name: port.type.tensor_type.elem_type for port in outputs})

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Tenon has every op and type that the model needs."""
        try:
            cls.prepare(model, device, **kwargs)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, of the newest opset or else of `opset_version`."""
        names = [name for name in node.input if name]
        values = [inputs[name] for name in names] if isinstance(inputs, Mapping) else inputs
        feed = {name: np.asarray(value) for name, value in zip(names, values)}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in feed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = 1 if node.domain not in ("", "ai.onnx") else onnx.defs.onnx_opset_version()
        opsets = [helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))]
        model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
        return cls.prepare(model, device, **kwargs).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _opens(_device_list(device))


is_compatible = TenonBackend.is_compatible
prepare = TenonBackend.prepare
run_model = run = TenonBackend.run_model
run_node = TenonBackend.run_node
supports_device = TenonBackend.supports_device
