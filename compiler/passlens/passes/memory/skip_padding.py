"""Finds the part of each kernel's result that is needed in a padded graph, so that the kernel can skip the rest.

It works back from the outputs and from each `Bounded`, which needs nothing beyond its length. A limit holds for a
tensor only if it holds for all its readers, so whatever other passes have made of the graph, no result changes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import Bounded, Lengths, Slot, lengths_of
from passlens.ir.ops import Limit
from passlens.ir.relative_dot import RelativeDot
from passlens.ir.types import Shape
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder

Limits = frozenset[Limit]  # an element is needed only if it lies within all of them


def skip_padding(graph: Graph, context: Context) -> Graph:
    if (lengths := lengths_of(graph)) is None:
        return graph
    assert isinstance(lengths.op, Lengths)
    needed = _Needed(lengths.op.slots)
    for name, node in graph.outputs.items():
        needed.add(node, (limit for output, limit in lengths.op.returned if output == name))
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Fused):
            inside = _Needed(lengths.op.slots)
            for result in graph.users[node]:
                assert isinstance(result.op, ops.Get)
                inside.add(list(node.op.body.outputs.values())[result.op.index], needed.of(result))
            inside.trace(node.op.body)
            for parameter, operand in zip(node.op.body.inputs.values(), node.inputs, strict=True):
                needed.add(operand, inside.of(parameter))

    new = Rebuilder(graph)
    for node in new.walk():
        if isinstance(node.op, ops.Fused) and all(limits := [needed.of(result) for result in graph.users[node]]):
            context.rewrites["kernel_skips_padding"] += 1
            new.replace(node, _limited(node, node.op, new.operands(node), lengths, limits))
    return new.graph()


def _limited(node: Node, op: ops.Fused, operands: Sequence[Node], lengths: Node, limits: Sequence[Limits]) -> Node:
    """Returns the fused node with limits on its results, and with the lengths among its operands."""
    body = op.body
    if lengths not in operands:
        parameter = Node(ops.Input(name := f"in{len(operands)}", lengths.type), origin=())
        body = Graph((parameter, *body.nodes), {**body.inputs, name: parameter}, body.outputs)
        operands = [*operands, lengths]
    return Node(replace(op, body=body, limits=tuple(tuple(sorted(own)) for own in limits)), operands, node.origin)


class _Needed:
    """The part of each tensor that its readers need, for the tensors that the backward walk has reached."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots = slots
        self._limits: dict[Node, Limits] = {}

    def of(self, node: Node) -> Limits:
        return self._limits.get(node, frozenset())

    def add(self, node: Node, limits: Iterable[Limit]) -> None:
        """Records that one more reader needs the part of a tensor within these limits."""
        own = frozenset(limits)
        self._limits[node] = self._limits.get(node, own) & own

    def trace(self, body: Graph) -> None:
        for node in reversed(body.nodes):
            for number, operand in enumerate(node.inputs):
                self.add(operand, self._of_operand(node, number))

    def _of_operand(self, node: Node, number: int) -> Iterator[Limit]:
        op, shape = node.op, node.inputs[number].shape
        if isinstance(op, ops.Elementwise | views.Reshape) or (isinstance(op, views.Take) and number == 1):
            yield from self.of(node)
        elif isinstance(op, Bounded):
            if number == 0:
                yield from self.of(node)
                yield Limit(op.stride * _stride(shape, op.axis), op.extent, op.slot)
        else:
            yield from _moved(self.of(node), node.shape, shape, _kept_axes(node, number))
        if isinstance(op, views.Slice):
            yield from self._of_slice(op, shape)

    def _of_slice(self, op: views.Slice, shape: Shape) -> Iterator[Limit]:
        """Yields the lengths that a slice stays within at every size, as one that takes the first token does."""
        taken = op.start + op.step * np.arange(op.count)
        for number, slot in enumerate(self._slots):
            fits = slot.least > 0 and shape[op.axis] % slot.largest == 0
            if fits and (taken % slot.largest < slot.least).all():
                yield Limit(_stride(shape, op.axis), slot.largest, number)


def _kept_axes(node: Node, number: int) -> dict[int, int]:
    """Maps each axis of a result to the operand's axis whose index is the same for all elements that it reads."""
    shape, axes = node.inputs[number].shape, range(node.rank)
    kept: Iterable[int] = ()
    match node.op:
        case views.Transpose(order):
            return dict(enumerate(order))
        case views.Broadcast():
            kept = (axis for axis in axes if shape[axis] == node.shape[axis])
        case views.Slice(axis) | views.Concat(axis) | views.Take(axis) | views.Roll(axis):
            kept = (other for other in axes if other != axis)
        case views.Pad(before, after):
            kept = (axis for axis in axes if not before[axis] and not after[axis])
        case views.Window(taps):
            kept = range(len(shape) - len(taps))
        case ops.Reduce(axes=reduced) | ops.Softmax(axes=reduced):
            kept = (axis for axis in axes if axis not in reduced)
        case ops.Dot():
            kept = (*axes[:-2], axes[-2:][number])
        case RelativeDot(_, of_keys) if number == 0:
            return {axis: axis for axis in axes[:-2]} | {axes[-1 if of_keys else -2]: axes[-2]}
        case ops.Conv() | views.Piece() if number == 0:
            kept = [0]
    return {axis: axis for axis in kept}


def _moved(limits: Limits, result: Shape, operand: Shape, axes: Mapping[int, int]) -> Iterator[Limit]:
    """Yields the limits that lie within one of the kept axes, as limits on the operand."""
    for limit in limits:
        for axis, source in axes.items():
            stride = _stride(result, axis)
            if limit.stride % stride == 0 and (stride * result[axis]) % (limit.stride * limit.extent) == 0:
                yield replace(limit, stride=limit.stride // stride * _stride(operand, source))


def _stride(shape: Shape, axis: int) -> int:
    return math.prod(shape[axis + 1 :])
