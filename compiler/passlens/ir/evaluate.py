"""Evaluates the IR with NumPy, for constant folding and for checking kernels. Compiled models never use it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from passlens.ir import codes, ops, views
from passlens.ir.caches import Append
from passlens.ir.fast_quantise import ConvertFloat8, LowByte
from passlens.ir.graph import Graph, GraphBuilder, Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn
from passlens.ir.ordering import Scatter, Sort
from passlens.ir.quantisation import Unpack
from passlens.ir.recurrence import Keeps, Recurrence, states_and_sequences
from passlens.ir.relative_dot import RelativeDot
from passlens.ir.split_sum import ScatterSum
from passlens.ir.types import Array, DType, TensorType, compact


def evaluate_graph(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the graph's outputs for these inputs, by name."""
    values: dict[Node, Any] = {node: inputs[name] for name, node in graph.inputs.items()}
    for node in graph.nodes:
        operands = [values[operand] for operand in node.inputs]
        if isinstance(node.op, ops.Fused):
            arguments = dict(zip(node.op.body.inputs, operands, strict=True))
            values[node] = list(evaluate_graph(node.op.body, arguments).values())
        elif isinstance(node.op, ops.Get):
            values[node] = operands[0][node.op.index].astype(node.dtype.numpy)
        elif node not in values:
            values[node] = evaluate(node, operands)
    return {name: values[node] for name, node in graph.outputs.items()}


def evaluate(node: Node, operands: Sequence[Array]) -> Array:
    """Returns one node's result. Views stay views, and a pointwise op does not expand a broadcast operand."""
    with np.errstate(all="ignore"):
        if isinstance(node.op, ops.Composite):
            return _evaluate_expansion(node.op, operands)
        if isinstance(node.op, LowByte):
            return operands[0].view(np.int32).astype(node.dtype.numpy)
        if isinstance(node.op, ConvertFloat8) and node.dtype.is_storage_only:
            return np.clip(operands[0], -codes.largest(node.dtype), codes.largest(node.dtype)).astype(node.dtype.numpy)
        if isinstance(node.op, ops.Elementwise):
            widened = [_widen(compact(operand)) for operand in operands]
            result = _FUNCTIONS[node.op.fn](*widened) if isinstance(node.op, ops.Pointwise) else widened[0]
            return np.broadcast_to(np.asarray(result).astype(node.dtype.numpy, copy=False), node.shape)
        return np.asarray(_evaluate(node, *operands)).astype(node.dtype.numpy, copy=False)


def _evaluate_expansion(op: ops.Composite, operands: Sequence[Array]) -> Array:
    result = op.expand(*(Node(ops.Constant(operand)) for operand in operands))
    return evaluate_graph(GraphBuilder().finish({}, {"result": result}), {})["result"]


def _widen(array: Array) -> Array:
    return array.astype(DType.of(array.dtype).compute.numpy, copy=False)


def _as_matmul_operand(array: Array) -> Array:
    """Converts a matmul operand. int8 becomes float64, which is exact here and much faster in NumPy than integers."""
    return array.astype(np.float64) if array.dtype == np.int8 else _widen(array)


