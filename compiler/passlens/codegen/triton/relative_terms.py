"""Writes the relative position terms of an attention, for square tiles of queries by keys.

Such a tile spans twice as many distances as it has keys. The queries stay the same from step to step, so their products
with the farther half of those distances serve the next step too. The keys are multiplied by both halves.
"""

from __future__ import annotations

from passlens.codegen.triton.language import TileRange, TritonEmitter
from passlens.codegen.triton.operands import write_operand
from passlens.codegen.triton.skew import reserve_scratch, skewed
from passlens.ir.index import ZERO, Index
from passlens.kernels.description import Attention, RelativeTerm


def start_relative_terms(out: TritonEmitter, core: Attention, first_key: Index) -> None:
    """Writes what precedes the first tile of keys: the queries' products with the distances before it."""
    side, depth = out.tile_ranges[core.query].size, out.tile_ranges[core.depth]
    reserve_scratch(out, side)
    for term in core.relative_terms:
        if not term.of_keys:
            if term.vector != core.q:
                out.tile(core.depth, depth.size, 1, ZERO, out.fresh("depth"))
                write_operand(out, _vectors(core, term), term.vector, core, (core.query, core.depth), core.depth)
                out.resume(core.depth, depth)
            out.line(f"behind{term.value} = tl.zeros(({side}, {side}), tl.float32)")
            # Without a block of its own, Triton would keep this tile of the table in shared memory until the loop ends.
            with out.block(["if block >= 0:"]):
                table = _load_table(out, core, term, first_key - side, side, by_tma=False)
                out.line(f"behind{term.value} = tl.dot({_vectors(core, term)}, {table})")


def give_relative_terms(out: TritonEmitter, core: Attention, by_tma: bool) -> None:
    """Computes the terms for the current tile of keys, which the source calls `k`."""
    keys = out.tile_ranges[core.key]
    side = keys.size
    for term in core.relative_terms:
        ahead, behind, vectors = f"ahead{term.value}", f"behind{term.value}", _vectors(core, term)
        if term.of_keys:
            if term.vector != core.k:
                write_operand(out, vectors, term.vector, core, (core.depth, core.key), core.depth, by_tma)
            table = _load_table(out, core, term, keys.start - side, 2 * side, by_tma)
            out.line(
                f"{behind}, {ahead} = tl.dot({table}, {vectors}).reshape(2, {side}, {side}).permute(1, 2, 0).split()"
            )
        else:
            out.line(f"{ahead} = tl.dot({vectors}, {_load_table(out, core, term, keys.start, side, by_tma)})")
        out.line(f"{(name := out.fresh('relative'))} = {skewed(out, ahead, behind, side, term.of_keys)}")
        if not term.of_keys:
            out.line(f"{behind} = {ahead}")
        out.give(term.value, name, out.tile_ranges[core.query].name, keys.name)


def _vectors(core: Attention, term: RelativeTerm) -> str:
    """Returns the name of the tile that a term multiplies by its table, which is often the attention's own."""
    return {core.q: "q", core.k: "k"}.get(term.vector, f"vectors{term.value}")


def _load_table(out: TritonEmitter, core: Attention, term: RelativeTerm, key: Index, rows: int, by_tma: bool) -> str:
    """Loads a table's rows, starting at this key's distance from the block's first query. Returns the tile's name."""
    depth, name = out.tile_ranges[core.depth], out.fresh("table")
    start = key - out.tile_ranges[core.query].start + (core.query.extent - 1)
    out.slide(term.distance, TileRange(out.fresh("distance"), start, rows), 0 if term.of_keys else 1)
    if term.of_keys:
        out.tile(core.depth, depth.size, 1, ZERO, out.fresh("depth"))
    tile = (term.distance, core.depth) if term.of_keys else (core.depth, term.distance)
    write_operand(out, name, term.row, core, tile, core.depth, by_tma)
    out.resume(core.depth, depth)
    return name
