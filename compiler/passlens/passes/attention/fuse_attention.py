"""Fuses attention into one FlashAttention-style kernel, which never stores the scores.

    softmax(pointwise(Q @ K)) @ V  ->  fused.attention(Q, K, V, ...)

In a decode step, the kernel also appends the new keys and values to the KV cache that the model returns. For a
longer input it computes the queries' per-head norm, and its bias gets aligned rows.
"""

from __future__ import annotations

import math

from passlens.ir import build, instructions, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import axis_variables
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn
from passlens.ir.placement import Domain
from passlens.ir.quantisation import Quantise
from passlens.ir.types import compact
from passlens.passes.analysis.queries import FEW_QUERIES, computes_queries
from passlens.passes.attention.aligned_biases import with_aligned_biases
from passlens.passes.attention.query_norms import query_norm
from passlens.passes.base import Context
from passlens.passes.fusion.groups import MAX_GROUP_INSTRUCTIONS, MAX_GROUP_NODES, Group, grow, outline
from passlens.passes.rewrite import Rewriter, rewrite, rule

# A tile of queries must fit in registers with its whole head.
MAX_HEAD_SIZE = 256


def fuse_attention(graph: Graph, context: Context) -> Graph:
    graph = rewrite(graph, context, zero_masked_rows_after_matmul)
    groups: list[Group] = []
    taken: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Dot) and (chain := _match(graph, node)) and taken.isdisjoint(chain):
            result = chain[-1]
            domain = Domain(result.shape, axis_variables(result.shape))
            groups.append(grow(graph, ops.Anchor.ATTENTION, [result], domain.position, domain, taken))
            groups[-1].members.update(chain)
            if context.traits.has_tensor_cores and result.shape[-2] <= FEW_QUERIES:
                for operand in (node.inputs[1], result.inputs[1]):
                    if cache := _kv_cache_chain(graph, operand):
                        groups[-1].members.update(cache)
                        groups[-1].outputs.append(cache[-1])
                        context.rewrites["join_past_and_present"] += 1
            if computes_queries(node, context) and (norm := query_norm(graph, node.inputs[0])):
                groups[-1].members.update(norm)
                context.rewrites["query_norm"] += 1
            taken |= groups[-1].members
            context.rewrites["attention_kernel"] += 1
    graph = outline(graph, groups)
    return with_aligned_biases(graph, context) if context.traits.has_tensor_cores else graph


@rule(ops.Dot, "zero_rows_afterwards")
def zero_masked_rows_after_matmul(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Moves the zeroing of fully masked queries, which ONNX's Attention does, after the second matmul."""
    weights, values = node.inputs
    if not ops.is_fn(weights, Fn.WHERE) or not rewriter.used_once(weights):
        return None
    masked, zero, kept = weights.inputs
    softmax = kept.inputs[0] if isinstance(kept.op, ops.Cast) else kept
    if build.uniform_value(zero) != 0 or not isinstance(softmax.op, ops.Softmax):
        return None
    if (known := ops.value_of(masked)) is not None:
        rows = build.constant(compact(known))
    else:
        rows = masked.inputs[0] if isinstance(masked.op, views.Broadcast) else masked
    return build.where(rows, 0, node.with_inputs([kept, values])) if rows.shape[-1] == 1 else None


def _match(graph: Graph, scores: Node) -> list[Node] | None:
    """Returns the nodes from the first matmul to the second, if they form an attention that one kernel can compute."""
    if scores.inputs[0].dtype.size == 1:
        return None
    chain = [scores]
    user = _follow(graph, chain, ops.Elementwise)
    if user is None or not isinstance(user.op, ops.Softmax) or user.op.axes != (user.rank - 1,):
        return None
    sinks = user.inputs[1:]
    if chain[-1] in sinks:
        return None
    chain += [user, *_nan_guard(graph, user)]
    ahead = chain[-1:]
    _follow(graph, ahead, ops.Elementwise)
    are_quantised = any(isinstance(node.op, Quantise) for node in ahead) and not sinks
    user = _follow(graph, chain, ops.Elementwise if are_quantised else ops.Cast)
    if (
        user is None
        or not isinstance(user.op, ops.Dot)
        or user.inputs[0] is not chain[-1]
        or user.inputs[1] is chain[-1]
    ):
        return None
    fits = max(scores.inputs[0].shape[-1], user.shape[-1]) <= MAX_HEAD_SIZE and not user.op.operands.are_8_bit
    return [*chain, user] if fits else None


def _kv_cache_chain(graph: Graph, operand: Node) -> list[Node] | None:
    """Returns the views that lead from K or V back to an extended KV cache, ending with the cache.

    The cache must be a model output that nothing else reads. The kernel loads all its elements anyway, so it can store
    them too.
    """
    chain = [operand]
    while isinstance(chain[-1].op, views.Rearrangement | views.Broadcast) and graph.sole_user(chain[-1]):
        chain.append(chain[-1].inputs[0])
    cache = chain[-1]
    joins = isinstance(cache.op, views.Concat) or ops.is_fn(cache, Fn.WHERE)
    return chain if joins and cache in graph.results and len(graph.users[cache]) == 1 else None


def _follow(graph: Graph, chain: list[Node], passing: type[ops.Elementwise]) -> Node | None:
    """Extends the chain over ops that leave each score in its place, and returns the next reader."""
    while (user := graph.sole_user(chain[-1])) and len(chain) < MAX_GROUP_NODES:
        regroups_heads = isinstance(user.op, views.Reshape) and user.shape[-2:] == chain[-1].shape[-2:]
        stays_a_score = user.dtype.is_float or isinstance(user.op, Quantise)
        bounds_keys = isinstance(user.op, Bounded) and user.op.fill == -math.inf
        if not (regroups_heads or bounds_keys or (isinstance(user.op, passing) and stays_a_score)):
            return user
        chain.append(user)
        if sum(map(instructions.of_node, chain)) > MAX_GROUP_INSTRUCTIONS:
            break
    return None


def _nan_guard(graph: Graph, weights: Node) -> list[Node]:
    """Returns the nodes of where(isnan(weights), 0, weights), with which exporters zero fully masked rows."""
    match graph.users[weights]:
        case [test, choice] if ops.is_fn(test, Fn.ISNAN) and ops.is_fn(choice, Fn.WHERE):
            zeroes = choice.inputs[::2] == (test, weights) and build.uniform_value(choice.inputs[1]) == 0
            if zeroes and graph.sole_user(test) is choice and weights not in graph.results:
                return [test, choice]
    return []
