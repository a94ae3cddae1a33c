"""Keeps an attention's scores as matrices of queries by keys, from its first matmul to its second.

    V @ transpose(softmax(x))             ->  transpose(softmax(x) @ transpose(V))
    reshape(softmax(reshape(x) + bias))   ->  softmax(x + reshape(bias))
    w = softmax(x);  w @ A;  w @ B        ->  softmax(x) @ A;  softmax(x) @ B

Einsums and models of channels-first images put views between the two matmuls, and SAM splits its keys into a grid to
add their biases. Those views move onto the biases and the operands. Two attentions that share their logits each get
their own, which costs less than storing them.
"""

from __future__ import annotations

import functools
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.index import Position, axis_variables, flatten
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn
from passlens.ir.quantisation import is_quantised_weight
from passlens.passes.attention.fuse_attention import MAX_HEAD_SIZE
from passlens.passes.base import Context
from passlens.passes.rebuild import with_replacements
from passlens.passes.rewrite import rewrite
from passlens.passes.simplify.fold_constants import evaluate_constant
from passlens.passes.simplify.simplify_reshapes import merge_views

_MOST_OPS = 16  # in a row between the two matmuls
_MOST_SHARING = 2
_View = views.Reshape | views.Transpose


class _Attention(Struct, frozen=True):
    """A matmul whose operand `side` is a softmax's weights, with the nodes from the logits up to that operand."""

    matmul: Node
    side: int
    scores: tuple[Node, ...]

    @property
    def is_canonical(self) -> bool:
        moved = (x for x in self.scores if isinstance(x.op, _View))
        regroups_heads = (isinstance(x.op, views.Reshape) and x.shape[-2:] == x.inputs[0].shape[-2:] for x in moved)
        return self.side == 0 and all(regroups_heads)


def with_scores_as_matrices(graph: Graph, context: Context) -> Graph:
    by_logits: defaultdict[Node, list[_Attention]] = defaultdict(list)
    for node in graph.nodes if graph.kinds & {ops.Softmax, ops.SinkSoftmax} else ():
        if isinstance(node.op, ops.Dot) and not node.op.operands.are_8_bit and (found := _attention(node)):
            by_logits[found.scores[0]].append(found)
    better: dict[Node, Node] = {}
    for sharing in by_logits.values():
        if _needs_rewriting(graph, sharing):
            matmuls = {each.matmul: matmul for each in sharing if (matmul := _canonical(each))}
            better |= matmuls if len(matmuls) == len(sharing) else {}
    if not better:
        return graph
    context.rewrites["scores_as_matrices"] += len(better)
    return rewrite(with_replacements(graph, better), context, merge_views, evaluate_constant)


def _attention(matmul: Node) -> _Attention | None:
    for side, width in enumerate((matmul.shape[-1], matmul.shape[-2])):
        if width <= MAX_HEAD_SIZE and _are_weights(matmul.inputs[side]) and (scores := _scores(matmul.inputs[side])):
            return _Attention(matmul, side, scores)
    return None


def _are_weights(node: Node) -> bool:
    """Returns whether only views, casts, bounds and a NaN guard lie between a softmax and the node."""
    while not isinstance(node.op, ops.Softmax):
        is_guard = ops.is_fn(node, Fn.WHERE) and ops.is_fn(node.inputs[0], Fn.ISNAN)
        if not (is_guard or isinstance(node.op, ops.Cast | Bounded | _View)):
            return False
        node = node.inputs[-1 if is_guard else 0]
    return True


