"""Tensors that are padded to a capacity, and the three things done to them: bounding, gathering and changing layout."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from passlens.frontend.ranges import layouts
from passlens.frontend.ranges.layouts import Digits, capacity, digits_of
from passlens.ir import build, ops
from passlens.ir.graph import Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn
from passlens.ir.symbolic import Length, largest, least
from passlens.ir.types import DType, TensorType

_MAX_SLOTS = 1 << 20


class Padded(Struct, frozen=True):
    """A node of static shape, and the layout of each axis. Its elements beyond a length may hold anything."""

    node: Node
    axes: tuple[Digits, ...]
    is_computed: bool = True  # False for a constant, whose padding costs nothing to compute

    def replaced(self, node: Node, axis: int | None = None, digits: Digits = ()) -> Padded:
        axes = self.axes if axis is None else (*self.axes[:axis], digits, *self.axes[axis + 1 :])
        return Padded(node, axes, self.is_computed)


class Padding:
    """Builds nodes on padded tensors, and gives each length that they read a slot in the input of lengths."""

    def __init__(self) -> None:
        self.slots: dict[Length, int] = {}
        self.placeholder = Node(ops.Input("lengths", TensorType(DType.I64, (_MAX_SLOTS,))))

    def slot(self, length: Length) -> int:
        return self.slots.setdefault(length, len(self.slots))

    def value(self, size: Any, dtype: DType = DType.I64) -> Node:
        """Returns a size as a scalar."""
        if not isinstance(size, Length):
            return build.constant(size, dtype)
        return build.cast(build.reshape(build.slice_axis(self.placeholder, 0, self.slot(size), 1), ()), dtype)

    def bounded(self, x: Padded, axes: Iterable[int], fill: float | None) -> Padded:
        """Returns the tensor with `fill` beyond its lengths along these axes. See `Bounded` for a fill of None."""
        node = x.node
        for axis in axes if fill is not None or x.is_computed else ():
            for digit, stride in layouts.varying(x.axes[axis]):
                node = Node(Bounded(axis, stride, digit.largest, self.slot(digit), fill), [node, self.placeholder])
        return x.replaced(node)

    def gathered(self, x: Padded, axis: int, indices: Node, digits: Digits) -> Padded:
        """Gathers along an axis by a vector of indices into its capacity. The result has these digits."""
        return x.replaced(build.take(self.bounded(x, [axis], None).node, indices, axis), axis, digits)

    def laid_out(self, x: Padded, axis: int, digits: Digits) -> Padded:
        """Returns the tensor with another layout along one axis. That takes a gather, unless the layout is the same."""
        if x.axes[axis] == digits:
            return x
        outer, old, new, inner = layouts.differing(x.axes[axis], digits)
        before, after = x.node.shape[:axis], x.node.shape[axis + 1 :]
        source = self.bounded(x, [axis], None).node
        source = build.reshape(source, (*before, capacity(outer), capacity(old), capacity(inner), *after))
        taken = build.take(source, self._places(old, new), axis + 1)
        return x.replaced(build.reshape(taken, (*before, capacity(digits), *after)), axis, digits)

    def _places(self, old: Digits, new: Digits) -> Node:
        """Returns, for each place in the new layout, the place of the same element in the old one."""
        dtype, shape = index_type(capacity(old), capacity(new)), tuple(map(largest, new))
        number = build.full(shape, 0, dtype)
        for at, digit in enumerate(new):
            position = positions(shape[at], dtype, len(shape) - at - 1)
            number = build.add(build.mul(number, self.value(digit, dtype)), position) if at else position
        number, places = build.reshape(build.broadcast(number, shape), (capacity(new),)), []
        for at in range(len(old) - 1, 0, -1):
            if not any(layouts.varying(old[1 : at + 1])):  # the digits that are left count as they lie
                old = (math.prod(old[: at + 1]), *old[at + 1 :])
                break
            length = self.value(old[at], dtype)
            places.append(build.apply(Fn.REM, number, length))
            number = build.div(number, length)
        for digit, place in zip(old[1:], reversed(places), strict=True):
            number = build.add(build.mul(number, largest(digit)), place)
        return number

    def reshaped(self, x: Padded, shape: Sequence[Any]) -> Padded:
        """Reshapes a tensor. Elements move only where the new shape splits a varying digit."""
        digits = layouts.merged(x.axes)
        if (axes := layouts.regrouped(digits, shape)) is None:
            axes = [digits_of(size) for size in shape]
            flat = Padded(build.reshape(x.node, (x.node.type.size,)), (digits,), x.is_computed)
            x = self.laid_out(flat, 0, layouts.merged(axes))
        return Padded(build.reshape(x.node, map(capacity, axes)), tuple(axes), x.is_computed)


def index_type(*sizes: Any) -> DType:
    """Returns the type for indices that stay within these sizes. Dividing in 32 bits is much faster."""
    return DType.I32 if max(max(-least(size), largest(size)) for size in sizes) < 1 << 30 else DType.I64


def positions(count: int, dtype: DType, inner_axes: int = 0) -> Node:
    return build.cast(build.iota((count, *(1,) * inner_axes), 0), dtype)


def fitted(node: Node, axis: int, size: int) -> Node:
    """Cuts or pads the end of an axis to this size."""
    after = [max(size - own, 0) if at == axis else 0 for at, own in enumerate(node.shape)]
    return build.slice_axis(build.pad(node, [0] * node.rank, after), axis, 0, size)
