"""Views and writes in place, for a graph that has neither memory nor mutation.

PyTorch says where each tensor lies in its storage. That is all that is needed to read any view and
to write through it, so no view op has a translation of its own.
"""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

import torch

from .._c import lib
from ._nodes import Node, Shape, tn


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    shape: Shape
    strides: Shape
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    @staticmethod
    def row_major(shape: Shape) -> "Layout":
        return Layout(shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))), 0)

    def order(self) -> list[int]:
        """All axes, from the largest stride to the smallest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def moving(self) -> list[int]:
        """Those of them along which the elements differ."""
        return [axis for axis in self.order() if self.shape[axis] > 1 and self.strides[axis]]

    def covers(self, size: int) -> bool:
        """Whether it names each element of a storage of that size once."""
        if size == 0:
            return True
        stride = 1
        for axis in reversed(self.moving()):
            if self.strides[axis] != stride:
                return False
            stride *= self.shape[axis]
        return prod(self.shape) == stride == size


class Cut(NamedTuple):
    """A slice of one axis."""

    start: int
    length: int
    step: int


def _cuts(grid: Shape, layout: Layout) -> list[Cut] | None:
    """The layout as a slice of the storage in the shape `grid`, if it is one."""
    waiting, cuts = layout.moving(), []
    for axis, size in enumerate(grid):
        stride = prod(grid[axis + 1 :])
        cut = Cut(layout.offset // stride % size, 1, 1)
        if size > 1 and waiting and layout.strides[waiting[0]] % stride == 0:
            own = waiting.pop(0)
            cut = Cut(cut.start, layout.shape[own], layout.strides[own] // stride)
        if cut.start + (cut.length - 1) * cut.step >= size:
            return None
        cuts.append(cut)
    return None if waiting else cuts


class Contents:
    """What a storage holds between two writes: a node that covers it, and its layout there."""

    def __init__(self, node: Node, layout: Layout) -> None:
        self._node, self._layout, self.dtype = node, layout, node.dtype
        self._views = {layout: node}
        # Slices of one node have one concatenation for their gradients.
        self._grids: dict[Shape, Node] = {}

    def _grid(self, shape: Shape) -> Node:
        if shape not in self._grids:
            self._grids[shape] = self._node.permute(self._layout.order()).reshape(*shape)
        return self._grids[shape]

    def _slicings(self, layout: Layout) -> Iterator[tuple[Shape, list[Cut]]]:
        """The node's own axes come first, as joining axes may cost a copy."""
        fitted, rest = [], prod(self._layout.shape)
        for axis in layout.moving():
            stride = gcd(rest, layout.strides[axis])
            fitted.append(rest // stride)
            rest = stride
        own = tuple(self._layout.shape[axis] for axis in self._layout.order())
        for grid in own, (*fitted, rest) if rest > 1 else tuple(fitted):
            cuts = _cuts(grid, layout)
            if cuts is not None and len(grid) <= lib.TN_MAX_RANK:
                yield grid, cuts

    def _positions(self, layout: Layout) -> Node:
        index = tn.fill(self._node.graph, torch.int64, layout.shape, layout.offset)
        for axis in layout.moving():
            along = index.positions(layout.shape[axis], axis, len(layout.shape))
            index = index + along.to(torch.int64) * layout.strides[axis]
        return index

    def read(self, layout: Layout) -> Node:
        if layout not in self._views:
            self._views[layout] = self._view(layout)
        return self._views[layout]

    def _view(self, layout: Layout) -> Node:
        if 0 in layout.shape:
            return tn.fill(self._node.graph, self._node.dtype, layout.shape, 0)
        moving = layout.moving()
        for grid, cuts in self._slicings(layout):
            x = self._grid(grid)
            for axis, cut in enumerate(cuts):
                x = x if cut.length == grid[axis] else tn.slice(x, axis, *cut)
            if moving != sorted(moving):
                x = x.reshape(*(layout.shape[axis] for axis in moving))
                x = x.permute([moving.index(axis) for axis in sorted(moving)])
            once = (size if axis in moving else 1 for axis, size in enumerate(layout.shape))
            return x.reshape(*once).broadcast(layout.shape)
        return tn.gather(self._grid((-1,)), self._positions(layout), 0)

    def written(self, layout: Layout, value: Node) -> "Contents":
        """What the storage holds once a part of it has that value."""
        size = prod(self._layout.shape)
        if 0 in layout.shape:
            return self
        for grid, cuts in self._slicings(layout):
            if all(cut.step == 1 for cut in cuts):
                block = value.permute(layout.order()).reshape(*(cut.length for cut in cuts))
                return Contents(_with_block(self._grid(grid), block, cuts), Layout.row_major(grid))
        flat = tn.scatter(
            self._grid((size,)), self._positions(layout), value, 0, lib.TN_METHOD_REPLACE
        )
        return Contents(flat, Layout.row_major((size,)))


def _with_block(x: Node, block: Node, cuts: list[Cut]) -> Node:
    for axis, (start, length, _) in enumerate(cuts):
        if length < x.shape[axis]:
            rest = x.shape[axis] - start - length
            within = [*cuts[:axis], Cut(0, length, 1), *cuts[axis + 1 :]]
            parts = [
                tn.slice(x, axis, 0, start, 1),
                _with_block(tn.slice(x, axis, start, length, 1), block, within),
                tn.slice(x, axis, start + length, rest, 1),
            ]
            return tn.concat(parts, len(parts), axis)
    return block
