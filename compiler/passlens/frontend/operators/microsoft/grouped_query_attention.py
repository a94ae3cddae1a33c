"""Imports GroupQueryAttention: causal grouped-query attention (GQA) with a KV cache and optional RoPE.

Each row of the batch has its own length, which is input data. A row's new tokens go into the KV cache right after its
old ones. A layer that shares another layer's KV cache gets empty keys and values, and finds the new ones in that cache.
"""

from __future__ import annotations

import math

from passlens.frontend.call import Call
from passlens.frontend.operators.microsoft import heads, microsoft, rope
from passlens.ir import build, views
from passlens.ir.build import add, apply, cast, reshape, sub, where
from passlens.ir.caches import Past, Present, present_of
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.symbolic import equals, largest
from passlens.ir.types import DType


@microsoft("GroupQueryAttention")
def group_query_attention(call: Call) -> list[Node]:
    call.refuse_attributes(causal=1, sliding_window_cache=0, qk_output=0, k_quant_type="NONE", v_quant_type="NONE")
    call.refuse_inputs(q_norm_weight=14, k_norm_weight=15, query_seqlens=16)
    query, key, value = _separate_heads(call)
    batch, _, new, _ = query.shape
    # With a KV cache that stays on the device, the sequence decides the total length, and no query is padding.
    past = call.optional(3)
    kept = past.op if past and isinstance(past.op, Past | Present) else None
    total = kept.total if kept else int(call.static(6).item())
    fits = total >= new and key.shape[2] in (new, 0)
    require(fits, f"the new tokens do not fit a total length of {total}", query.type, key.type)
    shares_cache = key.shape[2] < new
    lengths = add(reshape(cast(call[5], DType.I64), (batch, 1, 1, 1)), 1)
    # A first prompt starts at 0 in every row, and a shorter row is padded at its end.
    is_prompt = equals(total, new)
    first = build.full((1, 1, 1, 1), 0, DType.I64) if is_prompt else sub(lengths, new)

    if call.attribute("do_rotary", 0):
        positions, interleaved = _positions(call, first, new, is_prompt), call.attribute("rotary_interleaved", 0)
        query = rope.rotate(query, positions, (call[7], call[8]), interleaved)
        key = key if shares_cache else rope.rotate(key, positions, (call[7], call[8]), interleaved)
    if kept:
        key, value = (
            call[at] if shares_cache else present_of(call[at], x, first, 2) for at, x in ((3, key), (4, value))
        )
        return [_attend(call, query, key, value, first, lengths, has_padding=False), key, value]
    size = max(total, past.shape[2]) if past else total
    if shares_cache:
        present = [where(apply(Fn.LT, build.iota((size, 1), 0), lengths), _padded(call[x], size), 0) for x in (3, 4)]
    elif is_prompt:
        present = [_padded(x, size) for x in (key, value)]
    else:
        present = [_appended(past, x, first, size) for past, x in ((call[3], key), (call[4], value))]
    if shares_cache or not is_prompt:
        key, value = (build.slice_axis(x, 2, 0, total) for x in present)
    return [_attend(call, query, key, value, first, lengths, has_padding=is_prompt), *present]


def _padded(tokens: Node, size: int) -> Node:
    return build.pad(tokens, (0, 0, 0, 0), (0, 0, size - tokens.shape[2], 0))


def _separate_heads(call: Call) -> list[Node]:
    counts = call.attribute("num_heads"), call.attribute("kv_num_heads"), call.attribute("kv_num_heads")
    require(counts[1] > 0 and counts[0] % counts[1] == 0, f"{counts[0]} heads do not divide into {counts[1]} groups")
    if call.optional(1):
        parts = [call[0], call[1], call[2]]
    else:
        parts = heads.split_columns(call[0], tuple(count * call[0].shape[-1] // sum(counts) for count in counts))
    return [heads.split_heads(x, count) for x, count in zip(parts, counts, strict=True)]


def _positions(call: Call, first: Node, new: int, is_prompt: bool) -> Node:
    """Returns the position of each new token, for RoPE."""
    if (given := call.optional(9)) is None:
        return rope.counted_from(first, new)
    if is_prompt:
        return rope.counted_from(build.slice_axis(reshape(given, (given.type.size,)), 0, 0, 1), new)
    return given


def _appended(past: Node, new: Node, first: Node, size: int) -> Node:
    """Returns a KV cache of `size` tokens: the old ones before `first`, then the new ones, then zeros."""
    shape = (*new.shape[:2], size, new.shape[3])
    offset = sub(build.iota((size, 1), 0), first)
    appended = Node(views.Take(2), [new, build.broadcast(offset, shape)]) if new.shape[2] > 1 else new
    old = _padded(past, size)
    return where(apply(Fn.LT, offset, 0), old, where(apply(Fn.LT, offset, new.shape[2]), appended, 0))


def _repeat_kv(x: Node, count: int) -> Node:
    """Repeats each key or value head once for each query head in its group."""
    batch, groups, *rest = x.shape
    repeated = build.broadcast(reshape(x, (batch, groups, 1, *rest)), (batch, groups, count // groups, *rest))
    return reshape(repeated, (batch, count, *rest))


def _attend(call: Call, query: Node, key: Node, value: Node, first: Node, lengths: Node, has_padding: bool) -> Node:
    count, total = query.shape[1], key.shape[2]
    sink = call.optional(11)
    if sink is None and call.attribute("smooth_softmax", 0) == 1:
        sink = build.full((count,), 0, query.dtype)
    key, value = _repeat_kv(key, count), _repeat_kv(value, count)

    scores = heads.scaled_scores(call, query, key)
    if (cap := call.attribute("softcap", 0.0)) > 0:
        scores = build.mul(apply(Fn.TANH, build.div(scores, cap)), cap)
    if bias := call.optional(10):
        scores = heads.with_bias(scores, build.slice_axis(bias, 3, 0, total))
    window = call.attribute("local_window_size", -1)
    # Only a prompt has queries that are padding. ONNX Runtime's flash attention kernel, which runs plain float32 nodes,
    # slides their windows on into the padding. Its other kernel stops those windows at the row's last token.
    is_flash = query.dtype is DType.F32 and not cap and not sink
    stops_at_padding = has_padding and 0 < window < total and not is_flash
    scores = _masked(scores, first, lengths, window, stops_at_padding)
    # The window of a query that is padding may hold nothing but padding.
    return heads.weighted_values(scores, value, not sink and 0 <= window < largest(query.shape[2]), sink)


def _masked(scores: Node, first: Node, lengths: Node, window: int, stops_at_padding: bool) -> Node:
    """Applies the causal mask, the sliding-window mask if `window` is not negative, and each row's length."""
    keys = heads.key_numbers(scores)
    if largest(scores.shape[2]) > 1:
        scores = heads.causal(scores, first)
    if stops_at_padding:
        last = apply(Fn.MIN, heads.query_numbers(scores), sub(lengths, 1))
        scores = where(apply(Fn.LT, sub(last, window), keys), scores, -math.inf)
    elif window >= 0:
        scores = where(apply(Fn.LT, add(heads.query_numbers(scores), sub(first, window)), keys), scores, -math.inf)
    return where(apply(Fn.LT, keys, lengths), scores, -math.inf)
