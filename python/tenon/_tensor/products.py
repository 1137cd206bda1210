"""Matrix products, and einsum in terms of them."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from .._c import lib
from .._errors import ArgumentError
from .._lazy.node import apply
from .arithmetic import mul
from .handle import wrap
from .operands import TensorLike, as_handle, autocast_chooses, promoted

if TYPE_CHECKING:
    from .tensor import Tensor

__all__ = ["matmul", "mm", "bmm", "mv", "dot", "outer", "einsum"]


def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """As in NumPy: batches broadcast, and either may be a vector."""
    a, b = as_handle(input), as_handle(other)
    nodes = [a._operand(), b._operand()] if autocast_chooses(a._type, b._type) else promoted(a, b)
    return wrap(apply(lib.tn_matmul, nodes))


mm = bmm = mv = dot = matmul


def outer(input: TensorLike, other: TensorLike) -> Tensor:
    return mul(as_handle(input)[:, None], other)


def _labels(term: str, rank: int) -> str:
    """An ellipsis becomes digits, which count its axes from the last."""
    labels = term.replace("...", "76543210"[8 - (rank - len(term) + 3) :])
    if len(labels) != rank or len(set(labels)) != rank:
        raise ArgumentError(f"einsum's {term!r} must name {rank} axes, each once")
    return labels


def _arranged(x: Tensor, labels: str, wanted: str) -> Tensor:
    """Sums over the axes that are not wanted, and puts the others in that order."""
    summed = [axis for axis, label in enumerate(labels) if label not in wanted]
    left = [label for label in labels if label in wanted]
    return (x.sum(summed) if summed else x).permute([left.index(label) for label in wanted])


def _contract(a: Tensor, of_a: str, b: Tensor, of_b: str, needed: str) -> tuple[Tensor, str]:
    batch = "".join(x for x in of_a if x in of_b and x in needed)
    inner = "".join(x for x in of_a if x in of_b and x not in needed)
    rows = "".join(x for x in of_a if x not in of_b and x in needed)
    columns = "".join(x for x in of_b if x not in of_a and x in needed)
    a, b = _arranged(a, of_a, batch + rows + inner), _arranged(b, of_b, batch + inner + columns)
    first = len(batch)
    tall, wide = a.shape[first : first + len(rows)], b.shape[first + len(inner) :]
    depth = prod(a.shape[first + len(rows) :])
    a = a.reshape(*a.shape[:first], prod(tall), depth)
    product = a @ b.reshape(*b.shape[:first], depth, prod(wide))
    return product.reshape((*product.shape[:first], *tall, *wide)), batch + rows + columns


def einsum(equation: str, *operands: TensorLike) -> Tensor:
    """Contracts the operands from left to right. No operand repeats a label."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    left, arrow, right = equation.replace(" ", "").partition("->")
    tensors = [as_handle(each) for each in operands]
    if left.count(",") + 1 != len(tensors):
        raise ArgumentError(f"einsum's {equation!r} does not take {len(tensors)} operands")
    terms = [_labels(term, x.ndim) for term, x in zip(left.split(","), tensors)]
    spanned = "".join(sorted({x for x in "".join(terms) if x.isdigit()}, reverse=True))
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    right = right.replace("...", spanned)
    if not set(right) <= set("".join(terms)):
        raise ArgumentError(f"the result of einsum's {equation!r} has a label that no operand has")
    result, labels = tensors[0], terms[0]
    for at in range(1, len(tensors)):
        needed = right + "".join(terms[at + 1 :])
        result, labels = _contract(result, labels, tensors[at], terms[at], needed)
    return _arranged(result, labels, right)
