"""What a tensor is: a handle on a node, which an op in place exchanges for another.

A view has no node of its own, but steps that make one from its base's. A resident tensor, such as
a weight, lies in a slot of its device, and has a node only while a write waits for the next run.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet, ref

from .._c import lib
from .._errors import ArgumentError
from .._lazy.engine import Buffer, Engine, Host, Shape, Slot, engine_for
from .._lazy.flush import evaluate, flush, flush_all, read
from .._lazy.node import (
    Node,
    apply,
    detach,
    identity,
    known_array,
    leaf,
    link,
    slot_leaf,
    variable,
)
from .._lazy.program import held
from .._lazy.state import change, outdate_traces, shared, state, watch
from .views import Step, replace

if TYPE_CHECKING:
    from .tensor import Tensor


_MOST_STEPS = 16  # a longer chain of views becomes a tensor of its own
# What has been gathered runs at this load. An op that a gradient may need, or that is part of a
# module, weighs little: a forward pass that runs early has to run again for its gradient.
_MOST_LOAD, _PLAIN_OP_LOAD = 1 << 16, 64


class Handle:
    shape: Shape
    _type: int
    _node: Node | None = None
    _born = -1  # the serial number of the trace that made it

    _base: Handle | None = None
    _steps: tuple[Step, ...] = ()
    _source: Node | None = None  # the base's node, from which a view has made its `_node`
    _views: WeakSet[Handle] | None = None  # of a resident

    _is_resident = False
    _slot: Slot | None = None  # from a resident's first use on

    _requires_grad = False  # of a leaf; any other tensor's node knows
    _variable: ref[Node] | None = None
    _has_gradient = False
    _gradient: Handle | None = None  # serves one gradient after another
    _gradient_view: ref[Tensor] | None = None  # what .grad has handed out
    _gradient_of: ref[Handle] | None = None

    _public: type[Tensor]

    def _start(self, node: Node) -> None:
        self.shape, self._type, self._node = node.shape, node.type, node
        if node.value is None:
            state.waiting.append(ref(self))

    # ---- Reading ----

    def _engine(self) -> Engine | None:
        if self._base is not None:
            return self._base._engine()
        return self._slot.engine if self._slot else self._node.engine if self._node else None

    def _waits(self) -> bool:
        """Asked before a run. A view only forgets its node, and makes another when it is used."""
        if self._base is not None:
            self._node = self._source = None
        return self._node is not None and (self._slot is not None or self._node.value is None)

    def _current(self) -> Node:
        if state.trace and self._born != state.trace.serial:
            state.trace.meet(self)
        if self._is_resident:
            self._settle(None)
        if self._node:
            return self._node
        assert self._slot
        return slot_leaf(self._slot)

    def _tracked(self) -> Node:
        """Its node, with the way back for gradients."""
        if self._base is not None:
            source, node = self._base._tracked(), self._node
            if node is None or source is not self._source or node.barrier or node.has_run:
                node = source
                for step in self._steps:
                    node = step(node)
                self._node, self._source = node, source
                state.waiting.append(ref(self))
            return node
        node = self._current()
        if not self._requires_grad:
            return node
        use = self._variable() if self._variable else None
        if use is None or use.has_run or use.inputs[0] is not node:
            use = link(variable, [node], (), (node.type, node.shape))
            use.requires_grad, use.owner, self._variable = True, ref(self), ref(use)
        return use

    def _operand(self) -> Node:
        return self._tracked() if state.is_grad_enabled else detach(self._tracked())

    def _readable(self) -> Node:
        """A node with its value, for which a weight need not be placed on a device."""
        if self._base is not None:
            is_whole = all(step is detach for step in self._steps)
            return detach(self._base._readable()) if is_whole else self._tracked()
        if self._is_resident and not self._slot and self._node and not state.trace:
            return self._node
        return self._current()

    def _plain_value(self) -> Host | Buffer:
        node = self._node if self._base is None and self._node else self._readable()
        evaluate(node)
        return held(node)

    # ---- Views ----

    def _view(self, *steps: Step) -> Tensor:
        """Without steps, it stays the base of its own views, which follow it if it leaves."""
        view = blank()
        view.shape, view._type, view._base, view._steps = self.shape, self._type, self, steps
        if self._steps:
            view._base, view._steps = self._base, self._steps + steps
        if view._base is not None and view._base._is_resident:
            view._base._views = views = view._base._views or WeakSet()
            views.add(view)
        if steps not in ((), (detach,)):
            if not state.is_grad_enabled and detach not in view._steps:
                steps, view._steps = (detach, *steps), (detach, *view._steps)
            node = source = self._tracked()
            for step in steps:
                node = step(node)
            view.shape, view._node = node.shape, node
            view._source = self._source if self._steps else source
            state.waiting.append(ref(view))
        if len(view._steps) > _MOST_STEPS:
            view._leave_base()
        _add_load(1)
        return view

    def _leave_base(self, node: Node | None = None) -> None:
        if self._base is not None:
            node = node or self._tracked()
            self._base, self._steps, self._source = None, (), None
            self._start(snapshot(node))

    def _part_with_views(self, kept: object = None) -> None:
        """Before it takes other contents whole: its views keep the present ones."""
        for view in [each for each in self._views or () if each is not kept]:
            view._leave_base()

    # ---- Writing ----

    def _overwrite(self, node: Node, is_tracked: bool) -> None:
        """Takes a new value of the same type and shape. Gradients see a write that is tracked."""
        if self._base is not None:
            reaches_base = is_tracked and detach not in self._steps
            whole = node
            if any(step is not detach for step in self._steps):
                old = self._base._tracked()
                whole = replace(old if reaches_base else detach(old), self._steps, node)
            self._base._overwrite(whole, reaches_base)
            if is_tracked and not reaches_base and node.requires_grad:
                self._leave_base(node)
            return
        if is_tracked and self._requires_grad:
            raise ArgumentError(
                "a leaf that requires a gradient changes in place only under tenon.no_grad()"
            )
        if self._is_resident:
            self._store(detach(node))
            return
        old = self._current()
        node = moved(node if is_tracked else detach(node), old.engine)
        if old.requires_grad and not is_tracked and not old.barrier:
            node = apply(lib.tn_add, [node, apply(lib.tn_subtract, [old, detach(old)])])
        self._start(snapshot(node))
        _add_load(_load_of(node))

    def _store(self, node: Node) -> None:
        array = None if state.trace else known_array(node)
        if array is not None and not self._slot:
            self._node = leaf(Host(array, node.type))
            return
        slot = self._settle(node.engine)
        if array is not None:
            self._node = None
            slot.write(array)
        else:
            self._node = moved(node, slot.engine)
            state.waiting.append(ref(self))
            state.load += 1

    def _abandon_write(self) -> None:
        if self._slot:
            self._node = None
        if self._gradient_of and (owner := self._gradient_of()) is not None:
            owner._set_gradient(None)

    # ---- Lying on a device ----

    def _become_resident(self) -> None:
        if self._is_resident:
            return
        self._leave_base()
        assert self._node
        array, engine = known_array(self._node), self._node.engine
        self._node = leaf(Host(read(self._node) if array is None else array, self._type))
        self._is_resident = True
        if engine:
            self._settle(engine)

    def _settle(self, engine: Engine | None) -> Slot:
        """A resident's slot, after any step that waits. One without a slot goes to `engine`."""
        if not self._slot:
            assert self._node and isinstance(self._node.value, Host)
            slot = Slot(engine or engine_for(), self._type, self.shape)
            slot.write(self._node.value.array)
            self._slot, self._node = slot, None
        if self._slot.is_updating:
            flush(self._slot.engine)
        return self._slot

    def _become(self, node: Node) -> None:
        """Takes a value of any type, shape and device, as for Module.to."""
        self._part_with_views()
        gradient = self._take_gradient()
        was_resident = self._is_resident
        if self._slot:
            outdate_traces()
        self._set_gradient(None)
        self._base, self._steps, self._source = None, (), None
        self._is_resident, self._slot, self._gradient = False, None, None
        self._start(snapshot(detach(node)))
        if was_resident:
            self._become_resident()
        if gradient and gradient.shape == node.shape:
            self._set_gradient(moved(apply(lib.tn_cast, [gradient], node.type), node.engine))

    # ---- Its gradient ----

    def _take_gradient(self) -> Node | None:
        watch(self, "_has_gradient")
        return (
            self._gradient._tracked() if self._has_gradient and self._gradient is not None else None
        )

    def _part_with_gradient(self) -> None:
        """Whoever still holds .grad keeps its value."""
        view = self._gradient_view() if self._gradient_view else None
        if view is not None:
            view._leave_base()
        self._gradient_view = None

    def _set_gradient(self, node: Node | None) -> None:
        """Replaces the gradient. What .grad has handed out follows, unless the new one is None."""
        change(self, "_has_gradient", node is not None)
        if node is None:
            self._part_with_gradient()
            if self._gradient is not None and self._gradient._slot:
                self._gradient._node = None
            else:
                self._gradient = None
            if state.trace and not state.trace.has_made(self):
                state.trace.reset_gradients[id(self)] = self
        elif self._is_resident:
            self._resident_gradient(node)._store(detach(node))
        elif self._gradient is None:
            self._gradient = blank(snapshot(node))
        else:
            self._gradient._start(snapshot(node))

    def _resident_gradient(self, node: Node) -> Handle:
        if self._gradient is None or not self._gradient._slot:
            slot = self._slot or self._settle(node.engine)
            self._gradient = store = Handle()
            store.shape, store._type, store._is_resident = self.shape, self._type, True
            store._slot, store._gradient_of = Slot(slot.engine, self._type, self.shape), ref(self)
        return self._gradient

    def _view_gradient(self) -> Tensor | None:
        view = self._gradient_view() if self._gradient_view else None
        if self._take_gradient() and view is None and self._gradient is not None:
            view = self._gradient._view()
            self._gradient_view = ref(view)
            shared.epoch += 1  # a replay that resets the gradient has to part with the view
        return view


