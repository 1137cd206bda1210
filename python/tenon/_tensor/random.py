"""Random tensors. Each random op has the next number of one sequence, wherever runs begin and end.

So a compiled function draws what the same code draws without it, and a gradient that gathers an op
again finds the same dropout mask.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import to_shape
from .._c import CData, lib
from .._dtypes import F32, I32
from .._errors import ArgumentError
from .._lazy.engine import Host, Shape
from .._lazy.node import Node, Op, apply, cast, leaf, number
from .._lazy.state import repeat, state
from .arithmetic import add
from .creation import Options, finish, like, type_among
from .handle import wrap
from .operands import TensorLike, floating, sizes_of

if TYPE_CHECKING:
    from .tensor import Tensor

__all__ = [
    "manual_seed", "initial_seed", "get_rng_state", "set_rng_state", "rand", "randn", "rand_like",
    "randn_like", "randint", "randperm", "bernoulli", "multinomial", "normal", "Generator",
]  # fmt: skip


class _Sequence:
    seed = 0
    drawn = 0  # random ops since the seed was set
    on_host: np.random.Generator | None = None


_sequence = _Sequence()


def _read_key() -> Host:
    words = _sequence.seed & 0xFFFFFFFF, _sequence.drawn & 0xFFFFFFFF
    return Host(np.array(words, np.uint32).view(np.int32), I32)


class _Stretch:
    """The random ops of one run. They share an input that holds the seed and the first's number."""

    def __init__(self) -> None:
        self.seed, self.first, self.count = _sequence.seed, _sequence.drawn, 0
        self.key = leaf(_read_key())
        if state.trace:
            state.trace.add_source(self.key, _read_key)
            state.trace.actions.append(self._advance)

    def is_latest(self) -> bool:
        return (self.seed, self.first + self.count) == (_sequence.seed, _sequence.drawn)

    def _advance(self, registers: object) -> None:
        _sequence.drawn += self.count


def manual_seed(seed: int) -> None:
    """Starts random tensors, dropout, the first values of layers and the loaders' orders anew."""

    def start() -> None:
        _sequence.seed, _sequence.drawn, _sequence.on_host = int(seed) % 2**64, 0, None

    state.marks.pop(_Stretch, None)
    repeat(start)


def initial_seed() -> int:
    return _sequence.seed


def host_generator() -> np.random.Generator:
    """For what is drawn once, such as the first values of weights."""
    if _sequence.on_host is None:
        _sequence.on_host = np.random.default_rng(_sequence.seed)
    return _sequence.on_host


class Generator:
    """A seed of its own for a loader, a sampler or random_split, which manual_seed leaves alone."""

    def __init__(self) -> None:
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        self.on_host = np.random.default_rng(int(seed) % 2**64)
        return self


def get_rng_state() -> dict[str, Any]:
    """What set_rng_state needs to go on with the same numbers."""
    host = host_generator().bit_generator.state
    return {"seed": _sequence.seed, "drawn": _sequence.drawn, "host": host}


def set_rng_state(new_state: dict[str, Any]) -> None:
    manual_seed(new_state["seed"])
    _sequence.drawn = new_state["drawn"]
    host_generator().bit_generator.state = new_state["host"]


@cache
def _keyed(op: Op) -> Op:
    def build(key: CData, offset: CData, *operands: Any) -> Any:
        seed, first = (lib.tn_reshape(lib.tn_slice(key, 0, i, 1, 1), to_shape(())) for i in (0, 1))
        lib.tn_set_random_key(seed, lib.tn_add(first, offset))
        lib.tn_graph_set_training(lib.tn_node_graph(key), True)
        return op(*operands)

    return build


def draw(op: Op, inputs: list[Node | None], *attributes: Any) -> Node:
    """Applies an op that takes random numbers."""
    stretch = state.marks.get(_Stretch)
    if not isinstance(stretch, _Stretch) or not stretch.is_latest():
        stretch = state.marks[_Stretch] = _Stretch()
    node = apply(_keyed(op), [stretch.key, number(stretch.count, I32), *inputs], *attributes)
    stretch.count += 1
    _sequence.drawn += 1
    return node


def _source(like: CData, function: Op, type: int, shape: Shape) -> CData:
    return function(lib.tn_node_graph(like), type, to_shape(shape))


def _drawn(function: Op, size: Any, options: Options) -> Tensor:
    form = type_among(options, F32), sizes_of(size)
    return finish(draw(_source, [number(0, I32)], function, *form), **options)


def rand(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
    """Uniform on [0, 1)."""
    return _drawn(lib.tn_random_uniform, sizes or size or (), options)


def randn(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
    """Standard normal."""
    return _drawn(lib.tn_random_normal, sizes or size or (), options)


def rand_like(input: TensorLike, **options: Any) -> Tensor:
    return rand(input.shape, **like(input, options))


def randn_like(input: TensorLike, **options: Any) -> Tensor:
    return randn(input.shape, **like(input, options))


def normal(mean: TensorLike, std: TensorLike, size: Any = None, **options: Any) -> Tensor:
    shape = np.broadcast_shapes(np.shape(mean), np.shape(std)) if size is None else size
    return add(randn(shape, **options) * std, mean)


def _bits(shape: Shape) -> Tensor:
    """48 random bits in each element; a uniform float has 24."""
    high, low = ((rand(shape) * 2**24).long() for _ in range(2))
    return high << 24 | low


def randint(low: Any = 0, high: Any = None, size: Any = None, **options: Any) -> Tensor:
    """randint(high, size) or randint(low, high, size), without `high` itself."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    if not 0 < high - low <= 2**40:
        raise ArgumentError(f"randint needs from 1 to 2^40 values, not those from {low} to {high}")
    return finish((_bits(sizes_of([size])) % (high - low) + low)._operand(), **options)


def randperm(n: int, **options: Any) -> Tensor:
    return finish(_bits((n,)).argsort()._operand(), **options)


def bernoulli(input: TensorLike) -> Tensor:
    """1 with each of these probabilities, and otherwise 0."""
    chances = wrap(floating(input))
    return (rand_like(chances, dtype="float32") < chances).to(chances.dtype)


def multinomial(input: TensorLike, num_samples: int, replacement: bool = False) -> Tensor:
    """Draws positions on the last axis, with chances in proportion to the weights there."""
    weights = wrap(cast(floating(input), F32)).detach()
    if not replacement:  # the first of exponential clocks to ring
        return (weights / -rand_like(weights).clamp(min=2**-25).log()).topk(num_samples).indices
    bounds = weights.cumsum(-1)[..., None, :]
    points = rand(*weights.shape[:-1], num_samples, 1) * bounds[..., -1:]
    return (bounds[..., :-1] <= points).sum(-1)
