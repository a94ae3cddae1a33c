"""Turns a graph whose shapes vary into a graph of static capacities, which reads its lengths from one more input.

Every op has a rule here that keeps one promise: an element within the lengths never depends on one beyond them. An op
with no rule is refused. A length may be 0. Inputs and outputs are dense, as the caller has them, at the start of their
buffers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from passlens.frontend.ranges import layouts
from passlens.frontend.ranges.layouts import Digits, capacity, digits_of
from passlens.frontend.ranges.padded import Padded, Padding, fitted, index_type, positions
from passlens.frontend.ranges.size_values import SizeValues
from passlens.ir import build, ops, views
from passlens.ir.caches import Append, Cache
from passlens.ir.graph import Graph, GraphBuilder, Node
from passlens.ir.lengths import Iota, Lengths, Sizes, Slot
from passlens.ir.ops import Fn, Limit
from passlens.ir.ordering import Scatter, Sort
from passlens.ir.quantisation import Unpack
from passlens.ir.symbolic import Length, NeedsExactSize, SizeError, Table, largest, least, varies
from passlens.ir.types import DType, TensorType

LENGTHS = "(lengths)"  # the input's name, lengthened if the model has such an input


class PaddedGraph(Struct, frozen=True):
    """A padded graph. `lengths` are the values of its input `lengths_input`, which it lacks if there are none."""

    graph: Graph
    lengths_input: str
    lengths: list[Length]
    digits: Mapping[Node, Digits]  # the layout, as one axis, of each node of the given graph whose size varies


def pad_graph(graph: Graph, values: SizeValues) -> PaddedGraph:
    """Pads a graph to the largest sizes of its symbols. Raises SizeError if a node cannot be padded."""
    return _Padder(graph, values).run()


class _Padder(Padding):
    def __init__(self, graph: Graph, values: SizeValues) -> None:
        super().__init__()
        self._graph, self._values = graph, values
        self._padded: dict[Node, Padded] = {}
        self._inputs: dict[str, Node] = {}

    def run(self) -> PaddedGraph:
        graph, builder = self._graph, GraphBuilder()
        builder.adopt(self.placeholder)
        for node in self._needed():
            try:
                self._padded[node] = padded = self._pad(node)
            except SizeError as error:
                raise error.at(f"Node '{node.origin[0]}'" if node.origin else "An input") from None
            builder.adopt(padded.node, node.origin or ())
        outputs, returned = {}, []
        for name, node in graph.outputs.items():
            dense = digits_of(node.type.size)
            padded = self._padded[node]
            if largest(node.type.size) and layouts.merged(padded.axes) != dense:
                flat = Padded(build.reshape(padded.node, (padded.node.type.size,)), (layouts.merged(padded.axes),))
                padded = self.laid_out(flat, 0, dense)
            outputs[name] = builder.adopt(padded.node, node.origin or ())
            returned += [(name, Limit(stride, x.largest, self.slot(x))) for x, stride in layouts.varying(dense)]
        return self._with_lengths(builder.finish(self._inputs, outputs), returned)

    def _with_lengths(self, graph: Graph, returned: Sequence[tuple[str, Limit]]) -> PaddedGraph:
        """Replaces the placeholder by the input of lengths, whose size is now known."""
        name = LENGTHS
        while name in graph.inputs:
            name += "'"
        slots = tuple(Slot(length.least, length.largest) for length in self.slots)
        lengths = Node(Lengths(name, TensorType(DType.I64, (len(slots),)), slots, tuple(returned)), origin=())
        new = {self.placeholder: lengths}
        for node in graph.nodes[1:]:
            new[node] = node.with_inputs(new[operand] for operand in node.inputs)
        inputs = {**graph.inputs, name: lengths} if slots else graph.inputs
        outputs = {output: new[node] for output, node in graph.outputs.items()}
        graph = Graph(tuple(new.values()), inputs, outputs).without_dead_nodes()
        digits = {node: layouts.merged(x.axes) for node, x in self._padded.items() if varies(*node.shape)}
        return PaddedGraph(graph, name, list(self.slots), digits)

    def _needed(self) -> list[Node]:
        """Returns the nodes that the outputs depend on. A value that follows from the sizes needs no operands."""
        graph = self._graph
        needed = {*graph.results, *graph.inputs.values()}
        for node in reversed(graph.nodes):
            if node in needed and self._from_sizes(node) is None:
                needed.update(node.inputs)
        return [node for node in graph.nodes if node in needed]

    def _from_sizes(self, node: Node) -> list[Any] | None:
        """Returns a node's elements, if they are constants and lengths that have been worked out from the sizes."""
        elements = self._values.elements(node) if self._values.may_vary(node) else None
        return None if elements is None or any(isinstance(element, Table) for element in elements) else elements

    def _pad(self, node: Node) -> Padded:
        plain = tuple(map(digits_of, node.shape))
        if (elements := self._from_sizes(node)) is not None:
            if (known := self._values.get(node)) is not None:
                return Padded(build.constant(known), plain, is_computed=False)
            values = build.stack([self.value(element, node.dtype) for element in elements], 0)
            return Padded(build.reshape(values, node.shape), plain)
        if not largest(node.type.size) and not isinstance(node.op, ops.Input):
            return Padded(build.full(tuple(map(capacity, plain)), 0, node.dtype), plain, is_computed=False)
        if isinstance(node.op, ops.Input):
            return self._input(node, node.op, plain)
        is_computed = bool(self._values.sources(node))
        sizes = (size for x in (node, *node.inputs) for size in x.shape)
        if not varies(*sizes, *_attributes(node.op)) and not isinstance(node.op, Sizes):
            return Padded(node.with_inputs(self._padded[x].node for x in node.inputs), plain, is_computed)
        if not all(largest(operand.type.size) for operand in node.inputs):
            return Padded(_of_empty_operand(node, tuple(map(capacity, plain))), plain, is_computed=False)
        return replace(self._rule(node, plain), is_computed=is_computed)

    def _input(self, node: Node, op: ops.Input, plain: tuple[Digits, ...]) -> Padded:
        padded = TensorType(node.dtype, tuple(map(capacity, plain)))
        port = Node(op if isinstance(op, Cache) else ops.Input(op.label, padded), origin=())
        self._inputs[op.label], dense = port, digits_of(node.type.size)
        if not largest(node.type.size) or layouts.merged(plain) == dense:
            return Padded(port, plain)
        flat = fitted(build.reshape(port, (port.type.size,)), 0, capacity(dense))
        spread = self.laid_out(Padded(flat, (dense,), is_computed=False), 0, layouts.merged(plain))
        return Padded(build.reshape(spread.node, port.shape), plain)

    def _rule(self, node: Node, plain: tuple[Digits, ...]) -> Padded:
        if isinstance(node.op, Iota):
            return Padded(positions(largest(node.op.count), DType.I64), plain)
        if not node.inputs:
            raise NeedsExactSize("computes too many sizes at once")
        source = node.inputs[0]
        x, every_axis = self._padded[source], range(source.rank)
        match node.op:
            case ops.Elementwise():
                operands = self._alike(node.inputs, every_axis)
                return operands[0].replaced(node.with_inputs(operand.node for operand in operands))
            case views.Reshape():
                return self.reshaped(x, node.shape)
            case views.Transpose(order):
                return Padded(node.with_inputs([x.node]), tuple(x.axes[axis] for axis in order))
            case views.Broadcast():
                return self._in_layout(node, {})
            case views.Slice():
                return self._slice(source, node.op)
            case views.Pad(before, after, fill):
                return self._extended(source, before, after, fill)
            case views.Concat(axis):
                return self._concat(node, axis)
            case views.Take(axis):
                return self._take(node, axis)
            case views.Window(taps, strides, dilations) if not varies(*taps, *strides, *dilations):
                space = every_axis[source.rank - len(taps) :]
                x = self.bounded(self._plain(source, space), space, None)
                return Padded(node.with_inputs([x.node]), (*x.axes[: space.start], *plain[space.start :]))
            case ops.Reduce(reduce_op, axes):
                x = self.bounded(x, axes, reduce_op.identity(node.dtype))
                return Padded(node.with_inputs([x.node]), tuple(() if at in axes else x.axes[at] for at in every_axis))
            case ops.Softmax(axes):
                x, *sinks = self._alike(node.inputs, set(every_axis) - set(axes)) if node.inputs[1:] else [x]
                return x.replaced(node.with_inputs(each.node for each in (self.bounded(x, axes, -math.inf), *sinks)))
            case ops.Dot():
                return self._dot(node)
            case ops.Conv() if not varies(*node.inputs[1].shape):
                return self._conv(node, node.op, plain)
            case Sort(count, descending):
                # The sort is stable, so the padding comes after any element that equals the fill.
                lowest, highest = source.dtype.limits
                last = lowest if descending else math.nan if source.dtype.is_float else highest
                x = self.bounded(self._plain(source, [1]), [1], last)
                return x.replaced(Node(Sort(largest(count), descending), [x.node]), 1, plain[1])
            case Scatter():
                return self._scatter(node)
            case Append():
                # Zeros go beyond the new tokens, since a shorter row may read them along with a longer row's tokens.
                new, starts = (self._plain(operand, every_axis) for operand in node.inputs[1:])
                return x.replaced(node.with_inputs([x.node, self.bounded(new, every_axis, 0).node, starts.node]))
            case Unpack() if not varies(source.shape[-1]):
                return x.replaced(node.with_inputs([x.node]), node.rank - 1, plain[-1])
        raise NeedsExactSize(f"has a {node.op.name} whose attributes or weights vary with the size")

    def _in_layout(self, node: Node, wanted: dict[int, Digits]) -> Padded:
        """Returns a node with these layouts for some of its axes. A broadcast axis takes any layout for free."""
        if isinstance(node.op, views.Broadcast) and (node not in self._padded or varies(*node.shape)):
            (source,) = node.inputs
            repeated = [axis for axis, size in enumerate(node.shape) if size != source.shape[axis]]
            x = self._in_layout(source, {axis: digits for axis, digits in wanted.items() if axis not in repeated})
            axes = [
                wanted.get(at, digits_of(node.shape[at])) if at in repeated else own for at, own in enumerate(x.axes)
            ]
            return Padded(build.broadcast(x.node, map(capacity, axes)), tuple(axes), x.is_computed)
        x = self._padded[node]
        for axis, digits in wanted.items():
            x = self.laid_out(x, axis, digits)
        return x

    def _plain(self, node: Node, axes: Iterable[int]) -> Padded:
        """Returns a node whose elements are at the start of these axes."""
        return self._in_layout(node, {axis: digits_of(node.shape[axis]) for axis in axes})

    def _layout_for(self, places: Sequence[tuple[Node, int]]) -> Digits:
        """Chooses one layout for some axes of equal size: that of the first one that is not a broadcast."""
        node, axis = next((place for place in places if not _is_repeated(*place)), places[0])
        return self._padded[node].axes[axis]

    def _alike(self, nodes: Sequence[Node], axes: Iterable[int], plain: Iterable[int] = ()) -> list[Padded]:
        """Returns the nodes with equal layouts along `axes`, and their elements at the start of the `plain` axes."""
        wanted = {axis: self._layout_for([(node, axis) for node in nodes]) for axis in axes}
        return [self._in_layout(node, wanted | {axis: digits_of(node.shape[axis]) for axis in plain}) for node in nodes]

    def _slice(self, source: Node, op: views.Slice) -> Padded:
        axis, start, step, count = astuple(op)
        x, size = self._plain(source, [axis]), largest(count)
        if not varies(start, step) and 0 <= start + step * (size - 1) < x.node.shape[axis]:
            x = self.bounded(x, [axis] if varies(count) else [], None)
            return x.replaced(build.slice_axis(x.node, axis, start, size, step), axis, digits_of(count))
        dtype = index_type(start, largest(step) * size, least(step) * size)
        steps = build.mul(positions(size, dtype), self.value(step, dtype))
        return self.gathered(x, axis, build.add(steps, self.value(start, dtype)), digits_of(count))

    def _extended(self, source: Node, before: Sequence[Any], after: Sequence[Any], fill: float) -> Padded:
        """Pads a tensor as the model asks. The fill must start at the length, and not at the capacity."""
        axes = [axis for axis, pads in enumerate(zip(before, after, strict=True)) if pads != (0, 0)]
        x = self._plain(source, axes)
        for axis in axes:
            x = self.bounded(x, [axis], None if after[axis] == 0 else fill)
        low = [0 if varies(size) else size for size in before]
        node = build.pad(
            x.node, low, [max(largest(size), varies(at)) for at, size in zip(before, after, strict=True)], fill
        )
        for axis in axes:
            total = source.shape[axis] + before[axis] + after[axis]
            if varies(before[axis]):
                # A negative index counts from the end, where there is a fill.
                dtype = index_type(total, node.shape[axis])
                shifted = build.sub(positions(largest(total), dtype), self.value(before[axis], dtype))
                node = build.take(node, build.apply(Fn.MAX, shifted, -1), axis)
            x = x.replaced(node := fitted(node, axis, largest(total)), axis, digits_of(total))
        return x

    def _concat(self, node: Node, axis: int) -> Padded:
        parts = self._alike(node.inputs, (at for at in range(node.rank) if at != axis), plain=[axis])
        joined = build.concat([self.bounded(part, [axis], None).node for part in parts], axis)
        sizes, total = [part.shape[axis] for part in node.inputs], node.shape[axis]
        if varies(*sizes[:-1]):  # the gather closes the gap after each part
            dtype = index_type(joined.shape[axis])
            source = place = positions(largest(total), dtype)
            for count, size in enumerate(sizes[:-1], 1):
                if varies(size):
                    is_later = build.apply(Fn.LE, self.value(sum(sizes[:count]), dtype), place)
                    source = build.add(source, build.where(is_later, self.value(largest(size) - size, dtype), 0))
            joined = build.take(joined, source, axis)
        return parts[0].replaced(joined, axis, digits_of(total))

    def _take(self, node: Node, axis: int) -> Padded:
        source, size = node.inputs[0], node.inputs[0].shape[axis]
        wanted = {at: self._layout_for([(x, at) for x in node.inputs]) for at in range(node.rank) if at != axis}
        data, indices = (
            self._in_layout(source, wanted | {axis: digits_of(size)}),
            self._in_layout(node.inputs[1], wanted),
        )
        index = indices.node
        if varies(size):  # an index counts from the length, and is clamped to it
            index = index.inputs[0] if isinstance(index.op, views.Broadcast) else index
            counted = build.where(build.apply(Fn.LT, index, 0), build.add(index, self.value(size, index.dtype)), index)
            index = build.broadcast(build.clip(counted, 0, self.value(size - 1, index.dtype)), indices.node.shape)
        return indices.replaced(node.with_inputs([self.bounded(data, [axis], None).node, index]))

    def _dot(self, node: Node) -> Padded:
        (first, second), rows, columns = node.inputs, node.rank - 2, node.rank - 1
        batch = {axis: self._layout_for([(first, axis), (second, axis)]) for axis in range(rows)}
        summed = self._layout_for([(first, columns), (second, rows)])
        a, b = self._in_layout(first, batch | {columns: summed}), self._in_layout(second, batch | {rows: summed})
        # Zero times NaN is NaN, so both operands are bounded. A softmax over nothing is NaN too, so where the length
        # may be 0, testing it raises Undecided and the range is split.
        if not (_is_softmax_of_rows(a.node, self._values) and first.shape[-1]):
            a = self.bounded(a, [columns], 0)
        return a.replaced(node.with_inputs([a.node, self.bounded(b, [rows], 0).node]), columns, b.axes[columns])

    def _conv(self, node: Node, op: ops.Conv, plain: tuple[Digits, ...]) -> Padded:
        (source, weights), space = node.inputs, range(2, node.rank)
        if varies(*op.before, *op.after):
            x = self._extended(source, (0, 0, *op.before), (0, 0, *op.after), 0)
            op = replace(op, before=(0,) * len(space), after=(0,) * len(space))
        else:
            x = self._plain(source, space)
        result = Node(op, [self.bounded(x, space, 0).node, self._padded[weights].node])
        return Padded(result, (x.axes[0], *plain[1:]))

    def _scatter(self, node: Node) -> Padded:
        data, indices, updates = node.inputs
        outer, inner = (self._layout_for([(data, axis), (updates, axis)]) for axis in (0, 2))
        count = digits_of(updates.shape[1])
        x = self._in_layout(data, {0: outer, 1: digits_of(data.shape[1]), 2: inner})
        places = self._in_layout(indices, {0: outer, 1: count, 2: () if indices.shape[2] == 1 else inner})
        values = self.bounded(self._in_layout(updates, {0: outer, 1: count, 2: inner}), [1], None)
        return x.replaced(node.with_inputs([x.node, self.bounded(places, [1], -1).node, values.node]))