def blank(node: Node | None = None) -> Tensor:
    """A new tensor. Unlike `wrap` it starts no run, so it suits one of an op's several results."""
    tensor = object.__new__(Handle._public)
    if state.trace:
        tensor._born = state.trace.serial
        state.trace.made.append(ref(tensor))
    if node:
        tensor._start(node)
    return tensor


def wrap(node: Node) -> Tensor:
    tensor = blank(node)
    if node.value is None:
        _add_load(_load_of(node))
    return tensor


def _load_of(node: Node) -> int:
    return 1 if node.requires_grad or state.depth else _PLAIN_OP_LOAD


def _add_load(load: int) -> None:
    state.load += load
    if state.load > _MOST_LOAD and not state.trace:
        flush_all()


def snapshot(node: Node) -> Node:
    """A node that a tensor may hold while a slot is overwritten."""
    return identity(node) if isinstance(node.value, Slot) else node


def moved(node: Node, engine: Engine | None) -> Node:
    """The node on that engine. Only a node that had none keeps its way back for gradients."""
    if engine is None or node.engine is engine:
        return node
    array = known_array(node)
    if node.engine is None and array is None:
        node = identity(node)
        node.engine = engine
        return node
    there = leaf(Host(read(node) if array is None else array, node.type), engine)
    if node.requires_grad:
        there.requires_grad, there.barrier = True, "a gradient cannot pass between two devices"
    return there
