"""Rewrites other spellings of attention as `softmax(scores) @ V`, which `fuse_attention` looks for.

    softmax(x - max(x))                      ->  softmax(x)
    exp(x - max(x)) / sum(exp(x - max(x)))   ->  softmax(x)
    softmax(concat(x, sink))[..., :-1]       ->  softmax_with_sink(x, sink)
    V @ transpose(softmax(x))                ->  transpose(softmax(x) @ transpose(V))
    w = softmax(x);  w @ A;  w @ B           ->  softmax(x) @ A;  softmax(x) @ B

The fourth is how models of channels-first images write it. Some of them take the softmax down the columns.
"""

from __future__ import annotations

import functools

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.quantisation import is_quantised_weight
from passlens.passes.attention.fuse_attention import MAX_HEAD_SIZE
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant
from passlens.passes.simplify.simplify_reshapes import merge_views

_MOST_OPS = 12  # between an attention's two matmuls


def canonicalise_attention(graph: Graph, context: Context) -> Graph:
    graph = rewrite(graph, context, drop_shift, find_softmax)
    graph = rewrite(graph, context, find_sink)
    turned = rewrite(graph, context, put_weights_first)
    graph = graph if turned is graph else rewrite(turned, context, merge_views, evaluate_constant)
    return _with_own_weights(graph, context)


@rule(ops.Softmax, "shifted_softmax")
def drop_shift(node: Node, op: ops.Softmax, rewriter: Rewriter) -> Node | None:
    x = _before_shift(node.inputs[0], op.axes) if len(node.inputs) == 1 else None
    return x and Node(op, [x])


@rule(ops.Pointwise, "spelt_out_softmax")
def find_softmax(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    if op.fn is not Fn.DIV or not ops.is_fn(powers := node.inputs[0], Fn.EXP):
        return None
    axes = _reduced_axes(node.inputs[1], ReduceOp.SUM, powers)
    x = _before_shift(powers.inputs[0], axes) if axes else None
    return x and Node(ops.Softmax(axes), [x])


def _before_shift(node: Node, axes: tuple[int, ...]) -> Node | None:
    """Returns x, if the node is x less its maximum over these axes."""
    is_shifted = ops.is_fn(node, Fn.SUB) and _reduced_axes(node.inputs[1], ReduceOp.MAX, node.inputs[0]) == axes
    return node.inputs[0] if is_shifted else None


def _reduced_axes(node: Node, reduce_op: ReduceOp, x: Node) -> tuple[int, ...]:
    """Returns the axes, if the node is this reduction of x, broadcast to the shape of x. Otherwise it returns none."""
    reduced = node.inputs[0] if isinstance(node.op, views.Broadcast) else node
    if isinstance(reduced.op, ops.Reduce) and reduced.op.reduce_op is reduce_op and reduced.inputs == (x,):
        return reduced.op.axes
    return ()


@rule(views.Slice, "attention_sink")
def find_sink(node: Node, op: views.Slice, rewriter: Rewriter) -> Node | None:
    (weights,), last = node.inputs, node.rank - 1
    if weights.op != ops.Softmax((last,)) or not rewriter.used_once(weights):
        return None
    (joined,), keys = weights.inputs, weights.shape[-1] - 1
    if joined.op != views.Concat(last) or len(joined.inputs) != 2 or (op.axis, op.step, op.count) != (last, 1, keys):
        return None
    scores, sink = joined.inputs[::-1] if op.start else joined.inputs
    return Node(ops.SinkSoftmax((last,)), [scores, sink], weights.origin) if sink.shape[-1] == 1 else None


@rule(ops.Dot, "transposed_attention")
def put_weights_first(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    first, second = node.inputs
    if op.operands.are_8_bit:
        return None
    if first.shape[-2] <= MAX_HEAD_SIZE and (weights := _transposed(second)) and _are_weights(weights):
        return build.swap_last(Node(op, [weights, build.swap_last(first)]))
    if _swaps_last(first) and (weights := _transposed(first.inputs[0])) and _are_weights(weights):
        return Node(op, [weights, second])
    return None


def _swaps_last(node: Node) -> bool:
    return isinstance(node.op, views.Transpose) and node.op.axes == (
        *range(node.rank - 2),
        node.rank - 1,
        node.rank - 2,
    )


def _transposed(weights: Node) -> Node | None:
    """Builds the transpose of what may be a softmax's weights, with no transpose left after the scores' matmul."""
    if _swaps_last(weights):
        return weights.inputs[0]
    since_logits = _since_logits(weights)
    if not any(x.op == ops.Softmax((x.rank - 2,)) for x in since_logits):
        return None

    @functools.cache
    def turned(node: Node) -> Node:
        if node not in since_logits:
            return build.swap_last(node)
        operands = list(map(turned, node.inputs))
        if isinstance(node.op, ops.Softmax):
            return Node(ops.Softmax((node.rank - 1,)), operands, node.origin)
        return Node(node.op, operands[::-1] if isinstance(node.op, ops.Dot) else operands, node.origin)

    return turned(weights)


def _since_logits(weights: Node) -> list[Node]:
    """Returns the nodes from the matmul of some logits up to these weights, or none if there is no such matmul.

    They are elementwise ops and one softmax.
    """

    @functools.cache
    def path_to(node: Node, depth: int) -> tuple[Node, ...]:
        if isinstance(node.op, ops.Dot):
            is_quantised = node.op.operands.are_8_bit or is_quantised_weight(node.inputs[1])
            return () if is_quantised or node.inputs[0].shape[-1] > MAX_HEAD_SIZE else (node,)
        if depth == _MOST_OPS or not isinstance(node.op, ops.Elementwise | ops.Softmax):
            return ()
        earlier = [x for operand in node.inputs for x in path_to(operand, depth + 1)]
        return (*dict.fromkeys(earlier), node) if earlier else ()

    nodes = list(path_to(weights, 0))
    counts = [sum(isinstance(node.op, kind) for node in nodes) for kind in (ops.Dot, ops.Softmax)]
    return nodes if counts == [1, 1] else []


def _are_weights(node: Node) -> bool:
    """Returns whether the node is the softmax of a matmul's rows, with at most a cast or a NaN guard after it."""
    while isinstance(node.op, ops.Cast) or (ops.is_fn(node, Fn.WHERE) and ops.is_fn(node.inputs[0], Fn.ISNAN)):
        node = node.inputs[-1]
    return isinstance(node.op, ops.Softmax) and node.op.axes == (node.rank - 1,) and bool(_since_logits(node))


def _with_own_weights(graph: Graph, context: Context) -> Graph:
    """Computes the weights again for a second matrix of values, which costs less than storing them."""
    seconds = set()
    for weights in graph.nodes if ops.Softmax in graph.kinds else ():
        users = graph.users[weights]
        multiplies = all(
            isinstance(x.op, ops.Dot) and x.inputs[0] is weights and x.shape[-1] <= MAX_HEAD_SIZE for x in users
        )
        if len(users) == 2 and multiplies and weights not in graph.results and _are_weights(weights):
            seconds.add(users[1])
    if not seconds:
        return graph
    context.rewrites["shared_weights"] += len(seconds)
    new = Rebuilder(graph)
    for matmul in new.walk(seconds):
        copies: dict[Node, Node] = {}
        for node in _since_logits(matmul.inputs[0]):
            copies[node] = Node(node.op, [copies.get(x) or new.replaced[x] for x in node.inputs], node.origin)
        new.replace(matmul, matmul.with_inputs([copies[matmul.inputs[0]], new.replaced[matmul.inputs[1]]]))
    return new.graph()
