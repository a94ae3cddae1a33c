"""Makes one kernel of those that differ only in where their slices start, as the steps of an unrolled loop do.

    slice(x, start=0), slice(x, start=64), ...  ->  take(windows(x), starts)

Each launch gets its own small constant with the starts, so the number of kernels to build does not grow with the steps.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.passes.analysis.fused_ops import fused_nodes
from passlens.passes.base import Context
from passlens.passes.fusion.editing import EditedKernel
from passlens.passes.rebuild import Rebuilder

_LEAST_KERNELS = 8  # fewer are quick to build, and each keeps the load of its starts out of its code

_Slices = Sequence[tuple[Node, views.Slice]]


def share_kernels(graph: Graph, context: Context) -> Graph:
    alike: dict[Hashable, dict[Node, _Slices]] = collections.defaultdict(dict)
    for kernel, fused in fused_nodes(graph):
        if slices := [(node, node.op) for node in fused.body.nodes if isinstance(node.op, views.Slice)]:
            alike[_form(kernel, fused)][kernel] = slices
    edits: dict[Node, tuple[_Slices, list[range]]] = {}
    for kernels in alike.values():
        if len({tuple(op for _, op in slices) for slices in kernels.values()}) < _LEAST_KERNELS:
            continue
        starts = [_starts(column) for column in zip(*kernels.values(), strict=True)]
        edits |= {kernel: (slices, starts) for kernel, slices in kernels.items()}
    if not edits:
        return graph
    context.rewrites["starts_as_operand"] = len(edits)
    new = Rebuilder(graph)
    for kernel in new.walk(edits):
        edited = EditedKernel(kernel, new.operands(kernel))
        _gather_slices(edited, *edits[kernel])
        new.replace(kernel, edited.node(), kernel.origin or ())
    return new.graph()


def _form(kernel: Node, fused: ops.Fused) -> Hashable:
    """Returns a key that is equal for kernels which differ only in the starts of their slices."""

    def described(node: Node) -> Hashable:
        op = replace(node.op, start=0) if isinstance(node.op, views.Slice) else node.op
        literal = repr(build.uniform_value(node)) if isinstance(op, ops.Constant) else op
        return literal, node.type, *map(fused.body.positions.get, node.inputs)

    operands = ((x.type, isinstance(x.op, ops.Constant)) for x in kernel.inputs)
    return fused.results, tuple(operands), tuple(map(described, fused.body.nodes))


def _starts(slices: _Slices) -> range:
    """Returns evenly spaced positions that include the start of each of these slices."""
    starts = [op.start for _, op in slices]
    return range(min(starts), max(starts) + 1, math.gcd(*(start - starts[0] for start in starts)) or 1)


def _gather_slices(edited: EditedKernel, slices: _Slices, starts: Sequence[range]) -> None:
    """Replaces each slice whose start varies by a gather from the windows at all its starts."""
    moving = [(node, op, each) for (node, op), each in zip(slices, starts, strict=True) if len(each) > 1]
    chosen = edited.parameter(build.constant(np.array([each.index(op.start) for _, op, each in moving], np.int32)))
    for number, (node, op, each) in enumerate(moving):
        x, reach = build.move_axis(node.inputs[0], op.axis, -1), (op.count - 1) * op.step
        last = x.rank - 1
        covered = build.slice_axis(x, last, each[0] + min(reach, 0), each[-1] - each[0] + abs(reach) + 1)
        windows = Node(views.Window((op.count,), (each.step,), (abs(op.step),)), [covered])
        window = build.take(windows, build.reshape(build.slice_axis(chosen, 0, number, 1), ()), last)
        edited.replace(node, build.move_axis(build.flip(window, last) if reach < 0 else window, -1, op.axis))
