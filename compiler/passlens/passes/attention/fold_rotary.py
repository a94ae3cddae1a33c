"""Lets the kernel of a per-head norm compute the rotary embedding (RoPE) after it.

    rotate_half(x * scale * w)  ->  swap(x) * scale * swap(w) * signs

The embedding pairs each element with another of the same head, which a kernel cannot take from its own results. So the
swap moves up to the norm's input, which the kernel can load twice. A row's statistics are the same on both sides of
it, and no result changes by a bit.

An embedding that pairs neighbours is rewritten like that with no norm too, since kernels load that swap as vectors.
That includes one written as a product of complex numbers with constants.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.types import Array, compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant

_MOST_OPS = 8  # between the embedding and the norm's statistics, and again between those and their sum


def fold_rotary(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores or not any(_rotated_norm(x) or _complex_product(x) for x in graph.nodes):
        return graph
    return rewrite(graph, context, swap_before_norm, swap_complex_parts, evaluate_constant)


@rule(ops.Pointwise, "swap_before_norm")
def swap_before_norm(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    if (found := _rotated_norm(node)) is None:
        return None
    normed, run, sines = found
    signs = np.resize(np.repeat([-1, 1], run), node.shape[-1]).astype(node.dtype.numpy)
    return build.mul(_swapped(normed, run), build.mul(sines, build.constant(np.broadcast_to(signs, node.shape))))


@rule(views.Concat, "swap_complex_parts")
def swap_complex_parts(node: Node, op: views.Concat, rewriter: Rewriter) -> Node | None:
    if (found := _complex_product(node)) is None:
        return None
    x, real, imaginary = found

    def interleaved(even: Array, odd: Array) -> Node:
        halves = [compact(factors.reshape(*x.shape[:-1], -1)) for factors in (even, odd)]
        pairs = np.stack(np.broadcast_arrays(*halves, np.empty(x.shape[-1] // 2))[:2], -1)
        return build.constant(np.broadcast_to(pairs.reshape(*pairs.shape[:-2], -1), x.shape))

    own, other = interleaved(real[0], imaginary[1]), interleaved(real[1], imaginary[0])
    return build.reshape(build.add(build.mul(x, own), build.mul(_swapped(x, 1), other)), node.shape)


def _swapped(normed: Node, run: int) -> Node:
    """Returns a tensor with each two neighbouring runs of a row swapped, before its norm if it has one."""

    @functools.cache
    def swapped(x: Node) -> Node:
        if _is_per_row(x):
            return x
        if isinstance(x.op, ops.Cast) or _is_normed(x):
            return x.with_inputs(map(swapped, x.inputs))
        pairs = build.reshape(x, (*x.shape[:-1], x.shape[-1] // (2 * run), 2, run))
        return build.reshape(build.flip(pairs, x.rank), x.shape)

    return swapped(normed)


def _rotated_norm(node: Node) -> tuple[Node, int, Node] | None:
    """Matches `rotate_half(norm) * sines`. Returns the norm, the length of the runs that swap places, and the sines."""
    for turned, sines in (node.inputs, node.inputs[::-1]) if ops.is_fn(node, Fn.MUL) else ():
        joined = _under_reshapes(turned)
        if not isinstance(joined.op, views.Concat) or len(joined.inputs) != 2:
            continue
        axis, (negated, first) = joined.op.axis, map(_under_reshapes, joined.inputs)
        if not ops.is_fn(negated, Fn.NEG):
            continue
        second, half = _under_reshapes(negated.inputs[0]), joined.inputs[0].shape[axis]
        run = half * math.prod(joined.shape[axis + 1 :])
        if run == 1:
            is_turned = (_parity(first), _parity(second)) == (0, 1)
        else:
            halves = views.Slice(axis, 0, 1, half), views.Slice(axis, half, 1, half)
            is_turned = (first.op, second.op) == halves and first.inputs[0].shape == joined.shape
        if not is_turned or (whole := first.inputs[0]) is not second.inputs[0]:
            continue
        normed = whole if whole.shape == node.shape else _under_reshapes(whole)
        if normed.shape == node.shape and node.shape[-1] % (2 * run) == 0 and (run == 1 or _is_normed(normed)):
            return normed, run, sines
    return None


def _complex_product(node: Node) -> tuple[Node, dict[int, Array], dict[int, Array]] | None:
    """Matches `stack([even * a - odd * b, odd * c + even * d])`, where the factors are constants.

    Returns the tensor of those even and odd elements, and for each of the two sums their factors by parity.
    """
    is_stack = isinstance(node.op, views.Concat) and node.op.axis == node.rank - 1 > 0 and node.shape[-1] == 2
    if not (is_stack and len(node.inputs) == 2 and node.dtype.is_float and node.type.size):
        return None
    wholes, sums = set(), []
    for total in map(_under_reshapes, node.inputs):
        if not (ops.is_fn(total, Fn.ADD) or ops.is_fn(total, Fn.SUB)):
            return None
        factors = {}
        for term, is_negated in zip(total.inputs, (False, ops.is_fn(total, Fn.SUB)), strict=True):
            for part, factor in (term.inputs, term.inputs[::-1]) if ops.is_fn(term, Fn.MUL) else ():
                part, value = _under_reshapes(part), ops.value_of(factor)
                if value is not None and (parity := _parity(part)) is not None:
                    wholes.add(part.inputs[0])
                    factors[parity] = np.broadcast_to(-compact(value), value.shape) if is_negated else value
        sums.append(factors)
    if len(wholes) != 1 or any(len(factors) != 2 for factors in sums):
        return None
    (whole,), shape = wholes, (*node.shape[:-2], 2 * node.shape[-2])
    x = _under_reshapes(whole)
    return x if x.shape == shape else build.reshape(whole, shape), sums[0], sums[1]


def _parity(node: Node) -> int | None:
    """Returns 0 for a slice of a tensor's even elements in row-major order, 1 for its odd ones, and otherwise None."""
    op = node.op
    if not isinstance(op, views.Slice) or math.prod(node.shape[op.axis + 1 :]) != 1:
        return None
    takes_half = 2 * op.count == node.inputs[0].shape[op.axis] and (op.step == 2 or op.count == 1)
    return op.start if takes_half else None


def _under_reshapes(node: Node) -> Node:
    while isinstance(node.op, views.Reshape):
        node = node.inputs[0]
    return node


def _is_per_row(node: Node) -> bool:
    return isinstance(node.op, views.Broadcast) and node.inputs[0].shape[-1] == 1


def _is_normed(node: Node, steps: int = _MOST_OPS) -> bool:
    """Returns whether the node follows from its row's statistics, by ops that leave each element in its column."""
    if _is_per_row(node):
        return _is_statistic(node.inputs[0], _MOST_OPS)
    keeps_columns = (
        isinstance(node.op, ops.Pointwise | ops.Cast)
        or (isinstance(node.op, views.Transpose) and node.op.axes[-1] == node.rank - 1)
        or (isinstance(node.op, views.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:])
    )
    return keeps_columns and steps > 0 and any(_is_normed(operand, steps - 1) for operand in node.inputs)


def _is_statistic(node: Node, steps: int) -> bool:
    if isinstance(node.op, ops.Reduce):
        return node.op.axes == (node.rank - 1,)
    return isinstance(node.op, ops.Elementwise) and steps > 0 and any(_is_statistic(x, steps - 1) for x in node.inputs)
