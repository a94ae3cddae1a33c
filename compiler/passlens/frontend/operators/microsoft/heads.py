"""Helpers that the attention operators share. Their tensors are [batch, heads, sequence, head size]."""

from __future__ import annotations

import math

from passlens.frontend.call import Call
from passlens.ir import build, ops
from passlens.ir.build import apply, mul, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.types import DType


def split_heads(x: Node, heads: int) -> Node:
    """Converts [batch, sequence, heads * head size] to [batch, heads, sequence, head size]."""
    require(x.rank == 3 and heads > 0 and x.shape[2] % heads == 0, f"it does not divide into {heads} heads", x.type)
    return build.transpose(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def join_heads(x: Node) -> Node:
    batch, heads, length, size = x.shape
    return reshape(build.transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def split_columns(x: Node, widths: tuple[int, ...]) -> list[Node]:
    require(sum(widths) == x.shape[-1], f"the last axis does not divide into {list(widths)}", x.type)
    return [build.slice_axis(x, x.rank - 1, sum(widths[:part]), width) for part, width in enumerate(widths)]


def scaled_scores(call: Call, query: Node, key: Node) -> Node:
    """Returns the scaled attention scores [batch, heads, queries, keys] in float32, ready for masking."""
    scale = call.attribute("scale", 0.0) or 1 / math.sqrt(query.shape[-1])
    return mul(build.cast(build.matmul(query, build.swap_last(key)), DType.F32), scale)


def query_numbers(scores: Node) -> Node:
    return build.iota((scores.shape[-2], 1), 0)


def key_numbers(scores: Node) -> Node:
    return build.iota((1, scores.shape[-1]), 1)


def causal(scores: Node, past: Node | int) -> Node:
    """Applies a causal mask: a query sees no key after its own position, which is `past` plus its index."""
    return build.where(apply(Fn.LE, key_numbers(scores), build.add(query_numbers(scores), past)), scores, -math.inf)


def with_bias(scores: Node, bias: Node | None) -> Node:
    return build.add(scores, build.broadcast(build.cast(bias, scores.dtype), scores.shape)) if bias else scores


def weighted_values(scores: Node, value: Node, may_be_all_masked: bool = False, sinks: Node | None = None) -> Node:
    """Returns softmax(scores) @ value as [batch, queries, heads * head size].

    With `may_be_all_masked`, a query whose keys are all masked gives zeros instead of NaN. `sinks` has an attention
    sink for each head.
    """
    if sinks:
        weights = build.softmax_with_sinks(
            scores, build.reshape(build.cast(sinks, scores.dtype), (scores.shape[1], 1, 1))
        )
    else:
        weights = Node(ops.Softmax((scores.rank - 1,)), [scores])
    if may_be_all_masked:
        weights = build.where(apply(Fn.ISNAN, weights), 0, weights)
    return join_heads(build.matmul(build.cast(weights, value.dtype), value))