def _scores(weights: Node) -> tuple[Node, ...]:
    """Returns the nodes from the logits' matmul up to the weights, or none unless there is just one such matmul."""

    @functools.cache
    def path_to(node: Node, depth: int) -> tuple[Node, ...]:
        if isinstance(node.op, ops.Dot):
            return (node,)
        if depth == _MOST_OPS or not isinstance(node.op, ops.Elementwise | ops.Softmax | Bounded | _View):
            return ()
        earlier = [x for operand in node.inputs for x in path_to(operand, depth + 1)]
        return (*dict.fromkeys(earlier), node) if earlier else ()

    nodes = path_to(weights, 0)
    if [sum(isinstance(node.op, kind) for node in nodes) for kind in (ops.Dot, ops.Softmax)] != [1, 1]:
        return ()
    queries, keys = nodes[0].inputs
    is_quantised = queries.dtype.size == 1 or is_quantised_weight(keys)
    return () if is_quantised or queries.shape[-1] > MAX_HEAD_SIZE else nodes


def _needs_rewriting(graph: Graph, sharing: list[_Attention]) -> bool:
    """Returns whether these attentions of the same logits would not fuse as they are, and alone read their scores."""
    if len(sharing) > _MOST_SHARING or (len(sharing) == 1 and sharing[0].is_canonical):
        return False
    scores = {node for each in sharing for node in each.scores}
    readers = scores | {each.matmul for each in sharing}
    return scores.isdisjoint(graph.results) and all(readers.issuperset(graph.users[node]) for node in scores)


def _canonical(attention: _Attention) -> Node | None:
    """Builds the attention anew with its weights first, or returns None if its views mix the queries with the keys."""
    matmul, side = attention.matmul, attention.side
    weights, values = (build.swap_last(x) for x in matmul.inputs[::-1]) if side else matmul.inputs
    shape, target = weights.shape, axis_variables(weights.shape)

    @functools.cache
    def moved(node: Node, after: tuple[Op, ...], position: Position) -> Node | None:
        """Builds the node in the weights' layout. The views `after` lead there, and put `position` at `target`."""
        op = node.op
        if node is not weights and node not in attention.scores:
            return _viewed(node, after)
        if isinstance(op, _View):
            return moved(node.inputs[0], (op, *after), op.source(position, node.inputs[0].shape))
        if isinstance(op, ops.Dot):
            return _logits(node, position, target, shape)
        if isinstance(op, Bounded):
            x, along = moved(node.inputs[0], after, position), position[op.axis]
            if x is None or along not in target:
                return None
            return Node(replace(op, axis=target.index(along)), [x, node.inputs[1]], node.origin)
        if isinstance(op, ops.Softmax):
            x = moved(node.inputs[0], after, position)
            if x is None or [position[axis] for axis in op.axes] != [target[-1]] or shape[-1] == 1:
                return None
            sinks = (_viewed(build.broadcast(each, node.shape), after) for each in node.inputs[1:])
            by_row = (build.slice_axis(each, x.rank - 1, 0, 1) for each in sinks)
            return Node(replace(op, axes=(x.rank - 1,)), [x, *by_row], node.origin)
        operands = [x for operand in node.inputs if (x := moved(operand, after, position))]
        return Node(op, operands, node.origin) if len(operands) == len(node.inputs) else None

    if not (rows := moved(weights, (), target)):
        return None
    result = Node(matmul.op, [rows, values], matmul.origin)
    return build.swap_last(result) if side else result


def _viewed(x: Node, by: tuple[Op, ...]) -> Node:
    for view in by:
        x = Node(view, [x])
    return x


def _logits(matmul: Node, position: Position, target: Position, shape: tuple[int, ...]) -> Node | None:
    """Builds the matmul whose element at `target` is this one's at `position`, if transposing is all it takes."""
    *batch, row, column = position
    if flatten(batch, matmul.shape[:-2]) != flatten(target[:-2], shape[:-2]):
        return None
    if (row, column) == target[-2:]:
        return build.reshape(Node(matmul.op, matmul.inputs, matmul.origin), shape)
    if (column, row) == target[-2:]:
        return build.reshape(Node(matmul.op, [build.swap_last(x) for x in matmul.inputs[::-1]], matmul.origin), shape)
    return None
