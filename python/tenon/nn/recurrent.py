"""Recurrent layers and their cells. All weights start uniform within 1 / sqrt(hidden_size)."""

from __future__ import annotations

from typing import Any

from .._c import CData, ffi, lib, sized
from .._errors import ArgumentError
from .._lazy.node import apply_many
from .._tensor import Tensor
from .._tensor.handle import blank
from .._tensor.indexing import index_node
from .._tensor.operands import as_handle, choose, layer_operands
from .._tensor.shapes import cat, stack
from . import functional as F
from . import init
from .module import Module
from .parameter import Parameter, filled
from .utils.rnn import PackedSequence

__all__ = ["LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"]

_GATES = {lib.TN_CELL_LSTM: 4, lib.TN_CELL_GRU: 3, lib.TN_CELL_TANH: 1, lib.TN_CELL_RELU: 1}
_PLAIN_CELLS = {"tanh": lib.TN_CELL_TANH, "relu": lib.TN_CELL_RELU}
_TENSORS = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


def _recur(x: CData, *arguments: Any) -> list[CData]:
    input_weights, hidden_weights, *optional, hidden, memory, lengths, cell, flags = arguments
    fields = dict(zip(("input_bias", "hidden_bias", "projection"), optional))
    options = sized("tn_recurrent_options", flags=flags, cell=cell, lengths=lengths, **fields)
    state = ffi.new("tn_node[2]", [hidden, memory])
    y = lib.tn_recurrent(x, input_weights, hidden_weights, state, options)
    return [y, *state][: 3 if cell == lib.TN_CELL_LSTM else 2]


class _Recurrence(Module):
    """Passes over a sequence, whose tensors are told apart by the ends of their names."""

    _cell: int
    hidden_size: int

    def _add_pass(self, suffix: str, inputs: int, bias: bool, projected: int, place: Any) -> None:
        rows = _GATES[self._cell] * self.hidden_size
        biases = (rows,) if bias else None
        projection = (projected, self.hidden_size) if projected else None
        shapes = (rows, inputs), (rows, projected or self.hidden_size), biases, biases, projection
        for name, shape in zip(_TENSORS, shapes):
            if shape:
                setattr(self, name + suffix, Parameter(filled(0, *shape, **place)))

    def reset_parameters(self) -> None:
        init._within_root(self.hidden_size, *self.parameters())

    def _states(self, hx: Any) -> list[Tensor]:
        return (
            []
            if hx is None
            else list(map(as_handle, hx if self._cell == lib.TN_CELL_LSTM else [hx]))
        )

    def _pass(
        self, suffix: str, x: Tensor, states: list[Tensor], lengths: Any, flags: int
    ) -> list[Tensor]:
        """Gives each step's output, and the last states."""
        weights = [vars(self).get(name + suffix) for name in _TENSORS]
        nodes = layer_operands(x, *weights, *[*states, None, None][:2])
        nodes.append(None if lengths is None else index_node(lengths))
        return list(map(blank, apply_many(_recur, nodes, self._cell, flags)))


class _Layers(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
        proj_size: int = 0,
        **place: Any,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        self._sides = ("", "_reverse")[: 1 + bidirectional]
        for layer in range(num_layers):
            inputs = (proj_size or hidden_size) * len(self._sides) if layer else input_size
            for side in self._sides:
                self._add_pass(f"_l{layer}{side}", inputs, bias, proj_size, place)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Nothing needs doing; code for PyTorch calls it."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        x, lengths, batch_first = (
            input if isinstance(input, PackedSequence) else (input, None, self.batch_first)
        )
        states, is_single = self._states(hx), x.ndim == 2
        if is_single:
            x, states, batch_first = x[:, None], [each[:, None] for each in states], False
        if any(len(each) != self.num_layers * len(self._sides) for each in states):
            raise ArgumentError("a state's first axis must count the layers and directions")
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x, outputs = F.dropout(x, self.dropout, self.training and layer > 0), []
            for side in self._sides:
                flags = (
                    lib.TN_RECURRENT_BATCH_FIRST * batch_first
                    | lib.TN_RECURRENT_REVERSE * bool(side)
                )
                y, *after = self._pass(
                    f"_l{layer}{side}", x, [each[len(last)] for each in states], lengths, flags
                )
                outputs.append(y)
                last.append(after)
            x = cat(outputs, 2)
        states = [stack(each) for each in zip(*last)]
        if is_single:
            x, states = x[:, 0], [each[:, 0] for each in states]
        output = input._replace(data=x) if isinstance(input, PackedSequence) else x
        return output, tuple(states) if len(states) == 2 else states[0]


class LSTM(_Layers):
    """c = f * c + i * g, h = o * tanh(c), with the gates' rows in the order i, f, g, o.

    [T, B, input_size], (h, c)? -> [T, B, D * H], (h, c), for D directions. States are
    [num_layers * D, B, H]. Each pass has weight_ih_l0, weight_hh_l0, bias_ih_l0 and bias_hh_l0.
    """

    _cell = lib.TN_CELL_LSTM


class GRU(_Layers):
    """h = (1 - z) * n + z * h, with the rows in the order r, z, n. As LSTM, without c."""

    _cell = lib.TN_CELL_GRU


class RNN(_Layers):
    """h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh). As LSTM, without c."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *arguments: Any,
        **keywords: Any,
    ) -> None:
        self._cell = choose("nonlinearity", nonlinearity, _PLAIN_CELLS)
        super().__init__(input_size, hidden_size, num_layers, *arguments, **keywords)


class _Cell(_Recurrence):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, **place: Any) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        self._add_pass("", input_size, bias, 0, place)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        states = [each.reshape(-1, self.hidden_size) for each in self._states(hx)]
        _, *after = self._pass("", input.reshape(1, -1, input.shape[-1]), states, None, 0)
        after = [each.reshape(*input.shape[:-1], self.hidden_size) for each in after]
        return tuple(after) if len(after) == 2 else after[0]


class LSTMCell(_Cell):
    """One step of an LSTM: [B, input_size], (h, c)? -> (h, c)."""

    _cell = lib.TN_CELL_LSTM


class GRUCell(_Cell):
    """One step of a GRU: [B, input_size], h? -> h."""

    _cell = lib.TN_CELL_GRU


class RNNCell(_Cell):
    """One step of an RNN: [B, input_size], h? -> h."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        **place: Any,
    ) -> None:
        self._cell = choose("nonlinearity", nonlinearity, _PLAIN_CELLS)
        super().__init__(input_size, hidden_size, bias, **place)
