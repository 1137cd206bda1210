"""Linear maps, embeddings, dropout, activations and attention."""

from __future__ import annotations

from math import prod

from ..._arrays import to_shape
from ..._c import CData, lib, sized
from ..._dtypes import BOOL, I64
from ..._errors import ArgumentError
from ..._lazy.node import Node, Op, apply, cast
from ..._tensor import Tensor, arithmetic
from ..._tensor.arithmetic import of_floats
from ..._tensor.handle import wrap
from ..._tensor.indexing import index_node
from ..._tensor.operands import (
    TensorLike,
    as_handle,
    autocast_chooses,
    choose,
    floating,
    layer_operands,
    node_of,
    promoted,
)
from ..._tensor.random import draw

__all__ = [
    "linear", "sparse_linear", "embedding", "one_hot", "dropout", "dropout1d", "dropout2d", "relu",
    "relu6", "hardtanh", "leaky_relu", "elu", "silu", "gelu", "softplus", "logsigmoid", "mish",
    "hardsigmoid", "hardswish", "glu", "crelu", "screlu", "squared_relu", "swiglu", "rotary",
    "scaled_dot_product_attention",
]  # fmt: skip


def _linear(x: CData, weight: CData, bias: CData, shape: tuple[int, ...]) -> CData:
    rows = lib.tn_reshape(x, to_shape((prod(shape[:-1]), shape[-1])))
    y = lib.tn_gemm(rows, weight, bias, 1, 1, lib.TN_GEMM_TRANSPOSE_B)
    return lib.tn_reshape(y, to_shape((*shape[:-1], lib.tn_node_shape(weight).sizes[0])))


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike = None) -> Tensor:
    """input [..., I] @ weight [O, I].T + bias [O]"""
    x, matrix, offset = layer_operands(input, weight, bias)
    assert x and matrix
    if len(matrix.shape) != 2 or x.shape[-1:] != matrix.shape[1:]:
        raise ArgumentError(f"linear: an input of {x.shape} does not fit weights of {matrix.shape}")
    return wrap(apply(_linear, [x, matrix, offset], x.shape))


def sparse_linear(
    index: TensorLike, weight: TensorLike, bias: TensorLike = None, values: TensorLike = None
) -> Tensor:
    """bias plus the rows of weight [R, O] that index [B, K] lists. The first -1 ends a list."""
    table, offset, factors = layer_operands(weight, bias, values)
    return wrap(apply(lib.tn_sparse_affine, [table, index_node(index), factors, offset]))


