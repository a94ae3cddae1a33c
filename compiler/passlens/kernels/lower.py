"""Lowers a fused op to a kernel description."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from passlens.ir import ops, views
from passlens.ir.caches import Append
from passlens.ir.graph import Node
from passlens.ir.index import ZERO, Index, Position, Var, axis_variables, offset, unflatten
from passlens.ir.lengths import Bounded, largest_lengths
from passlens.ir.ops import Anchor, Fn, ReduceOp
from passlens.ir.placement import Domain, gated_pieces, place
from passlens.ir.recurrence import Recurrence
from passlens.ir.sensitivity import upstream
from passlens.ir.slices import SliceType, span
from passlens.ir.split_sum import ScatterSum, SplitSum
from passlens.ir.types import DType, Shape
from passlens.kernels import naming
from passlens.kernels.description import (
    AnchorResult,
    Attention,
    Buffer,
    Convolution,
    Core,
    Elements,
    Interleaving,
    Kernel,
    Load,
    Matmul,
    Reduced,
    Reduction,
    Sinks,
    SoftmaxQdq,
    Store,
    VariableLimit,
)
from passlens.kernels.grouped_query_attention import with_grouped_queries
from passlens.kernels.limits import append_limits, key_limits, result_limits
from passlens.kernels.lower_recurrence import lower_recurrence
from passlens.kernels.lower_sort_scatter import lower_scatter, lower_sort
from passlens.kernels.quantised_weights import describe_quantised_weights
from passlens.kernels.reduction_order import in_memory_order, main_strides, overlapping_windows
from passlens.kernels.relative_terms import relative_terms
from passlens.kernels.rounding import early_roundings
from passlens.kernels.scalars import Scalars


def lower(node: Node) -> Kernel:
    """Returns the kernel description of a fused node."""
    lowering = _Lowering(node)
    match lowering.fused.anchor:
        case Anchor.NONE:
            return lowering.elements()
        case Anchor.REDUCE:
            return lowering.reduction(_Lowering(node).by_axes())
        case Anchor.MATMUL:
            return lowering.matmul()
        case Anchor.ATTENTION:
            return lowering.attention()
        case Anchor.SORT:
            return lowering.sort_or_scatter(*lower_sort(lowering.body, lowering.scalars))
        case Anchor.SCATTER:
            return lowering.sort_or_scatter(*lower_scatter(lowering.body, lowering.scalars))


class _Lowering:
    """Lowers one fused op. `placed` has the position, in the core's variables, at which each node is computed."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, ops.Fused)
        self.node, self.fused, self.body = node, node.op, node.op.body
        self.scalars = Scalars(
            list(self.body.inputs.values()), [operand.type for operand in node.inputs], early_roundings(node.op)
        )
        self.placed: dict[Node, Position] = {}

    def elements(self) -> Kernel:
        if Append in self.body.kinds:
            return self._appends()
        if Recurrence in self.body.kinds:
            (scan,) = self.body.results
            core, self.placed[scan] = lower_recurrence(scan, self.scalars)
            return self._kernel(core)
        (output,), stored = self.body.results, self.fused.results[0]  # any further result is a copy of this output
        if isinstance(output.op, ScatterSum):
            return self._scatter_sum(output)
        element = Var("element", stored.size)
        digits = _digits(element, stored.axes, stored.shape)
        self.placed[output] = tuple(digits[axis] for axis in range(output.rank))
        return self._kernel(Elements(element))

    def _scatter_sum(self, output: Node) -> Kernel:
        """Describes a scatter that adds atomically. The kernel visits the updates, and not the result's elements."""
        element = Var("element", output.inputs[1].type.size)
        position = unflatten(Index.of(element), output.inputs[1].shape)
        self.placed[output], term = self.scalars.scattered(output, position)
        self.scalars.define(output, self.placed[output], term)
        return self._kernel(Elements(element))

    def _appends(self) -> Kernel:
        """Describes the writes to one or two tensors of a KV cache. The kernel visits only the new elements."""
        news = [output.inputs[1] for output in self.body.outputs.values()]
        element = Var("element", news[0].type.size)
        position = unflatten(Index.of(element), news[0].shape)
        self.placed.update(dict.fromkeys(self.body.results, position))
        first, *others = (list(append_limits(new, position, self.scalars)) for new in news)
        return self._kernel(Elements(element), (limit for limit in first if all(limit in own for own in others)))

    def by_axes(self) -> Kernel:
        """Describes the reduction with a variable for each axis, to show how its loads move along them."""
        shape, reduced = self._reduced_axes()
        self._reduce(Domain(shape, axis_variables(shape), reduced))
        return self._kernel(Elements(Var("element", math.prod(shape))))

    def reduction(self, by_axes: Kernel) -> Kernel:
        shape, reduced = self._reduced_axes()
        strides = main_strides(by_axes, shape)
        order = sorted(range(len(shape)), key=lambda axis: -(strides[axis] or math.inf))
        columns, rows = [axis for axis in order if axis in reduced], [axis for axis in order if axis not in reduced]
        overlapping = None
        if views.Window in self.body.kinds:
            overlapping, columns = overlapping_windows(shape, strides, rows, columns)
        row = Var("row", math.prod(shape[axis] for axis in rows))
        column = Var("column", math.prod(shape[axis] for axis in columns))
        digits = _digits(row, rows, shape)
        for axis, count in _digits(column, columns, shape).items():
            digits[axis] = in_memory_order(by_axes, axis_variables(shape)[axis], count)
        self._reduce(Domain(shape, tuple(digits[axis] for axis in range(len(shape))), reduced))
        return self._kernel(Reduction(row, column, overlapping))

    def _reduced_axes(self) -> tuple[Shape, tuple[int, ...]]:
        return next(
            (x.inputs[0].shape, x.op.axes) for x in self.body.nodes if isinstance(x.op, ops.Reduce | ops.Softmax)
        )

    def _reduce(self, domain: Domain) -> None:
        scalars = self.scalars
        for node in self.body.nodes:
            is_reduction = isinstance(node.op, ops.Reduce | ops.Softmax) and not isinstance(node.op, SplitSum)
            if not self._place(node, domain, is_reduction) or not is_reduction:
                continue
            dtype, x = node.dtype.compute, scalars.element(node.inputs[0], domain.position)
            if isinstance(node.op, ops.Reduce):
                result = scalars.add(Reduced(dtype, node.op.reduce_op, x))
            else:
                top = scalars.add(Reduced(dtype, ReduceOp.MAX, x, keeps_nan=False))
                sinks = self._sinks(node, domain.position)
                top = scalars.apply(Fn.MAX, top, sinks.score) if sinks else top
                weight = scalars.apply(Fn.EXP, scalars.apply(Fn.SUB, x, top))
                total = scalars.add(Reduced(dtype, ReduceOp.SUM, weight))
                if sinks:
                    each = scalars.apply(Fn.EXP, scalars.apply(Fn.SUB, sinks.score, top))
                    total = scalars.apply(Fn.ADD, total, scalars.apply(Fn.MUL, each, sinks.count))
                result = scalars.apply(Fn.DIV, weight, total)
            scalars.define(node, self.placed[node], result)

    def _sinks(self, softmax: Node, position: Position) -> Sinks | None:
        """Returns the attention sinks of the row that a score is in, if the softmax has any."""
        if not isinstance(op := softmax.op, ops.SinkSoftmax):
            return None
        row = tuple(ZERO if axis in op.axes else index for axis, index in enumerate(position))
        return Sinks(*(self.scalars.element(operand, row) for operand in softmax.inputs[1:]))

    def matmul(self) -> Kernel:
        (node,) = (node for node in self.body.nodes if isinstance(node.op, ops.Contraction))
        core, position = self._convolution(node) if isinstance(node.op, ops.Conv) else self._dot(node)
        if not (gated := gated_pieces(self.body, node, position)):
            self._follow({node: core.accumulator}, position)
            return self._kernel(core)
        first = next(iter(gated.pieces.values()))
        column = Var("column", core.n.extent // first.count)
        accumulators = tuple(
            self.scalars.add(AnchorResult(core.operands.accumulator, f"piece {number}"))
            for number in range(first.count)
        )
        roots = {user: accumulators[op.number] for user, op in gated.pieces.items()}
        self._follow(roots, (gated.row, Index.of(column)))
        return self._kernel(replace(core, interleaving=Interleaving(column, first.run, accumulators)))

    def _dot(self, node: Node) -> tuple[Matmul, Position]:
        assert isinstance(node.op, ops.Dot)
        x, w = node.inputs
        batch, m, n, k = _variables(batch=math.prod(x.shape[:-2]), m=x.shape[-2], n=w.shape[-1], k=x.shape[-1])
        a, b = self.scalars.element(x, _at(x, batch, m, k)), self.scalars.element(w, _at(w, batch, k, n))
        a, b = self.scalars.as_stored(a, x.dtype), self.scalars.as_stored(b, w.dtype)
        accumulator = self.scalars.add(AnchorResult(node.op.operands.accumulator, "product"))
        quantised = describe_quantised_weights(self.scalars, w, _at(w, batch, k, n))
        return Matmul(batch, m, n, k, a, b, accumulator, node.op.operands, quantised=quantised), _at(node, batch, m, n)

    def _convolution(self, node: Node) -> tuple[Matmul, Position]:
        """Describes a convolution as an implicit GEMM: a row for each output pixel, and K over taps, then channels."""
        assert isinstance(node.op, ops.Conv)
        (x, w), conv = node.inputs, node.op
        pixels, filters, channels = (node.shape[0], *node.shape[2:]), w.shape[0] // conv.groups, w.shape[1]
        group, m, n, k = _variables(batch=conv.groups, m=math.prod(pixels), n=filters, k=math.prod(w.shape[1:]))
        image, *pixel = unflatten(Index.of(m), pixels)
        *taps, channel = unflatten(Index.of(k), (*w.shape[2:], channels))
        steps = zip(pixel, conv.strides, taps, conv.dilations, conv.before, strict=True)
        source = (at * stride + tap * dilation - low for at, stride, tap, dilation, low in steps)
        filter_ = Index.of(group) * filters + Index.of(n)
        a = self.scalars.padded(x, (image, Index.of(group) * channels + channel, *source), (), 0)
        b = self.scalars.element(w, (filter_, channel, *taps))
        a, b = self.scalars.as_stored(a, x.dtype), self.scalars.as_stored(b, w.dtype)
        accumulator = self.scalars.add(AnchorResult(conv.operands.accumulator, "product"))
        skips = isinstance(conv, ops.SparseConv) and conv.operands.accumulator.is_float
        shape = Convolution(pixels, w.shape[2:], channels, conv.strides, conv.dilations)
        core = Matmul(group, m, n, k, a, b, accumulator, conv.operands, skips_zero_weights=skips, convolution=shape)
        return core, (image, filter_, *pixel)

    def attention(self) -> Kernel:
        scalars = self.scalars
        first, second = (node for node in self.body.nodes if isinstance(node.op, ops.Dot))
        (softmax,) = (node for node in self.body.nodes if isinstance(node.op, ops.Softmax))
        assert isinstance(first.op, ops.Dot) and isinstance(second.op, ops.Dot)
        (q, k), v = first.inputs, second.inputs[1]
        batch, query, key, depth, width = _variables(
            batch=math.prod(q.shape[:-2]), query=q.shape[-2], key=k.shape[-1], depth=q.shape[-1], width=v.shape[-1]
        )
        logit, result = scalars.add(AnchorResult(DType.F32, "logit")), scalars.add(AnchorResult(DType.F32, "result"))
        terms = tuple(relative_terms(self.body, scalars, batch, query, key))
        self._follow({first: logit}, _at(first, batch, query, key), until=softmax)
        score = scalars.element(softmax.inputs[0], self.placed[softmax.inputs[0]])
        sinks = self._sinks(softmax, self.placed[softmax.inputs[0]])
        softmax_qdq = self._softmax_qdq(softmax, second)
        self.placed.clear()
        self._follow({second: result}, _at(second, batch, query, width))
        core = Attention(
            *(batch, query, key, depth, width),
            q=scalars.element(q, _at(q, batch, query, depth)),
            k=scalars.element(k, _at(k, batch, depth, key)),
            v=scalars.element(v, _at(v, batch, key, width)),
            logit=logit,
            score=score,
            result=result,
            operands=second.op.operands if first.op.operands.dtype.is_half else first.op.operands,
            zero_masked_rows=len(self.body.users[softmax]) > 1 and not softmax_qdq,
            softmax_qdq=softmax_qdq,
            key_copy=self._copy_of(k, _at(k, batch, depth, key)),
            value_copy=self._copy_of(v, _at(v, batch, key, width)),
            relative_terms=terms,
            sinks=sinks,
        )
        return with_grouped_queries(self._kernel(core, key_limits(softmax, key, scalars)), core)

    def _softmax_qdq(self, softmax: Node, matmul: Node) -> SoftmaxQdq | None:
        """Describes the 8-bit quantisation between the softmax and the second matmul, if there is one."""
        weights = matmul.inputs[0]
        between = upstream([weights], lambda node: () if node is softmax else node.inputs)
        if not any(node.dtype.size == 1 and node.dtype is not DType.BOOL for node in between):
            return None
        probability, position = self.scalars.add(AnchorResult(DType.F32, "probability")), self.placed[softmax.inputs[0]]
        self.placed.clear()
        self._follow({softmax: probability}, position, until=matmul)
        return SoftmaxQdq(probability, self.scalars.element(weights, self.placed[weights]))

    def _copy_of(self, node: Node, position: Position) -> int | None:
        """Places the kernel's result (a KV cache) that this operand is a view of, and returns its buffer.

        Returns None if the operand is no view of a result.
        """
        node, position = views.source_of(node, position)
        if node not in self.body.results:
            return None
        self.placed[node] = position
        return len(self.body.inputs) + list(self.body.outputs.values()).index(node)

    def _follow(self, roots: Mapping[Node, int], position: Position, until: Node | None = None) -> None:
        """Defines the roots as these values at a position, and places the nodes that are computed from them."""
        for root, value in roots.items():
            self.placed[root] = position
            self.scalars.define(root, position, value)
        domain = Domain(next(iter(roots)).shape, position)
        for node in self.body.nodes[min(self.body.positions[root] for root in roots) :]:
            if node is until:
                break
            if node not in roots:
                self._place(node, domain)

    def _place(self, node: Node, domain: Domain, is_anchor: bool = False) -> bool:
        """Works out the position at which a node is computed. Returns False if it does not follow from the anchor."""
        if isinstance(node.op, SplitSum):
            return False  # it has no element to read; its store does the summing
        if not is_anchor and not any(operand in self.placed for operand in node.inputs):
            return False
        position = place(node, self.placed, domain)
        assert position is not None, f"{node} should not have been fused"
        self.placed[node] = position
        if not isinstance(node.op, ops.Elementwise | views.LookUp | Bounded) and not is_anchor:
            # A view's element is the same value that its operand has just been given.
            self.scalars.define(node, position, self.scalars.element(node.inputs[0], self.placed[node.inputs[0]]))
        return True

    def _store(self, buffer: int, output: Node, strides: Shape) -> Store:
        if isinstance(output.op, Append):
            position = self.placed[output]
            value = self.scalars.as_stored(self.scalars.element(output.inputs[1], position), output.dtype)
            return Store(buffer, offset(self.scalars.appended(output, position), strides), value)
        if not isinstance(output.op, SplitSum):
            position = self.placed[output]
            value = self.scalars.as_stored(self.scalars.element(output, position), output.dtype)
            return Store(buffer, offset(position, strides), value, 0.0 if isinstance(output.op, ScatterSum) else None)
        position = self.placed[output.inputs[0]]
        row = [ZERO if axis in output.op.axes else index for axis, index in enumerate(position)]
        return Store(buffer, offset(row, strides), self.scalars.element(output.inputs[0], position), initial_value=0.0)

    def sort_or_scatter(self, core: Core, store: Store) -> Kernel:
        (name,), (stored,) = self.body.outputs, self.fused.results
        buffers = (*self._operand_buffers(), Buffer(name, stored.dtype, stored.size))
        return Kernel(naming.kernel_name(self.fused), core, buffers, tuple(self.scalars.values), (store,))

    def _operand_buffers(self) -> list[Buffer]:
        operands = zip(self.body.inputs, self.node.inputs, strict=True)
        return [
            Buffer(name, x.dtype.stored, span(x.type), isinstance(x.op, ops.Constant), largest_lengths(x))
            for name, x in operands
        ]

    def _kernel(self, core: Core, limits: Iterable[VariableLimit] = ()) -> Kernel:
        buffers = self._operand_buffers()
        if isinstance(core, Matmul) and core.operands.dtype.is_storage_only:
            # The tensor cores can read float8 operands straight from memory only if the buffer has that type.
            for load in (self.scalars.values[number] for number in (core.a, core.b)):
                if isinstance(load, Load):
                    buffers[load.buffer] = replace(buffers[load.buffer], dtype=core.operands.dtype)
        stores = []
        for (name, output), stored in zip(self.body.outputs.items(), self.fused.results, strict=True):
            stores.append(self._store(len(buffers), output, stored.strides))
            slice_size = stored.size if isinstance(stored, SliceType) else 0
            buffers.append(Buffer(name, stored.dtype.stored, span(stored), slice_size=slice_size))
        limits = (*result_limits(self.node, self.placed, self.scalars), *limits)
        name, values = naming.kernel_name(self.fused), tuple(self.scalars.values)
        return Kernel(name, core, tuple(buffers), values, tuple(stores), limits)


def _variables(**extents: int) -> list[Var]:
    return [Var(name, extent) for name, extent in extents.items()]


def _at(node: Node, batch: Var, row: Var, column: Var) -> Position:
    return (*unflatten(Index.of(batch), node.shape[:-2]), Index.of(row), Index.of(column))


def _digits(variable: Var, axes: Sequence[int], shape: Shape) -> dict[int, Index]:
    """Returns the index along each of these axes, when the variable counts through them in the given order."""
    return dict(zip(axes, unflatten(Index.of(variable), [shape[axis] for axis in axes]), strict=True))
