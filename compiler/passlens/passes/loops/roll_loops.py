"""Turns the unrolled steps of a loop back into a few ops, whether the exporter or the importer unrolled it.

    s = a[0] * s + b[0];  s = a[1] * s + b[1];  ...  ->  scan(s, a, b)
    concat(f(x[0]), f(x[1]), ...)  ->  f(x)
    y[0] = a;  y[1] = b;  ...  ->  concat(a, b, ...)

The first form is a pointwise recurrence, such as Mamba's. The second collects the results of its steps, or the rows
that a recommender gathers from many tables. The third is another way to collect them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable

from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.recurrence import Keeps, Recurrence
from passlens.passes.base import Context
from passlens.passes.loops.appended_rows import with_direct_reads
from passlens.passes.loops.assignments import join_assignments
from passlens.passes.loops.recurrences import LEAST_STEPS, roll_recurrences
from passlens.passes.loops.stacking import Stacker, regular_runs
from passlens.passes.rebuild import with_replacements
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant
from passlens.passes.simplify.simplify_reshapes import merge_views, transpose_to_reshape

_COMPARED_DEPTH = 3  # parts that look alike to this depth are tried together
_REPEATED_DEPTH = 8
_WIDEST_SUM = 256  # a block holds whole rows of the state that it sums
_MOST_STATE_BYTES = 1 << 30  # unrolled steps hold one state at a time
_TIDYING = merge_views, transpose_to_reshape, evaluate_constant


def roll_loops(graph: Graph, context: Context) -> Graph:
    while (further := join_assignments(graph, context)) is not graph:  # an assignment to a box is nested ones
        graph = rewrite(further, context, *_TIDYING)
    rolled = graph = with_direct_reads(graph, context)
    while (further := roll_recurrences(rolled, context)) is not rolled:
        rolled = further
    rolled = _roll_parts(rolled, context)
    if Recurrence in rolled.kinds:
        rolled = rewrite(rolled, context, sum_in_recurrence, multiply_in_recurrence)
        rolled = rewrite(rolled, context, keep_last_state, *_TIDYING)
    if any(_is_every_state(node) and node.type.bytes > _MOST_STATE_BYTES for node in rolled.nodes):
        context.rewrites.clear()
        return _roll_parts(graph, context)
    return rolled


def _roll_parts(graph: Graph, context: Context) -> Graph:
    """Computes each long run of like parts of a concatenation as one tensor, and joins the rest in few rounds."""
    rolled: dict[Node, Node] = {}
    for node in graph.nodes if views.Concat in graph.kinds else ():
        if isinstance(op := node.op, views.Concat) and not _is_inner(graph, node):
            parts, rounds = _parts(graph, node)
            runs = (list(run) for _, run in itertools.groupby(parts, _form)) if len(parts) >= LEAST_STEPS else [parts]
            fewer = [part for run in runs for part in _joined(run, op.axis)]
            is_grown_in_steps = rounds >= max(LEAST_STEPS, len(parts) // 2)  # each round copies all earlier parts
            if len(fewer) < len(parts) or is_grown_in_steps:
                rolled[node] = build.concat(fewer, op.axis)
    if not rolled:
        return graph
    context.rewrites["like_parts"] += len(rolled)
    return rewrite(with_replacements(graph, rolled), context, *_TIDYING)


def _is_inner(graph: Graph, node: Node) -> bool:
    """Returns whether the node is one round of a longer concatenation."""
    user = graph.sole_user(node)
    return isinstance(node.op, views.Concat) and user is not None and user.op == node.op


def _parts(graph: Graph, concat: Node) -> tuple[list[Node], int]:
    """Returns the parts of a concatenation and of its inner ones, and the number of the inner ones."""
    parts, rounds, pending = [], 0, list(reversed(concat.inputs))
    while pending:
        if _is_inner(graph, part := pending.pop()):
            pending += reversed(part.inputs)
            rounds += 1
        else:
            parts.append(part)
    return parts, rounds


def _form(node: Node, depth: int = _COMPARED_DEPTH) -> Hashable:
    operands = node.inputs[1:] if isinstance(node.op, views.Take) else node.inputs  # tables may differ in length
    return type(node.op), node.type, *(_form(x, depth - 1) for x in operands if depth > 1)


def _joined(run: list[Node], axis: int) -> list[Node]:
    """Returns the parts as one, apart from any odd ones at the ends, or else as they are."""
    middle, shape = len(run) // 2, run[0].shape
    if len(set(run)) < LEAST_STEPS or not Stacker().stacked(tuple(run[middle - 1 : middle + 2])):
        return run
    for start, end in regular_runs(len(run)):
        if end - start >= LEAST_STEPS and (stack := Stacker().stacked(tuple(run[start:end]))):
            joined = (*shape[:axis], (end - start) * shape[axis], *shape[axis + 1 :])
            return [*run[:start], build.reshape(build.move_axis(stack, 0, axis), joined), *run[end:]]
    return run


def _is_every_state(node: Node) -> bool:
    return isinstance(node.op, Recurrence) and node.op.keeps is Keeps.STATES


def _summed(states: Node, weights: Node, result: Node) -> Node | None:
    """Builds the sums of a recurrence's states times weights along their last axis, without storing the states."""
    scan, width = states, states.shape[-1]
    while isinstance(scan.op, views.Reshape | ops.Cast) and scan.dtype.is_float:
        (scan,) = scan.inputs
    if not _is_every_state(scan) or scan.rank < 2 or scan.shape[-1] != width or width > _WIDEST_SUM:
        return None
    if scan.dtype is not states.dtype and scan.dtype.size <= states.dtype.size:
        return None
    assert isinstance(scan.op, Recurrence)
    weights = build.reshape(build.cast(build.broadcast(weights, states.shape), scan.dtype), scan.shape)
    origin = tuple(dict.fromkeys([*(scan.origin or ()), *(result.inputs[0].origin or ()), *(result.origin or ())]))
    sums = Node(replace(scan.op, keeps=Keeps.SUMS), [*scan.inputs, weights], origin)
    return build.reshape(build.cast(sums, result.dtype), result.shape)