def _attributes(op: Any) -> list[Any]:
    """Returns an op's attributes, with its tuples flattened."""
    return [item for value in astuple(op) for item in (value if isinstance(value, tuple) else [value])]


def _of_empty_operand(node: Node, shape: tuple[int, ...]) -> Node:
    """Returns the result of a node that has elements although an operand has none."""
    match node.op:
        case ops.Reduce(reduce_op):
            return build.full(shape, reduce_op.identity(node.dtype), node.dtype)
        case views.Pad(fill=fill):
            return build.full(shape, fill, node.dtype)
        case ops.Contraction():
            return build.full(shape, 0, node.dtype)
    raise NeedsExactSize("has an empty operand")


def _is_repeated(node: Node, axis: int) -> bool:
    return isinstance(node.op, views.Broadcast) and node.inputs[0].shape[axis] == 1


def _is_softmax_of_rows(node: Node, values: SizeValues) -> bool:
    """Returns whether the node holds the weights of a softmax over its last axis, perhaps with some rows set to 0.

    They are 0 beyond the length, unless their whole row is NaN. Leaving them as they are lets attention be fused.
    """
    while not isinstance(node.op, ops.Softmax):
        keeps_rows = isinstance(node.op, views.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:]
        if keeps_rows or (isinstance(node.op, ops.Cast) and (node.dtype.is_half or node.dtype is DType.F32)):
            (node,) = node.inputs
        elif ops.is_fn(node, Fn.WHERE) and values.is_zero(node.inputs[1]) and _selects_whole_rows(node):
            node = node.inputs[2]
        else:
            return False
    return node.op.axes == (node.rank - 1,)


def _selects_whole_rows(where: Node) -> bool:
    """Returns whether a selection among a softmax's weights treats each row's padding as it treats the rest of the row.

    A mask of single weights does not. It can clear a row of NaN within the length, and leave the NaN beyond it.
    """
    condition, _, weights = where.inputs
    is_nan_guard = ops.is_fn(condition, Fn.ISNAN) and condition.inputs[0] is weights
    return is_nan_guard or _is_repeated(condition, where.rank - 1)
