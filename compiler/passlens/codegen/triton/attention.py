"""The flash attention schedule: a block takes the keys a tile at a time with an online softmax, and stores no scores.

In the generated source, `top` is each query's running maximum and `total` is its running sum of softmax weights.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from msgspec import Struct

from passlens.codegen.emitter import Code
from passlens.codegen.triton import float32_parts, head_slices, tma
from passlens.codegen.triton.biases import add_bias_after_dot, load_biases
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.key_tiles import load_padding_mask, write_tile_ranges
from passlens.codegen.triton.language import TritonEmitter, type_name
from passlens.codegen.triton.operands import each_step, write_operand, write_queries
from passlens.codegen.triton.padding import needed_tiles, return_if_unneeded
from passlens.codegen.triton.relative_terms import give_relative_terms, start_relative_terms
from passlens.codegen.triton.softmax import (
    LOG2_E,
    add_sinks,
    any_masked_row,
    normalise,
    remove_weight_scale,
    scale_row_max,
    softmax_step,
)
from passlens.ir.index import ZERO, Index, Var, unflatten
from passlens.kernels.attention_masks import WindowMask, split_off_tests, with_window_mask_for_tiles
from passlens.kernels.binary_masks import with_binary_mask
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Attention, SoftmaxQdq
from passlens.kernels.masked_score_bound import ScoreBound
from passlens.kernels.padding_masks import PaddingMask, with_padding_mask
from passlens.kernels.spaces.amd.compute_unit import bf16_parts
from passlens.kernels.spaces.gpu import AttentionConfig, Tma, head_tile
from passlens.kernels.spaces.gpu.dependent_launch import Release

_ZERO_WEIGHT_GAP = 104.0  # a score so far below the largest has a weight of exactly 0 in float32


class _Keys(Struct, frozen=True):
    """A tile of keys, with the score to compute for it and the way to load it."""

    # Starts the tile's names in the source. Triton carries a known name through a loop, and refuses a new shape for it.
    prefix: str
    size: int
    number: Index
    score: int
    by_tma: bool = False
    is_edge: str = ""  # if set, the score's tests are made only in the tiles for which this holds


class _Tiles(Struct, frozen=True):
    """The tiles of keys from `first` up to `end`, except those in `gap`.

    Each is an expression of the block's number.
    """

    first: str
    end: str
    gap: tuple[str, str] | None = None


def attention(out: TritonEmitter, core: Attention, config: AttentionConfig) -> int:
    """Writes the attention with its epilogue, and returns the number of blocks."""
    reads_masks_ahead = out.arch.is_nvidia and not config.head
    if reads_masks_ahead:
        out.kernel, core = with_binary_mask(out.kernel, core)
    out.kernel, window = with_window_mask_for_tiles(out.kernel, core, config.keys)
    padding = None
    if reads_masks_ahead:
        out.kernel, padding = with_padding_mask(out.kernel, core, window, config.keys)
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
    if padding:
        load_padding_mask(out, core, padding)
    _start(out, core, config, block)
    if window or padding:
        _attend_to_seen(out, core, config, window, padding)
    elif core.softmax_qdq:
        _attend_in_two_passes(out, core, config, core.softmax_qdq)
    elif core.split_kv:
        out.bind(core.split_kv.part, part)
        _attend_to_part(out, core, config, part, parts)
    else:
        _attend_to_all(out, core, config)
    if core.is_query_seen is not None:
        seen, unseen_total = out.value(core.is_query_seen), 1.0 if core.sinks else 0.0  # sinks take all of it
        out.line(f"total = tl.where({seen}, total, {unseen_total})", f"result = tl.where({seen}, result, 0.0)")
    if core.averages_masked_rows:
        _average_masked_rows(out, core, config)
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
        write_queries(out, core)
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
    if core.relative_terms:
        start_relative_terms(out, core, ZERO)
    if core.key.extent > config.keys and (needed := needed_tiles(out, core.key, config.keys)):
        with out.block([f"for step in range({needed}):"], "step"):
            step = Var("step", ceil_div(core.key.extent, config.keys))
            _attend(out, core, config, _Keys("", config.keys, Index.of(step), core.score, bool(config.tma)))
        return
    # Whole tiles need no mask. The keys that are left over get a tile no larger than they need, and go first, so that
    # they are loaded together with the queries.
    whole, rest = divmod(core.key.extent, config.keys)
    if core.relative_terms:  # these need square tiles, in order
        whole, rest = ceil_div(core.key.extent, config.keys), 0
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
            f"powers = tl.exp2((scores - shift) * {LOG2_E})",
            f"total = total * tl.exp2((top - shift) * {LOG2_E}) + tl.sum(powers, 1, keep_dims=True)",
            "top = new_top",
        )
    with each_step(out, steps) as step:
        if steps > 1:
            take_values(step)
            out.line(f"powers = tl.exp2(({take_scores(step)} - top) * {LOG2_E})")
        out.line("probabilities = powers * (1.0 / total)")
        out.give(softmax_qdq.probability, "probabilities", "query", "key")
        weights = f"{out.value(softmax_qdq.weight)}.to({type_name(core.operands.dtype)})"
        out.line(f"result = tl.dot({weights}, v, result{precision})")


def _attend_to_seen(
    out: TritonEmitter, core: Attention, config: AttentionConfig, window: WindowMask | None, padding: PaddingMask | None
) -> None:
    """Writes the loops of an attention with a window or a padding mask, which skip the fully masked tiles.

    A mask that only sets scores to -inf is a branch in one loop. Under any other, the open tiles come first, in a loop
    with no mask. `key_tiles` explains the ranges.
    """
    size = config.keys
    tiles, whole = ceil_div(core.key.extent, size), core.key.extent // size

    def attend(prefix: str, count: int, score: int, span: _Tiles, is_edge: str = "") -> None:
        end = f"{span.end} - ({span.gap[1]} - {span.gap[0]})" if span.gap else span.end
        # After a loop that may take no step, ptxas can lose track of the accumulator, and serialise every wgmma.
        some = out.block([f"if {span.first} < {end}:"]) if padding else contextlib.nullcontext()
        with some, out.block([f"for {'step' if span.gap else 'tile'} in range({span.first}, {end}):"], "tile"):
            if span.gap:
                out.line(f"tile = tl.where(step < {span.gap[0]}, step, step + {span.gap[1]} - {span.gap[0]})")
            keys = _Keys(prefix, size, Index.of(Var("tile", count)), score, bool(config.tma), is_edge)
            _attend(out, core, config, keys)

    ceiling = _masked_ceiling(out, core, config, window.bound).text if window and window.bound else None
    if padding and padding.ceiling:
        ceiling = f"tl.maximum({ceiling}, {padding.ceiling})" if ceiling else str(padding.ceiling)
    from_the_start = write_tile_ranges(out, core, size, window, padding)
    mask = padding or window
    assert mask
    if core.relative_terms or (ceiling is None and _only_selects(out, core, config, mask.unmasked_score)):
        if core.relative_terms:
            out.declare("first")
            start_relative_terms(out, core, Index.of(Var("first", tiles + 1)) * size)
        is_edge = "tile >= open_end" if from_the_start else "(tile < open_first) | (tile >= open_end)"
        is_edge = is_edge if _only_selects(out, core, config, mask.unmasked_score) else ""
        attend("", tiles, core.score, _Tiles("0" if from_the_start else "first", "end"), is_edge)
        return
    if whole:
        attend("", whole, mask.unmasked_score, _Tiles("0" if from_the_start else "open_first", "open_end"))
        scale_row_max(out, core, mask.unmasked_score, core.score)
    if ceiling is None:
        edges = _Tiles("open_end", "end") if from_the_start else _Tiles("first", "end", ("open_first", "open_end"))
        attend("edge_", tiles, core.score, edges)
        return
    with _edges_and_then_skipped(out, tiles, ceiling, from_the_start) as span:
        attend("edge_", tiles, core.score, span)


def _only_selects(out: TritonEmitter, core: Attention, config: AttentionConfig, unmasked_score: int) -> bool:
    """Returns whether the masks only choose between this score and -inf, and the schedule can branch on that."""
    return out.arch.is_nvidia and not config.head and split_off_tests(out.kernel, core.score)[1] == unmasked_score


@contextlib.contextmanager
def _edges_and_then_skipped(out: TritonEmitter, tiles: int, ceiling: str, from_the_start: bool) -> Iterator[_Tiles]:
    """Opens a loop that takes the tiles on a mask's edges, and then the skipped ones if a key there may have a weight.

    Both rounds share their code, which is most of the kernel's build time.
    """
    if from_the_start:
        out.line("first, open_first = 0, 0")
    out.line(
        f"zero = tl.full((), 0, {'tl.int64' if out.int64_indices else 'tl.int32'})",
        "start, gap, gap_end, stop = zero + first, zero + open_first, zero + open_end, zero + end",
        f"skipped = zero + {tiles} - (end - first)",
    )
    with out.block(["while stop - start - (gap_end - gap) + skipped > 0:"]):
        yield _Tiles("start", "stop", ("gap", "gap_end"))
        leads = f"top[:, None] - {ceiling}"
        if inside := out.limit("query"):
            leads = f"tl.where({inside}, {leads}, {_ZERO_WEIGHT_GAP})"
        out.line(
            "start, gap, gap_end = zero, zero + first, zero + end",
            f"stop = gap_end - gap + tl.where(tl.min({leads}) < {_ZERO_WEIGHT_GAP}, skipped, zero)",
            "skipped = zero",
        )


def _average_masked_rows(out: TritonEmitter, core: Attention, config: AttentionConfig) -> None:
    """Gives each query that saw no key the sum of all values, with the number of keys as its total."""
    steps, dtype = ceil_div(core.key.extent, config.keys), type_name(core.operands.dtype)
    with out.block([f"if {any_masked_row(out)}:"]):
        out.line(f"ones = tl.broadcast_to((total == 0.0).to({dtype}), ({config.queries}, {config.keys}))")
        # The values have the shared memory of the keys too.
        with out.block([f"for step in tl.range({steps}, num_stages={2 * config.stages}):"], "step"):
            out.tile(core.key, config.keys, 0, Index.of(Var("step", steps)), "any_key_v")
            write_operand(out, "any_v", core.v, core, (core.key, core.width), core.key, bool(config.tma))
            out.line("result = tl.dot(ones, any_v, result)")
        out.line(f"total = tl.where(total == 0.0, {float(core.key.extent)}, total)")


def _masked_ceiling(out: TritonEmitter, core: Attention, config: AttentionConfig, bound: ScoreBound) -> Code:
    """Computes, for each query, a number that no score outside the window exceeds."""
    if bound.query_size is not None:
        if config.head:
            head_slices.write_query_size(out, core, config)
        else:
            out.line("query_size = tl.sum(tl.abs(q.to(tl.float32)), 1, keep_dims=True)")
        out.give(bound.query_size, "query_size", "query")
    return out.value(bound.ceiling)


def _attend(out: TritonEmitter, core: Attention, config: AttentionConfig, keys: _Keys) -> None:
    """Writes one step of the online softmax: adds a tile of keys to the sums, rescaled where a row's maximum grows."""
    if config.head:
        _attend_in_slices(out, core, config, keys)
    else:
        _attend_with_whole_heads(out, core, config, keys)
    out.line("top = new_top")


