"""What Python reads while it is traced, and how to tell whether a later call would read the same.

A value that follows from the batch alone, such as whether a mask hides anything, has a recipe: the
ops that PyTorch can run again on the host. The graph then serves the calls that give that value.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ._nodes import packed
from ._storage import Layout

# A longer chain of ops is the model's own work, which the host must not do again.
LONGEST_CHAIN = 100


class Known(dict[Hashable, torch.Tensor]):
    """What has been computed or drawn on the host for one call."""

    def __init__(self, batch: list[torch.Tensor]) -> None:
        self.batch = batch


class Recipe:
    """Computes a storage's elements. Recipes with one `key` share their result within a call."""

    def __init__(
        self,
        compute: Callable[[Known], torch.Tensor],
        parts: Sequence["Recipe"] = (),
        key: Hashable = None,
    ) -> None:
        self._compute, self._key = compute, key or self
        self.length: int = 1 + max((part.length for part in parts), default=0)
        # The tensors of the model that it reads.
        self.sources: set[bytes] = {name for part in parts for name in part.sources}

    def elements(self, known: Known) -> torch.Tensor:
        if self._key not in known:
            known[self._key] = self._compute(known)
        return known[self._key]


class Place:
    """A tensor within a storage that has a recipe."""

    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        self.recipe, self.layout = recipe, layout

    def read(self, known: Known) -> torch.Tensor:
        elements, (shape, strides, offset) = self.recipe.elements(known), self.layout
        return elements.as_strided(shape, strides, elements.storage_offset() + offset)


class Guard(NamedTuple):
    """A value that Python has read."""

    place: Place
    seen: str  # as text, where a NaN equals itself

    def holds(self, known: Known) -> bool:
        return repr(self.place.read(known).tolist()) == self.seen


def op_result(op: Any, args: Any, kwargs: Any, index: int, key: Hashable = None) -> Recipe | None:
    """One result of an op, row-major. Places stand for the tensors among its arguments."""

    def compute(known: Known) -> torch.Tensor:
        real_args, real_kwargs = tree_map_only(Place, lambda at: at.read(known), (args, kwargs))
        return tree_leaves(op(*real_args, **real_kwargs))[index].contiguous().view(-1)

    parts = [each.recipe for each in tree_leaves((args, kwargs)) if isinstance(each, Place)]
    recipe = Recipe(compute, parts, key)
    return recipe if recipe.length <= LONGEST_CHAIN else None


def overwritten(before: Recipe | None, size: int, layout: Layout, value: Recipe) -> Recipe:
    """A storage with a row-major value at the layout. Without `before`, the value covers it."""

    def compute(known: Known) -> torch.Tensor:
        part = value.elements(known)
        whole = before.elements(known).clone() if before else part.new_empty(size)
        whole.as_strided(*layout).copy_(part.view(layout.shape))
        return whole

    return Recipe(compute, [value, before] if before else [value])


def of_tensor(tensor: torch.Tensor, source: bytes | None = None) -> Recipe:
    """The elements of a tensor on the host, row-major."""
    recipe = Recipe(lambda known: packed(tensor).view(-1))
    recipe.sources = {source} if source else set()
    return recipe
