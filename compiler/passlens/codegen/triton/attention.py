"""The flash attention schedule: a block takes the keys a tile at a time with an online softmax, and stores no scores.

In the generated source, `top` is each query's running maximum and `total` is its running sum of softmax weights.
"""

from __future__ import annotations

import math

from msgspec import Struct

from passlens.codegen.emitter import Code
from passlens.codegen.triton import float32_parts, head_slices, tma
from passlens.codegen.triton.biases import add_bias_after_dot, load_biases
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.language import TritonEmitter, type_name
from passlens.codegen.triton.operands import each_step, write_operand
from passlens.codegen.triton.padding import needed_tiles, return_if_unneeded
from passlens.ir.index import ZERO, Index, Var, unflatten
from passlens.kernels.attention_masks import WindowMask, logit_scale, with_window_mask_for_tiles
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Attention, SoftmaxQdq
from passlens.kernels.masked_score_bound import ScoreBound
from passlens.kernels.spaces.amd.compute_unit import bf16_parts
from passlens.kernels.spaces.gpu import MIN_TILE, AttentionConfig, Tma, head_tile
from passlens.kernels.spaces.gpu.dependent_launch import Release

_LOG2_E = 1.442695041  # applied after the shift: a mask of -3.4e38 times this would be -inf
_COARSE_EXPONENT = 2.0**20  # above this, float32 has few bits left for a fraction
_ZERO_WEIGHT_GAP = 104.0  # a score so far below the largest has a weight of exactly 0 in float32


class _Keys(Struct, frozen=True):
    """A tile of keys, with the score to compute for it and the way to load it."""

    # Starts the tile's names in the source. Triton carries a known name through a loop, and refuses a new shape for it.
    prefix: str
    size: int
    number: Index
    score: int
    by_tma: bool = False


class _Tiles(Struct, frozen=True):
    """The tiles of keys from `first` up to `end`, except those in `gap`.

    Each is an expression of the block's number.
    """

    first: str
    end: str
    gap: tuple[str, str] | None = None


def attention(out: TritonEmitter, core: Attention, config: AttentionConfig) -> int:
    """Writes the attention with its epilogue, and returns the number of blocks."""
    out.kernel, window = with_window_mask_for_tiles(out.kernel, core, config.keys)
    heads, blocks = core.batch.extent, ceil_div(core.query.extent, config.queries)
    parts = core.split_kv.part.extent if core.split_kv else 1
    grid = Var("block", heads * blocks * parts)
    if window:
        # The last queries see the most keys. They start first, so that the short blocks fill the end.
        from_the_end, batch = unflatten(Index.of(grid), (blocks, heads))
        block, part = from_the_end * -1 + (blocks - 1), ZERO
    else:
        batch, block, part = unflatten(Index.of(grid), (heads, blocks, parts))
    out.bind(core.batch, batch)
    return_if_unneeded(out, core.batch, batch)
    return_if_unneeded(out, core.query, block * config.queries, config.queries)
    _start(out, core, config, block)
    if window:
        _attend_to_window(out, core, config, window)
    elif core.softmax_qdq:
        _attend_in_two_passes(out, core, config, core.softmax_qdq)
    elif core.split_kv:
        out.bind(core.split_kv.part, part)
        _attend_to_part(out, core, config, part, parts)
    else:
        _attend_to_all(out, core, config)
    if config.release == Release.BEFORE_STORING:
        out.release_next()
    _finish(out, core, config)
    return grid.extent


def _start(out: TritonEmitter, core: Attention, config: AttentionConfig, block: Index) -> None:
    """Loads the block's queries, and initialises the online softmax."""
    depth, width = head_tile(core.depth.extent), head_tile(core.width.extent)
    out.tile(core.query, config.queries, 0, block)
    if not config.head:
        out.tile(core.depth, depth, 1, ZERO, "depth_q")
        write_operand(out, "q", core.q, core, (core.query, core.depth), core.depth)
        float32_parts.cut(out, "q", bf16_parts(core.operands, out.arch))
        out.tile(core.depth, depth, 0, ZERO, "depth_k")
        out.tile(core.width, width, 1, ZERO)
    out.line(
        # `top` is a vector. As a column, each thread would hold many copies of it, which ptxas does not always merge.
        f'top = tl.full(({config.queries},), float("-inf"), tl.float32)',
        f"total = tl.zeros(({config.queries}, 1), tl.float32)",
    )
    if config.head:
        head_slices.start(out, core, config)
    else:
        out.line(f"result = tl.zeros(({config.queries}, {width}), tl.float32)")


