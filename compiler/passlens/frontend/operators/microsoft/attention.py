"""Imports Attention and MultiHeadAttention as matmul, softmax and matmul, which a later pass fuses into one kernel."""

from __future__ import annotations

from passlens.frontend.call import Call, Refusal
from passlens.frontend.operators.microsoft import heads, microsoft
from passlens.frontend.operators.microsoft.fused import biased
from passlens.ir import build
from passlens.ir.build import apply, cast, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.types import DType


@microsoft("Attention")
def attention(call: Call) -> list[Node]:
    projected = biased(build.matmul(call[0], call[1]), call.optional(2))
    return attend_to_projections(call, projected, mask=call.optional(3), past=call.optional(4), bias=call.optional(5))


def attend_to_projections(
    call: Call, projected: Node, mask: Node | None, past: Node | None, bias: Node | None
) -> list[Node]:
    """Computes attention from a packed QKV projection, and returns the result and any updated KV cache.

    Queries, keys and values lie side by side in `projected`. The KV cache `past` stacks keys and values on its first
    axis.
    """
    call.refuse_attributes(do_rotary=0, past_present_share_buffer=0)
    widths = call.attribute("qkv_hidden_sizes", (projected.shape[-1] // 3,) * 3)
    query, key, value = (
        heads.split_heads(x, call.attribute("num_heads")) for x in heads.split_columns(projected, widths)
    )
    past_length = 0
    if past:
        past_key, past_value = (reshape(build.slice_axis(past, 0, half, 1), past.shape[1:]) for half in (0, 1))
        key, value, past_length = build.concat([past_key, key], 2), build.concat([past_value, value], 2), past.shape[3]
    result = heads.weighted_values(_scores(call, query, key, mask, bias, past_length), value)
    return [result, build.stack([key, value], 0)] if call.wants(1) else [result]


@microsoft("MultiHeadAttention")
def multi_head_attention(call: Call) -> list[Node]:
    call.refuse_inputs(past_sequence_length=8, cache_indirection=9)
    query, key, value = _separate_heads(call)
    past_length = 0
    if past_key := call.optional(6):
        key, value, past_length = build.concat([past_key, key], 2), build.concat([call[7], value], 2), past_key.shape[2]
    scores = _scores(call, query, key, call.optional(4), call.optional(5), past_length)
    return [heads.weighted_values(scores, value), key, value]


def _separate_heads(call: Call) -> list[Node]:
    """Returns query, key and value, split into heads and with their biases, from any of the four input layouts."""
    count = call.attribute("num_heads")
    if call[0].rank == 5:
        parts = _unpacked(call[0])
    elif call[1].rank == 5:
        parts = [heads.split_heads(call[0], count), *_unpacked(call[1])]
    else:
        parts = [x if x.rank == 4 else heads.split_heads(x, count) for x in (call[0], call[1], call[2])]
    if (bias := call.optional(3)) is None:
        return parts
    biases = heads.split_columns(bias, tuple(count * x.shape[3] for x in parts))
    shifted = [biased(x, reshape(row, (count, 1, x.shape[3]))) for x, row in zip(parts, biases, strict=True)]
    from_cache = call[0].rank == 3 and call[1].rank == 4  # cached keys and values already include their bias
    return [shifted[0], *parts[1:]] if from_cache else shifted


def _unpacked(x: Node) -> list[Node]:
    """Splits a packed [batch, sequence, heads, parts, head size] into its parts, such as Q, K and V."""
    x = build.transpose(x, (3, 0, 2, 1, 4))
    return [reshape(build.slice_axis(x, 0, part, 1), x.shape[1:]) for part in range(x.shape[0])]


def _scores(call: Call, query: Node, key: Node, mask: Node | None, bias: Node | None, past_length: int) -> Node:
    scores = heads.with_bias(heads.scaled_scores(call, query, key), bias)
    if mask:
        penalty = build.constant(call.attribute("mask_filter_value", -10000.0), scores.dtype)
        scores = heads.with_bias(scores, build.where(_visible(mask, scores), 0, penalty))
    if call.attribute("unidirectional", 0) and query.shape[2] > 1:
        scores = _causal(scores, past_length)
    return scores


def _causal(scores: Node, past_length: int) -> Node:
    """Applies the causal mask.

    ONNX Runtime masks no key for the last query, even if there are more new keys than queries.
    """
    queries, keys = scores.shape[-2:]
    if keys <= past_length + queries:
        return heads.causal(scores, past_length)
    is_last = apply(Fn.EQ, heads.query_numbers(scores), queries - 1)
    return heads.causal(scores, build.where(is_last, keys, build.constant(past_length, DType.I64)))


def _visible(mask: Node, scores: Node) -> Node:
    """Returns which keys are not padding.

    The mask holds either a flag for each key, or each row's end position, optionally followed by each row's start.
    """
    batch = scores.shape[0]
    if mask.rank > 3:
        raise Refusal("its mask has four axes. Export the model with a mask of up to three, or with attention_bias")
    if mask.rank > 1:
        queries = mask.shape[1] if mask.rank == 3 else 1
        return apply(Fn.LT, 0, reshape(mask, (mask.shape[0], 1, queries, mask.shape[-1])))
    require(mask.type.size in (batch, 2 * batch, 3 * batch + 2), "the mask does not fit the batch", mask.type)

    def limits(first: int) -> Node:
        return reshape(cast(build.slice_axis(mask, 0, first, batch), DType.I64), (batch, 1, 1, 1))

    before_end = apply(Fn.LT, heads.key_numbers(scores), limits(0))
    if mask.type.size != 2 * batch:
        return before_end
    return apply(Fn.AND, before_end, apply(Fn.LE, limits(batch), heads.key_numbers(scores)))