@rule(ops.Reduce, "sum_in_recurrence")
def sum_in_recurrence(node: Node, op: ops.Reduce, rewriter: Rewriter) -> Node | None:
    (terms,) = node.inputs
    if op != ops.Reduce(ReduceOp.SUM, (node.rank - 1,)) or not ops.is_fn(terms, Fn.MUL):
        return None
    return next(filter(None, (_summed(states, weights, node) for states, weights in either_order(terms))), None)


@rule(ops.Dot, "sum_in_recurrence")
def multiply_in_recurrence(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    states, column = node.inputs
    return (
        _summed(states, build.swap_last(column), node) if node.shape[-1] == 1 and node.dtype is states.dtype else None
    )


@rule(views.Slice, "last_state")
def keep_last_state(node: Node, op: views.Slice, rewriter: Rewriter) -> Node | None:
    (scan,) = node.inputs
    if not _is_every_state(scan) or op != views.Slice(0, scan.shape[0] - 1, 1, 1) or not rewriter.used_once(scan):
        return None
    assert isinstance(scan.op, Recurrence)
    first, *sequences = scan.inputs

    @functools.cache
    def own(x: Node, depth: int = 0) -> Node:
        """Repeats the pointwise work on a sequence, which would be stored if the scan of the sums shared it."""
        is_cheap = isinstance(x.op, ops.Pointwise | ops.Cast | views.View) and x.type.size == scan.type.size
        if not is_cheap or depth > _REPEATED_DEPTH:
            return x
        return Node(x.op, [own(operand, depth + 1) for operand in x.inputs], x.origin)

    return build.reshape(
        Node(replace(scan.op, keeps=Keeps.LAST), [first, *map(own, sequences)], scan.origin), node.shape
    )