def _attend_to_all(out: TritonEmitter, core: Attention, config: AttentionConfig) -> None:
    """Writes the loop over all keys, for an attention with no keys to skip."""
    if core.key.extent > config.keys and (needed := needed_tiles(out, core.key, config.keys)):
        with out.block([f"for step in range({needed}):"], "step"):
            step = Var("step", ceil_div(core.key.extent, config.keys))
            _attend(out, core, config, _Keys("", config.keys, Index.of(step), core.score, bool(config.tma)))
        return
    # Whole tiles need no mask. The keys that are left over get a tile no larger than they need, and go first, so that
    # they are loaded together with the queries.
    whole, rest = divmod(core.key.extent, config.keys)
    if rest:
        size = min(head_tile(max(rest, config.least_side)), config.keys)
        _attend(out, core, config, _Keys("last_", size, Index.of(whole * config.keys // size), core.score))
    if whole:
        with each_step(out, whole) as step:
            _attend(
                out, core, config, _Keys("", config.keys, Index.of(step), core.score, bool(config.tma) and whole > 1)
            )


def _attend_to_part(out: TritonEmitter, core: Attention, config: AttentionConfig, part: Index, parts: int) -> None:
    """Writes the loop over one block's part of the keys (split-KV). The parts share only the keys within a length."""
    tiles = ceil_div(core.key.extent, config.keys)
    steps = ceil_div(tiles, parts)
    by_tma = bool(config.tma) and steps > 1
    if needed := needed_tiles(out, core.key, config.keys):
        out.line(f"share = tl.cdiv({needed}, {parts})", f"first = ({out.index(part)}) * share")
        with out.block([f"for step in range(first, tl.minimum(first + share, {needed})):"], "step"):
            _attend(out, core, config, _Keys("", config.keys, Index.of(Var("step", tiles)), core.score, by_tma))
        return
    with each_step(out, steps) as step:
        _attend(out, core, config, _Keys("", config.keys, part * steps + Index.of(step), core.score, by_tma))


def _attend_in_two_passes(
    out: TritonEmitter, core: Attention, config: AttentionConfig, softmax_qdq: SoftmaxQdq
) -> None:
    """Writes an attention with a quantised softmax, whose weights must be normalised before they multiply V.

    A first pass over the keys finds each row's total, and a second computes the result. One tile of keys is loaded only
    once.
    """
    steps, precision = ceil_div(core.key.extent, config.keys), out.input_precision(core.operands)
    out.line("top = top[:, None]")

    def take_scores(step: Var) -> str:
        out.tile(core.key, config.keys, 1, Index.of(step), "key")
        write_operand(out, "k", core.k, core, (core.depth, core.key), core.depth)
        load_early(out, [core.score])
        out.line(f"{(logits := out.fresh('logits'))} = tl.dot(q, k{precision})")
        out.give(core.logit, logits, "query", "key")
        scores, inside = out.value(core.score), out.limit("key")
        return f'tl.where({inside}, {scores}, float("-inf"))' if inside else scores.text

    def take_values(step: Var) -> None:
        out.tile(core.key, config.keys, 0, Index.of(step), "key_v")
        write_operand(out, "v", core.v, core, (core.key, core.width), core.key)
        out.store_all(store for store in out.kernel.stores if store.buffer == core.value_copy)

    with each_step(out, steps) as step:
        if steps == 1:
            take_values(step)
        scores = take_scores(step)
        out.store_all(store for store in out.kernel.stores if store.buffer == core.key_copy)
        out.line(
            f"scores = {scores}",
            "new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))",
            'shift = tl.where(new_top == float("-inf"), 0.0, new_top)  # every key so far may be masked',
            f"powers = tl.exp2((scores - shift) * {_LOG2_E})",
            f"total = total * tl.exp2((top - shift) * {_LOG2_E}) + tl.sum(powers, 1, keep_dims=True)",
            "top = new_top",
        )
    with each_step(out, steps) as step:
        if steps > 1:
            take_values(step)
            out.line(f"powers = tl.exp2(({take_scores(step)} - top) * {_LOG2_E})")
        out.line("probabilities = powers * (1.0 / total)")
        out.give(softmax_qdq.probability, "probabilities", "query", "key")
        weights = f"{out.value(softmax_qdq.weight)}.to({type_name(core.operands.dtype)})"
        out.line(f"result = tl.dot({weights}, v, result{precision})")


def _attend_to_window(out: TritonEmitter, core: Attention, config: AttentionConfig, window: WindowMask) -> None:
    """Writes the loops of an attention with a causal or sliding-window mask, which skip the fully masked tiles.

    In the source, the tiles from `first` to `end` reach into the window. Those from `open_first` to `open_end` lie
    wholly inside it, and need no mask.
    """
    size, first_query = config.keys, out.tile_ranges[core.query].start
    last_query = first_query + (config.queries - 1)
    tiles, whole = ceil_div(core.key.extent, size), core.key.extent // size

    def tile_of(key: Index, limit: int) -> str:
        if key.high < size:
            return "0"
        position = f"tl.maximum({out.index(key)}, 0)" if key.low < 0 else f"({out.index(key)})"
        return f"tl.minimum({position} // {size}, {limit})" if key.high // size > limit else f"{position} // {size}"

    def attend(prefix: str, count: int, score: int, span: _Tiles) -> None:
        end = f"{span.end} - ({span.gap[1]} - {span.gap[0]})" if span.gap else span.end
        with out.block([f"for {'step' if span.gap else 'tile'} in range({span.first}, {end}):"], "tile"):
            if span.gap:
                out.line(f"tile = tl.where(step < {span.gap[0]}, step, step + {span.gap[1]} - {span.gap[0]})")
            _attend(out, core, config, _Keys(prefix, size, Index.of(Var("tile", count)), score, bool(config.tma)))

    ceiling = window.bound and _masked_ceiling(out, core, config, window.bound)
    out.line(f"end = {tile_of(last_query + (window.high + size), tiles)}")
    open_end = tile_of(first_query + (window.high + 1), whole)
    if last_query.high + window.low <= 0:  # causal: the window reaches back to the first key
        out.line(f"open_end = {open_end}")
        inner, edges, masked_tiles = _Tiles("0", "open_end"), _Tiles("open_end", "end"), _Tiles("end", str(tiles))
    else:
        out.line(
            f"first = tl.minimum({tile_of(first_query + window.low, tiles)}, end)",
            f"open_first = tl.minimum({tile_of(last_query + (window.low + size - 1), tiles)}, end)",
            f"open_end = tl.maximum({open_end}, open_first)",
        )
        inner = _Tiles("open_first", "open_end")
        edges = _Tiles("first", "end", gap=("open_first", "open_end"))
        masked_tiles = _Tiles("0", str(tiles), gap=("first", "end"))
    if whole:
        attend("", whole, window.unmasked_score, inner)
        _scale_row_max(out, core, window.unmasked_score)
    attend("edge_", tiles, core.score, edges)
    if ceiling:
        leads = f"top[:, None] - {ceiling}"
        if inside := out.limit("query"):
            leads = f"tl.where({inside}, {leads}, {_ZERO_WEIGHT_GAP})"
        with out.block([f"if tl.min({leads}) < {_ZERO_WEIGHT_GAP}:  # a skipped key may have a weight after all"]):
            attend("hidden_", tiles, core.score, masked_tiles)


def _masked_ceiling(out: TritonEmitter, core: Attention, config: AttentionConfig, bound: ScoreBound) -> Code:
    """Computes, for each query, a number that no score outside the window exceeds."""
    if bound.query_size is not None:
        if config.head:
            head_slices.write_query_size(out, core, config)
        else:
            out.line("query_size = tl.sum(tl.abs(q.to(tl.float32)), 1, keep_dims=True)")
        out.give(bound.query_size, "query_size", "query")
    return out.value(bound.ceiling)


def exponent_scale(out: TritonEmitter, core: Attention, score: int) -> float | None:
    """Returns the score's scale if that can be merged into the factor of `exp2`, or else None.

    The score must only scale the logit. Merging takes one instruction in place of three, but rounds the shift coarsely,
    which is acceptable only with half-precision operands. In such tiles, `top` is the largest logit and not the largest
    score.
    """
    return logit_scale(out.kernel, core, score) if core.operands.dtype.is_half else None


def _scale_row_max(out: TritonEmitter, core: Attention, score: int) -> None:
    """Turns `top` from the largest logit into the largest score, after tiles that used `exponent_scale`."""
    if (scale := exponent_scale(out, core, score)) not in (None, 1):
        out.line(f"top = top * {scale}")


def _attend(out: TritonEmitter, core: Attention, config: AttentionConfig, keys: _Keys) -> None:
    """Writes one step of the online softmax: adds a tile of keys to the sums, rescaled where a row's maximum grows."""
    if config.head:
        _attend_in_slices(out, core, config, keys)
    else:
        _attend_with_whole_heads(out, core, keys)
    out.line("top = new_top")


def _attend_in_slices(out: TritonEmitter, core: Attention, config: AttentionConfig, keys: _Keys) -> None:
    name, k, v, weights = (keys.prefix + each for each in ("key", "k", "v", "weights"))
    out.tile(core.key, keys.size, 0, keys.number, f"{name}_v")
    along_rows = out.tile_ranges[core.key]
    out.tile(core.key, keys.size, 1, keys.number, name)
    head_slices.write_logits(out, core, config, logits := out.fresh("logits"), k)
    load_biases(out, core, keys.score, along_rows, by_tma=False)
    out.give(core.logit, logits, "query", name)
    add_bias_after_dot(out, core, keys.score)
    out.line(f"{weights}_rounded = {softmax_step(out, core, keys.score, logits, name, keys.prefix)}")
    out.resume(core.key, along_rows)
    head_slices.add_values(out, core, config, f"{weights}_rounded", v)


def _attend_with_whole_heads(out: TritonEmitter, core: Attention, keys: _Keys) -> None:
    name, k, v = (keys.prefix + each for each in ("key", "k", "v"))
    precision, cuts = out.input_precision(core.operands), bf16_parts(core.operands, out.arch)
    out.tile(core.key, keys.size, 0, keys.number, f"{name}_v")
    write_operand(out, v, core.v, core, (core.key, core.width), core.key, keys.by_tma)
    along_rows, copies = out.tile_ranges[core.key], list(filter(core.copies, out.kernel.stores))
    if not out.arch.is_nvidia:  # a block of one warp lacks the registers to hold both tiles
        out.store_all(store for store in copies if store.buffer == core.value_copy)
        copies = [store for store in copies if store.buffer != core.value_copy]
    out.tile(core.key, keys.size, 1, keys.number, name)
    write_operand(out, k, core.k, core, (core.depth, core.key), core.depth, keys.by_tma)
    along_columns = out.tile_ranges[core.key]
    for store in copies:  # store after both loads, so that neither waits behind it
        out.resume(core.key, along_rows if store.buffer == core.value_copy else along_columns)
        out.store_all([store])
    out.resume(core.key, along_columns)
    logits = out.fresh("logits")
    load_biases(out, core, keys.score, along_rows, keys.by_tma)
    if cuts:
        float32_parts.cut(out, k, cuts)
        float32_parts.dot(out, logits, "q", k, f"tl.zeros((q.shape[0], {keys.size}), tl.float32)", cuts)
    else:
        out.line(f"{logits} = tl.dot(q, {k}{precision})")
    out.give(core.logit, logits, "query", name)
    add_bias_after_dot(out, core, keys.score)
    rounded_weights = softmax_step(out, core, keys.score, logits, name, keys.prefix)
    if cuts:
        for operand in (weights := f"{keys.prefix}weights"), v:
            float32_parts.cut(out, operand, cuts)
        float32_parts.dot(out, "result", weights, v, "result * rescale", cuts)
    else:
        out.line(f"result = tl.dot({rounded_weights}, {v}, result * rescale{precision})")


def softmax_step(out: TritonEmitter, core: Attention, score: int, logits: str, name: str, prefix: str) -> str:
    """Writes `new_top`, `rescale` and the new `total` for the tile of keys `name`. Returns its rounded weights."""
    weights, masked, scale = f"{prefix}weights", f"{prefix}scores", exponent_scale(out, core, score)
    scores = logits if scale else out.value(score).text
    if inside := out.limit(name):
        out.line(f'{masked} = tl.where({inside}, {scores}, float("-inf"))')
        scores = masked
    out.line(
        f"new_top = tl.maximum(top, {out.tensors}.max({scores}, 1))",
        'shift = tl.where(new_top == float("-inf"), 0.0, new_top)  # every key so far may be masked',
    )
    rate, exponent = str(_LOG2_E), f"({scores} - shift[:, None]) * {_LOG2_E}"
    if scale:
        # Rounding a huge shift would overflow the weights, so such a row is scaled by a power of two, which is exact.
        # Its softmax is equally sharp either way: rounding the operands has already moved such logits by hundreds.
        usual = scale * _LOG2_E
        out.line(
            f"rate = tl.where(tl.abs(shift) < {_COARSE_EXPONENT / usual}, {usual}, {2.0 ** round(math.log2(usual))})"
        )
        rate, exponent = "rate", f"{scores} * rate[:, None] - (shift * rate)[:, None]"
    # Dividing by the sum of the rounded weights cancels their rounding error for any offset that the values share. That
    # takes a conversion for each score, so only kernels with few queries do it: they are memory-bound anyway.
    rounded_weights = f"{weights}.to({type_name(core.operands.dtype)})"
    summed = (
        f"{rounded_weights}.to(tl.float32)"
        if core.operands.dtype.is_half and core.query.extent <= MIN_TILE
        else weights
    )
    out.line(
        f"{weights} = tl.exp2({exponent})",
        f"rescale = tl.exp2((top - shift) * {rate})[:, None]",
        f"total = total * rescale + {out.tensors}.sum({summed}, 1, keep_dims=True)",
    )
    return rounded_weights


def normalise(out: TritonEmitter, core: Attention, result: str = "result") -> None:
    scaled = f"{result} * (1.0 / total)"
    out.line(f"{result} = tl.where(total > 0.0, {scaled}, 0.0)" if core.zero_masked_rows else f"{result} = {scaled}")


def _finish(out: TritonEmitter, core: Attention, config: AttentionConfig) -> None:
    """Normalises the result, unless a split-KV tail will, and writes the epilogue and the stores."""
    stores = [store for store in out.kernel.stores if not core.copies(store)]
    if core.split_kv:
        _scale_row_max(out, core, core.score)
        out.line("top_column = top[:, None]")
        out.give(core.split_kv.row_max, "top_column", "query")
        out.give(core.split_kv.total, "total", "query")
        out.store_all(store for store in stores if store.value != core.result)
        stores = [store for store in stores if store.value == core.result]
    for result in head_slices.each_result(out, core, config) if config.head else ["result"]:
        if not core.split_kv and (core.zero_masked_rows or not core.softmax_qdq):
            normalise(out, core, result)
        out.give(core.result, result, "query", out.tile_ranges[core.width].name)
        for store in stores:
            if config.tma == Tma.ALL and not core.split_kv:
                tma.store(out, store, core.batch, (core.query, core.width))
            else:
                out.store_all([store])
