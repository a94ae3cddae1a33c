"""Works out which tiles of keys a block of an attention must visit, and which of those need no mask.

In the source, the tiles from `first` to `end` hold every key that the block's queries may see. No mask changes a score
in those from `open_first` to `open_end`.
"""

from __future__ import annotations

from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import ZERO, Index
from passlens.kernels.attention_masks import WindowMask
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Attention
from passlens.kernels.padding_masks import PaddingMask


def load_padding_mask(out: TritonEmitter, core: Attention, padding: PaddingMask) -> None:
    """Loads the mask of all keys as one vector, and writes `is_open` and `is_seen` for each."""
    out.tile(core.key, power_of_two(core.key.extent), None, ZERO, "any_key")
    exists = f"(any_key < {core.key.extent})"
    out.line(f"is_open = {exists} & ({out.value(padding.mask)} == {out.value(padding.neutral)})")
    out.line(f"is_seen = {exists}" + ("" if padding.is_hidden is None else f" & ~{out.value(padding.is_hidden)}"))


def write_tile_ranges(
    out: TritonEmitter, core: Attention, size: int, window: WindowMask | None, padding: PaddingMask | None
) -> bool:
    """Writes the ranges for tiles of this size. Returns whether both begin at tile 0, and so have only their ends."""
    if window is None:
        out.line(f"first, end = 0, {ceil_div(core.key.extent, size)}")
        out.line(f"open_first, open_end = 0, {core.key.extent // size}")
    elif _within_window(out, core, size, window):
        if padding is None:
            return True
        out.line("first, open_first = 0, 0")
    if padding:
        _within_padding(out, core, size, padding)
    return False


def _within_window(out: TritonEmitter, core: Attention, size: int, window: WindowMask) -> bool:
    queries = out.tile_ranges[core.query]
    first_query, last_query = queries.start, queries.start + (queries.size - 1)
    tiles, whole = ceil_div(core.key.extent, size), core.key.extent // size

    def tile_of(key: Index, limit: int) -> str:
        if key.high < size:
            return "0"
        position = f"tl.maximum({out.index(key)}, 0)" if key.low < 0 else f"({out.index(key)})"
        return f"tl.minimum({position} // {size}, {limit})" if key.high // size > limit else f"{position} // {size}"

    out.line(f"end = {tile_of(last_query + (window.high + size), tiles)}")
    open_end = tile_of(first_query + (window.high + 1), whole)
    if last_query.high + window.low <= 0:  # causal: the window reaches back to the first key
        out.line(f"open_end = {open_end}")
        return True
    out.line(
        f"first = tl.minimum({tile_of(first_query + window.low, tiles)}, end)",
        f"open_first = tl.minimum({tile_of(last_query + (window.low + size - 1), tiles)}, end)",
        f"open_end = tl.maximum({open_end}, open_first)",
    )
    return False


def _within_padding(out: TritonEmitter, core: Attention, size: int, padding: PaddingMask) -> None:
    """Narrows the ranges. The open tiles are those of the run of open keys with which the seen keys begin."""
    keys = core.key.extent
    out.line(
        f"first_seen = tl.min(tl.where(is_seen, any_key, {keys}))",
        f"end = tl.minimum(end, tl.max(tl.where(is_seen, any_key // {size} + 1, 0)))",
    )
    if core.is_query_seen is not None:
        seen = " & ".join(test.text for test in (out.value(core.is_query_seen), out.limit("query")) if test)
        out.line(f"end = tl.where(tl.max(({seen}).to(tl.int32)) > 0, end, 0)")
    out.line(f"first = tl.minimum(tl.maximum(first, first_seen // {size}), end)")
    out.line(
        f"run_end = tl.min(tl.where(is_open | (any_key < first_seen), {keys}, any_key))",
        f"open_first = tl.minimum(tl.maximum(open_first, (first_seen + {size - 1}) // {size}), end)",
        f"open_end = tl.maximum(tl.minimum(tl.minimum(open_end, run_end // {size}), end), open_first)",
    )
