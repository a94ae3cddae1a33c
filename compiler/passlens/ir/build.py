"""Functions that build nodes with NumPy's conventions: broadcasting, negative axes and Python scalars."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from passlens.ir import ops, views
from passlens.ir.graph import Node
from passlens.ir.lengths import Iota, Sizes
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.symbolic import largest, varies
from passlens.ir.types import Array, DType, Shape, ShapeError, compact

Operand = Node | float
MAX_CONCAT_PARTS = 32


def constant(value: Any, dtype: DType | None = None) -> Node:
    if dtype is None:
        return Node(ops.Constant(np.asarray(value)))
    with np.errstate(over="ignore"):
        return Node(ops.Constant(np.asarray(value, dtype.numpy)))


def sizes(values: Sequence[int]) -> Node:
    """Builds a vector of sizes, which may vary in an import for a range."""
    return Node(Sizes(tuple(values), (len(values),))) if varies(*values) else constant(values, DType.I64)


def full(shape: Sequence[int], value: float | Array, dtype: DType) -> Node:
    if varies(value):
        return broadcast(cast(Node(Sizes((value,), ())), dtype), shape)
    if varies(*shape):
        return broadcast(full((), value, dtype), shape)
    with np.errstate(over="ignore"):
        return constant(np.broadcast_to(np.asarray(value).astype(dtype.numpy), tuple(shape)))


def iota(shape: Sequence[int], axis: int) -> Node:
    """Builds a constant in which each element is its own index along an axis."""
    count, inner = shape[axis], (1,) * (len(shape) - axis - 1)
    if varies(*shape):
        return broadcast(reshape(Node(Iota(count)) if varies(count) else iota((count,), 0), (count, *inner)), shape)
    return constant(np.broadcast_to(np.arange(count, dtype=np.int64).reshape(count, *inner), tuple(shape)))


def uniform_value(node: Node) -> float | None:
    """Returns the number in a scalar or broadcast scalar constant, or None for any other node."""
    value = ops.value_of(node)
    if value is None or (value := compact(value)).size != 1:
        return None
    number: float = value.astype(node.dtype.compute.numpy).item()
    return number


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def common_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    common: list[int] = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size, *others = [size for size in sizes if size != 1] or [1]
        if others.count(size) < len(others) or size < 0:
            raise ShapeError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        common.append(size)
    return tuple(reversed(common))


def reshape(x: Node, shape: Iterable[int]) -> Node:
    shape = tuple(shape)
    return x if shape == x.shape else Node(views.Reshape(shape), [x])


def transpose(x: Node, axes: Iterable[int]) -> Node:
    axes = tuple(axes)
    return x if axes == tuple(range(x.rank)) else Node(views.Transpose(axes), [x])


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = list(range(x.rank))
    axes.insert(axis_of(destination, x.rank), axes.pop(axis_of(source, x.rank)))
    return transpose(x, axes)


def flip(x: Node, axis: int) -> Node:
    return slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if x.shape[axis] not in (0, 1) else x


def swap_last(x: Node) -> Node:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def broadcast(x: Node, shape: Iterable[int]) -> Node:
    shape = tuple(shape)
    x = reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
    return x if shape == x.shape else Node(views.Broadcast(shape), [x])


def per_channel(x: Node, rank: int) -> Node:
    """Reshapes a vector so that it broadcasts along axis 1 of a tensor of `rank`."""
    return reshape(x, (x.type.size, *(1,) * (rank - 2)))


def slice_axis(x: Node, axis: int, start: int, count: int, step: int = 1) -> Node:
    whole = (start, count, step) == (0, x.shape[axis], 1)
    return x if whole else Node(views.Slice(axis, start, step, count), [x])


def pad(x: Node, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Node:
    is_padded = any(size != 0 for size in (*before, *after))
    return Node(views.Pad(tuple(before), tuple(after), fill), [x]) if is_padded else x


def windows(x: Node, taps: Shape, strides: Shape, dilations: Shape, before: Shape, after: Shape, fill: float) -> Node:
    """Pads [N, C, *space], and returns its sliding windows as [N, C, *windows, *taps]."""
    return Node(views.Window(taps, strides, dilations), [pad(x, (0, 0, *before), (0, 0, *after), fill)])


def concat(parts: Sequence[Node], axis: int) -> Node:
    """Concatenates the parts. Many parts are joined in rounds, which keeps each kernel's argument list short."""
    parts = [part for part in parts if largest(part.type.size)] or parts
    if len(parts) > MAX_CONCAT_PARTS:
        starts = range(0, len(parts), MAX_CONCAT_PARTS)
        return concat([concat(parts[start : start + MAX_CONCAT_PARTS], axis) for start in starts], axis)
    return parts[0] if len(parts) == 1 else Node(views.Concat(axis_of(axis, parts[0].rank)), parts)