def _attend_in_slices(out: TritonEmitter, core: Attention, config: AttentionConfig, keys: _Keys) -> None:
    name, k, v, weights = (keys.prefix + each for each in ("key", "k", "v", "weights"))
    out.tile(core.key, keys.size, 0, keys.number, f"{name}_v")
    along_rows = out.tile_ranges[core.key]
    out.tile(core.key, keys.size, 1, keys.number, name)
    head_slices.write_logits(out, core, config, logits := out.fresh("logits"), k)
    load_biases(out, core, keys.score, along_rows, config.keys, by_tma=False)
    out.give(core.logit, logits, "query", name)
    add_bias_after_dot(out, core, keys.score)
    out.line(f"{weights}_rounded = {softmax_step(out, core, keys.score, logits, name, keys.prefix)}")
    out.resume(core.key, along_rows)
    head_slices.add_values(out, core, config, f"{weights}_rounded", v)


def _attend_with_whole_heads(out: TritonEmitter, core: Attention, config: AttentionConfig, keys: _Keys) -> None:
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
    always_needed = split_off_tests(out.kernel, keys.score)[1] if keys.is_edge else keys.score
    load_biases(out, core, always_needed, along_rows, config.keys, keys.by_tma)
    if core.relative_terms:
        give_relative_terms(out, core, keys.by_tma)
    if cuts:
        float32_parts.cut(out, k, cuts)
        float32_parts.dot(out, logits, "q", k, f"tl.zeros((q.shape[0], {keys.size}), tl.float32)", cuts)
    else:
        out.line(f"{logits} = tl.dot(q, {k}{precision})")
    out.give(core.logit, logits, "query", name)
    add_bias_after_dot(out, core, keys.score)
    rounded_weights = softmax_step(out, core, keys.score, logits, name, keys.prefix, keys.is_edge)
    if cuts:
        for operand in (weights := f"{keys.prefix}weights"), v:
            float32_parts.cut(out, operand, cuts)
        float32_parts.dot(out, "result", weights, v, "result * rescale", cuts)
    else:
        out.line(f"result = tl.dot({rounded_weights}, {v}, result * rescale{precision})")


def _finish(out: TritonEmitter, core: Attention, config: AttentionConfig) -> None:
    """Normalises the result, unless a split-KV tail will, and writes the epilogue and the stores."""
    stores = [store for store in out.kernel.stores if not core.copies(store)]
    if core.split_kv or core.sinks:
        scale_row_max(out, core, core.score)
    remove_weight_scale(out, core, "total")
    if core.split_kv:
        out.line("top_column = top[:, None]")
        out.give(core.split_kv.row_max, "top_column", "query")
        out.give(core.split_kv.total, "total", "query")
        out.store_all(store for store in stores if store.value != core.result)
        stores = [store for store in stores if store.value == core.result]
    elif core.sinks:
        add_sinks(out, core.sinks)
    for result in head_slices.each_result(out, core, config) if config.head else ["result"]:
        remove_weight_scale(out, core, result)
        if not core.split_kv and (core.zero_masked_rows or not core.softmax_qdq):
            normalise(out, core, result)
        out.give(core.result, result, "query", out.tile_ranges[core.width].name)
        for store in stores:
            if config.tma == Tma.ALL and not core.split_kv:
                tma.store(out, store, core.batch, (core.query, core.width))
            else:
                out.store_all([store])