def _evaluate(node: Node, *operands: Array) -> Any:
    if isinstance(node.op, ops.Constant):
        return node.op.value
    x = operands[0]
    match node.op:
        case views.Reshape(shape):
            return np.broadcast_to(compact(x).reshape(()), shape) if compact(x).size == 1 else x.reshape(shape)
        case views.Transpose(axes):
            return x.transpose(axes)
        case views.Broadcast(shape):
            return np.broadcast_to(x, shape)
        case views.Roll(axis, start):
            return np.roll(x, -start, axis)
        case views.Slice(axis, start, step, count):
            return x[(slice(None),) * axis + (slice(start, None, step),)][(slice(None),) * axis + (slice(count),)]
        case views.Window() as window:
            return _windows(x, window)
        case views.Diagonals():
            return np.lib.stride_tricks.sliding_window_view(x, node.shape[1])[::-1]
        case views.Piece(number, count, run):
            return x.reshape(len(x), -1, count, run)[:, :, number].reshape(node.shape)
        case views.Pad(before, after, fill):
            padded = np.full(node.shape, fill, x.dtype)
            padded[tuple(slice(low, low + size) for low, size in zip(before, x.shape, strict=True))] = x
            return padded
        case views.Concat(axis):
            return np.concatenate(operands, axis)
        case views.Take(axis):
            size = x.shape[axis]
            return np.take_along_axis(x, np.clip(operands[1] + (operands[1] < 0) * size, 0, size - 1), axis)
        case Bounded(axis, stride, extent, slot, fill):
            within = np.arange(x.shape[axis]) // stride % extent < operands[1][slot]
            within = within.reshape(-1, *[1] * (x.ndim - axis - 1))
            return x if fill is None else np.where(within, x, np.array(fill).astype(x.dtype))
        case Unpack(to):
            fields = x[..., None] >> np.arange(0, 8, to.bits, dtype=np.uint8) & (2**to.bits - 1)
            return fields.reshape(node.shape).view(to.numpy)
        case ops.Reduce(reduce_op, axes):
            # NumPy sums naively along any axis but the last, and float32 would lose accuracy over a million terms.
            x = _widen(x)
            working = np.float64 if node.dtype.is_float else x.dtype
            return reduce_op.ufunc.reduce(x, axes, working, keepdims=True, initial=reduce_op.identity(node.dtype))
        case Sort():
            return node.op.evaluate(x)
        case Recurrence():
            return _scan(node.op, *states_and_sequences(operands))
        case Scatter() | ScatterSum() | Append():
            return node.op.evaluate(*operands)
        case ops.Softmax(axes):
            x, (sinks, counts) = _widen(x), [_widen(each) for each in operands[1:]] or (-np.inf, 0)
            top = np.maximum(x.max(axes, keepdims=True, initial=-np.inf), sinks)
            weights = np.exp(x - top)
            return weights / (weights.sum(axes, keepdims=True) + counts * np.exp(sinks - top))
        case ops.Dot():
            return _as_matmul_operand(x) @ _as_matmul_operand(operands[1])
        case RelativeDot():
            return node.op.evaluate(*map(_widen, operands))
        case ops.Conv(_, strides, dilations, before, after, groups):
            w = _as_matmul_operand(operands[1])
            padded = np.pad(_as_matmul_operand(x), [(0, 0), (0, 0), *zip(before, after, strict=True)])
            patches = _windows(padded, views.Window(w.shape[2:], strides, dilations))
            pairs = zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
            summed = ([1, *range(x.ndim, patches.ndim)], list(range(1, w.ndim)))
            return np.moveaxis(np.concatenate([np.tensordot(part, by, summed) for part, by in pairs], -1), -1, 1)
    raise TypeError(f"{node.op.name} cannot be evaluated alone")


def _scan(op: Recurrence, states: Sequence[Array], sequences: Sequence[Array]) -> Array:
    types = (TensorType(DType.of(each.dtype), states[0].shape) for each in (*states, *sequences))
    inputs = {str(number): Node(ops.Input(str(number), each)) for number, each in enumerate(types)}
    arguments = list(inputs.values())
    following = op.next_states(arguments[: len(states)], arguments[len(states) :])
    step, kept = GraphBuilder().finish(inputs, dict(zip(inputs, following, strict=False))), []
    for given in zip(*sequences, strict=True):
        states = list(evaluate_graph(step, dict(zip(inputs, map(np.asarray, (*states, *given)), strict=True))).values())
        state = states[0]
        if op.keeps is not Keeps.LAST:
            kept.append((_widen(state) * _widen(given[-1])).sum(-1) if op.keeps is Keeps.SUMS else state)
    return np.stack(kept) if kept else states[0]


def _windows(x: Array, window: views.Window) -> Array:
    spans = [(tap - 1) * dilation + 1 for tap, dilation in zip(window.taps, window.dilations, strict=True)]
    view: Any = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(-len(spans), 0)))
    return np.asarray(view[(..., *(slice(None, None, step) for step in (*window.strides, *window.dilations)))])


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_FUNCTIONS: dict[Fn, Callable[..., Any]] = {
    Fn.COPY: np.asarray,
    Fn.NEG: np.negative,
    Fn.ABS: np.abs,
    Fn.RELU: functools.partial(np.maximum, 0),
    Fn.EXP: np.exp,
    Fn.LOG: np.log,
    Fn.SQRT: np.sqrt,
    Fn.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    Fn.TANH: np.tanh,
    Fn.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    Fn.SIN: np.sin,
    Fn.COS: np.cos,
    Fn.FLOOR: np.floor,
    Fn.CEIL: np.ceil,
    Fn.ROUND: np.rint,
    Fn.NOT: np.invert,
    Fn.ISNAN: np.isnan,
    Fn.ADD: np.add,
    Fn.SUB: np.subtract,
    Fn.MUL: np.multiply,
    Fn.DIV: _divide,
    Fn.QUOTIENT: np.divide,
    Fn.REM: np.fmod,
    Fn.POW: np.power,
    Fn.MAX: np.maximum,
    Fn.MIN: np.minimum,
    Fn.EQ: np.equal,
    Fn.LT: np.less,
    Fn.LE: np.less_equal,
    Fn.AND: np.bitwise_and,
    Fn.OR: np.bitwise_or,
    Fn.XOR: np.bitwise_xor,
    Fn.SHL: np.left_shift,
    Fn.SHR: np.right_shift,
    Fn.WHERE: np.where,
    Fn.FMA: lambda a, b, c: a.astype(np.float64) * b + c,
    Fn.SATURATE: lambda x: np.fmin(np.fmax(x, 0), 1),
    Fn.AT_LEAST: np.fmax,
}
