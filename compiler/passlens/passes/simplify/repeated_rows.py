"""A rule that multiplies only once the rows that every sample repeats, such as position embeddings.

    broadcast(x) @ W  ->  broadcast(x @ W)

Rows that come from constants alone are multiplied when compiling, although `fold_constants` found them too large.
"""

from __future__ import annotations

import functools
import math

from passlens.ir import build, ops, views
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.graph import GraphBuilder, Node
from passlens.ir.types import compact
from passlens.passes.rewrite import Rewriter, rule

_SEARCHED_NODES = 24


@rule(ops.Dot, "matmul_before_broadcast")
def matmul_before_broadcast(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    x, weights = node.inputs
    if node.rank != 2:
        return None
    rows = _before_repeating(x) or x
    once = node.with_inputs([rows, weights])
    if ops.value_of(weights) is not None and _is_small_constant(once, weights.type.size):
        once = build.constant(evaluate_graph(GraphBuilder().finish({}, {"rows": once}), {})["rows"])
    elif (x.type.size - rows.type.size) * node.shape[1] < rewriter.context.traits.work_worth_a_kernel:
        return None  # its epilogue may need a kernel of its own
    return build.reshape(build.broadcast(once, (x.shape[0] // rows.shape[0], *once.shape)), node.shape)


def _is_small_constant(node: Node, weights: int) -> bool:
    """Returns whether a few ops compute the node from constants, with no tensor over twice the size of the weights."""
    found = [node]
    for each in found:
        is_known = each.inputs or ops.value_of(each) is not None
        if not is_known or each.type.size > 2 * weights or len(found) > _SEARCHED_NODES:
            return False
        found += [operand for operand in dict.fromkeys(each.inputs) if operand not in found]
    return True


def _before_repeating(tensor: Node) -> Node | None:
    """Builds the part of a tensor that it repeats along its first axis, or returns None if it repeats none."""

    @functools.cache
    def part_of(node: Node, depth: int) -> Node | None:
        if node.rank == 0 or node.shape[0] < 2 or depth > _SEARCHED_NODES:
            return None
        if (value := ops.value_of(node)) is not None:
            return build.constant(value[:1]) if len(compact(value)) == 1 else None
        if isinstance(node.op, views.Broadcast) and node.inputs[0].shape[0] == 1:
            return build.broadcast(node.inputs[0], (1, *node.shape[1:]))
        if not isinstance(node.op, views.Reshape) and not _keeps_first_axis(node):
            return None
        parts: list[Node] = []
        for operand in node.inputs:
            part = part_of(operand, depth + 1)
            if part is None or (parts and part.shape[0] != parts[0].shape[0]):
                return None
            parts.append(part)
        if not isinstance(node.op, views.Reshape):
            return node.with_inputs(parts)
        rows, rest = divmod(parts[0].type.size, math.prod(node.shape[1:]))
        return None if rest else build.reshape(parts[0], (rows, *node.shape[1:]))

    return part_of(tensor, 0)


def _keeps_first_axis(node: Node) -> bool:
    """Returns whether the node computes each index of its first axis from the same index of its operands."""
    match node.op:
        case views.Concat(axis) | views.Slice(axis):
            return axis > 0
        case views.Transpose(axes):
            return axes[0] == 0
        case ops.Dot():
            return node.rank > 2
    return isinstance(node.op, ops.Pointwise | ops.Cast)