def stack(parts: Sequence[Node], axis: int) -> Node:
    axis = axis_of(axis, parts[0].rank + 1)
    return concat([reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def step_of(x: Node, step: int) -> Node:
    """Builds x[step] with the index in a table instead of the code, so that the steps of a loop share one kernel."""
    size = math.prod(x.shape[1:])
    if size < 2:
        return reshape(slice_axis(x, 0, step, 1), x.shape[1:])
    rows = next((factor for factor in range(2, 16) if size % factor == 0), size)
    table = reshape(x, (x.shape[0] * rows, size // rows))
    return reshape(take(table, constant(np.arange(rows) + step * rows), 0), x.shape[1:])


def take(data: Node, indices: Node, axis: int) -> Node:
    """Builds NumPy's `take`, in which the axes of the indices replace `axis`."""
    outer, inner = data.shape[:axis], data.shape[axis + 1 :]
    line = reshape(indices, (indices.type.size, *(1,) * len(inner)))
    taken = Node(views.Take(axis), [data, broadcast(line, (*outer, indices.type.size, *inner))])
    return reshape(taken, (*outer, *indices.shape, *inner))


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else Node(ops.Cast(dtype), [x if dtype.is_float else _with_exact_division(x)])


def in_floats(x: Node) -> Node:
    """Casts to a float type for intermediate results: float32 for a half type, and float64 for integers."""
    return cast(x, x.dtype.compute if x.dtype.is_float else DType.F64)


def _with_exact_division(x: Node) -> Node:
    """Makes a float division correctly rounded, for a reader that rounds it to an integer.

    A quotient that is off by one bit could be off by 1 after that rounding.
    """
    return Node(ops.Pointwise(Fn.QUOTIENT), x.inputs) if ops.is_fn(x, Fn.DIV) and x.dtype.is_float else x


def apply(fn: Fn, *operands: Operand) -> Node:
    """Builds a pointwise op. Python numbers take the type of the last operand that is a node."""
    nodes = [operand for operand in operands if isinstance(operand, Node)]
    shape = common_shape(*(node.shape for node in nodes))
    inputs = [broadcast(x, shape) if isinstance(x, Node) else full(shape, x, nodes[-1].dtype) for x in operands]
    return Node(ops.Pointwise(fn), [_with_exact_division(inputs[0])] if fn in (Fn.FLOOR, Fn.CEIL, Fn.ROUND) else inputs)


def add(a: Operand, b: Operand) -> Node:
    return apply(Fn.ADD, a, b)


def sub(a: Operand, b: Operand) -> Node:
    return apply(Fn.SUB, a, b)


def mul(a: Operand, b: Operand) -> Node:
    return apply(Fn.MUL, a, b)


def div(a: Operand, b: Operand) -> Node:
    return apply(Fn.DIV, a, b)


def where(condition: Node, a: Operand, b: Operand) -> Node:
    return apply(Fn.WHERE, condition, a, b)


def clip(x: Node, low: Operand, high: Operand) -> Node:
    return apply(Fn.MIN, apply(Fn.MAX, x, low), high)


def reduce(reduce_op: ReduceOp, x: Node, axes: Iterable[int]) -> Node:
    """Builds a reduction over the axes, which stay in the result with size 1."""
    axes = tuple(axis for axis in axes_of(axes, x.rank) if x.shape[axis] != 1)
    return Node(ops.Reduce(reduce_op, axes), [x]) if axes else x


def mean(x: Node, axes: Iterable[int]) -> Node:
    axes = axes_of(axes, x.rank)
    wide = DType.I64 if x.dtype.is_signed_integer else DType.U64
    total = reduce(ReduceOp.SUM, cast(x, x.dtype.compute if x.dtype.is_float else wide), axes)
    return cast(div(total, math.prod(x.shape[axis] for axis in axes)), x.dtype)


def modulo(a: Node, b: Node) -> Node:
    """Builds the remainder that has the divisor's sign, like Python's `%`."""
    remainder = apply(Fn.REM, a, b)
    other_sign = apply(Fn.XOR, apply(Fn.LT, remainder, 0), apply(Fn.LT, b, 0))
    wraps = apply(Fn.AND, other_sign, apply(Fn.NOT, apply(Fn.EQ, remainder, 0)))
    return where(wraps, add(remainder, b), remainder)


def log1p(x: Node) -> Node:
    """Builds log(1 + x). Near zero, it corrects for the part of x that is lost when 1 + x is rounded."""
    total = add(x, 1)
    plain = apply(Fn.LOG, total)
    corrected = where(apply(Fn.EQ, total, 1), x, mul(plain, div(x, sub(total, 1))))
    return where(apply(Fn.LT, apply(Fn.ABS, x), 0.5), corrected, plain)


def log_sum_of_shifted(shifted: Node, axes: Sequence[int]) -> Node:
    """Builds log(sum(exp(x))) for an x whose maximum is 0.

    The terms that equal 1 are counted separately, so that a sum near 1 keeps its digits.
    """
    is_top = apply(Fn.EQ, shifted, 0)
    rest = reduce(ReduceOp.SUM, where(is_top, 0, apply(Fn.EXP, shifted)), axes)
    return log1p(add(rest, sub(reduce(ReduceOp.SUM, cast(is_top, shifted.dtype), axes), 1)))


def log_softmax(x: Node, axes: Sequence[int]) -> Node:
    wide = cast(x, x.dtype.compute)
    shifted = sub(wide, reduce(ReduceOp.MAX, wide, axes))
    return cast(sub(shifted, log_sum_of_shifted(shifted, axes)), x.dtype)


def softmax_with_sinks(scores: Node, sinks: Node, counts: Node | None = None) -> Node:
    """Builds a softmax of the last axis, with one sink in each row unless `counts` says otherwise."""
    rows = (*scores.shape[:-1], 1)
    counts = counts or full(rows, 1, scores.dtype)
    return Node(ops.SinkSoftmax((scores.rank - 1,)), [scores, broadcast(sinks, rows), broadcast(counts, rows)])


def matmul(a: Node, b: Node, operands: ops.Operands | None = None) -> Node:
    """Builds NumPy's `matmul`. If b is a plain matrix, a's batch axes become rows of one 2D matmul."""
    require(a.rank > 0 and b.rank > 0, "scalars cannot be multiplied as matrices", a.type, b.type)
    require(a.shape[-1] == b.shape[max(b.rank - 2, 0)], "the matrices do not multiply", a.type, b.type)
    if b.rank <= 2:
        rows = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        result = _dot(rows, reshape(b, (b.shape[0], math.prod(b.shape[1:]))), operands)
        return reshape(result, a.shape[:-1] + b.shape[1:])
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    rows_shape = a.shape[-2:] if a.rank > 1 else (1, *a.shape)
    result = _dot(broadcast(a, batch + rows_shape), broadcast(b, batch + b.shape[-2:]), operands)
    return reshape(result, (*batch, *a.shape[-2:-1], b.shape[-1]))


def _dot(a: Node, b: Node, operands: ops.Operands | None) -> Node:
    if operands := operands or ops.MATRIX_TYPES.get(a.dtype):
        return Node(ops.Dot(operands), [a, b])
    return matmul_as_sums(a, b)  # tensor cores give no float64 results, nor integers of the operands' own type


def matmul_as_sums(a: Node, b: Node) -> Node:
    """Builds a matmul of operands with equal batch axes as a reduction."""
    products = mul(reshape(a, (*a.shape, 1)), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:])))
    return reshape(reduce(ReduceOp.SUM, products, [-2]), (*a.shape[:-1], b.shape[-1]))


def conv_as_reduction(x: Node, w: Node, conv: ops.Conv) -> Node:
    """Builds a convolution as a sum over windows, for convolutions that cannot use tensor cores."""
    result = conv.infer(x.type, w.type).shape
    taps, space = w.shape[2:], result[2:]
    filters, channels = w.shape[0] // conv.groups, w.shape[1]
    patches = windows(x, taps, conv.strides, conv.dilations, conv.before, conv.after, 0)
    patches = reshape(patches, (x.shape[0], conv.groups, 1, channels, *space, *taps))
    weights = reshape(w, (1, conv.groups, filters, channels, *(1,) * len(space), *taps))
    if isinstance(conv, ops.SparseConv) and x.dtype.is_float:
        patches = where(apply(Fn.EQ, weights, 0), 0, patches)
    return reshape(reduce(ReduceOp.SUM, mul(patches, weights), [3, *range(-len(taps), 0)]), result)