def embedding(input: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Tensor:
    """The rows of weight [R, D] that the input names. That of padding_idx gets no gradient."""
    index, table = index_node(input), node_of(weight)
    rows = wrap(apply(lib.tn_gather, [table, index], 0))
    if padding_idx is None:
        return rows
    return rows.where(wrap(index)[..., None] != padding_idx % table.shape[0], rows.detach())


def one_hot(tensor: TensorLike, num_classes: int = -1) -> Tensor:
    """[...] -> int64 [..., num_classes]. Without that number, it reads the largest index."""
    count = num_classes if num_classes >= 0 else int(as_handle(tensor).max()) + 1
    return wrap(apply(lib.tn_one_hot, [index_node(tensor)], I64, count))


def _result(input: TensorLike, output: Tensor, inplace: bool) -> Tensor:
    if inplace and isinstance(input, Tensor):
        return input.copy_(output)
    return output


def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """In training, zeroes each element with probability p, and divides the rest by 1 - p."""
    if not 0 <= p <= 1:
        raise ArgumentError(f"a probability is from 0 to 1, not {p}")
    if not training or p == 0:
        return as_handle(input)
    return _result(input, wrap(draw(lib.tn_dropout, [floating(input)], p)), inplace)


def channel_dropout(input: TensorLike, p: float, training: bool, axes: int) -> Tensor:
    x = as_handle(input)
    kept = x.new_ones(*x.shape[:-axes], *(1,) * axes)
    return x * dropout(kept, p) if training else x


def dropout1d(input: TensorLike, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of [N, C, L]."""
    return channel_dropout(input, p, training, 1)


def dropout2d(input: TensorLike, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of [N, C, H, W]."""
    return channel_dropout(input, p, training, 2)


def _activation(op: Op, input: TensorLike, inplace: bool, *constants: float) -> Tensor:
    return _result(input, wrap(apply(op, [floating(input)], *constants)), inplace)


def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    return _result(input, arithmetic.relu(input), inplace)


def relu6(input: TensorLike, inplace: bool = False) -> Tensor:
    return _activation(lib.tn_relu6, input, inplace)


def hardtanh(
    input: TensorLike, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Tensor:
    return _activation(lib.tn_clamp, input, inplace, min_val, max_val)


def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _activation(lib.tn_leaky_relu, input, inplace, negative_slope)


def elu(input: TensorLike, alpha: float = 1, inplace: bool = False) -> Tensor:
    return _activation(lib.tn_elu, input, inplace, alpha)


def silu(input: TensorLike, inplace: bool = False) -> Tensor:
    return _activation(lib.tn_silu, input, inplace)


def gelu(input: TensorLike, approximate: str = "none") -> Tensor:
    forms = {"none": lib.tn_gelu, "tanh": lib.tn_gelu_tanh}
    return _activation(choose("approximate", approximate, forms), input, False)


def softplus(input: TensorLike, beta: float = 1) -> Tensor:
    return _activation(lib.tn_softplus, as_handle(input) * beta, False) / beta


def logsigmoid(input: TensorLike) -> Tensor:
    return -softplus(-as_handle(input))


def mish(input: TensorLike, inplace: bool = False) -> Tensor:
    return _result(input, softplus(input).tanh() * input, inplace)


def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor:
    return _result(input, relu6(as_handle(input) + 3) / 6, inplace)


def hardswish(input: TensorLike, inplace: bool = False) -> Tensor:
    return _result(input, hardsigmoid(input) * input, inplace)


def glu(input: TensorLike, dim: int = -1) -> Tensor:
    values, gates = as_handle(input).chunk(2, dim)
    return values * gates.sigmoid()


crelu = of_floats(lib.tn_crelu)
screlu = of_floats(lib.tn_screlu)
squared_relu = of_floats(lib.tn_squared_relu)


def swiglu(gate: TensorLike, up: TensorLike) -> Tensor:
    """silu(gate) * up"""
    return wrap(apply(lib.tn_swiglu, promoted(gate, up)))


def rotary(
    input: TensorLike, positions: TensorLike, base: float = 1e4, interleaved: bool = False
) -> Tensor:
    """Turns elements i and i + D/2 of [..., D], or pair i, by position * base^(-2i / D)."""
    return wrap(apply(lib.tn_rotary, [floating(input), node_of(positions)], base, interleaved))


def _attention(
    q: CData, k: CData, v: CData, mask: CData, causal: bool, scale: float, p: float
) -> CData:
    flags = lib.TN_ATTENTION_CAUSAL if causal else 0
    options = sized("tn_attention_options", flags=flags, scale=scale, dropout=p)
    return lib.tn_attention(q, k, v, mask, options)


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(scale * q k' + mask) v, of [..., H, L, D]. A bool mask is true for keys seen."""
    if scale == 0:  # which the library takes for its default
        query, scale = query * 0, None
    nodes = layer_operands(query, key, value)
    mask: Node | None = None if attn_mask is None else node_of(attn_mask)
    if mask and nodes[0] and mask.type != BOOL and not autocast_chooses(mask.type, nodes[0].type):
        mask = cast(mask, nodes[0].type)
    run = draw if dropout_p else apply
    return wrap(run(_attention, [*nodes, mask], bool(is_causal), scale or 0, dropout_p))
