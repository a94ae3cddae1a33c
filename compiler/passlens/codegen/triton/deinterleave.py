"""Hands a matmul's accumulator tile to its epilogue. A gated GEMM's tile is first split into its matmuls."""

from __future__ import annotations

from passlens.codegen.triton.language import TileRange, TritonEmitter
from passlens.kernels.description import Matmul


def go_to_results(out: TritonEmitter, core: Matmul, columns: TileRange, axis: int) -> None:
    """Binds the epilogue's column variable to the result columns that these columns of the matmul produce."""
    if not core.interleaving:
        out.resume(core.n, columns)
        return
    name, count = columns.name.replace("n", "column", 1), core.interleaved_count
    out.visit(core.column, TileRange(name, columns.start // count, columns.size // count), axis)


def give_accumulators(out: TritonEmitter, core: Matmul, tile: str) -> None:
    """Supplies the tile named `tile` as the accumulator, or splits it into one for each interleaved matmul."""
    rows, columns = out.tile_ranges[core.m], out.tile_ranges[core.column]
    if not core.interleaving:
        out.give(core.accumulator, tile, rows.name, columns.name)
        return
    count, run = core.interleaved_count, core.interleaving.run
    by_piece = f"{tile}.reshape({rows.size}, {columns.size // run}, {count}, {run}).permute(0, 1, 3, 2)"
    for number, name in zip(
        core.interleaving.accumulators, split(out, by_piece, (rows.size, columns.size), count), strict=True
    ):
        out.give(number, name, rows.name, columns.name)


def split(out: TritonEmitter, tile: str, shape: tuple[int, int], count: int) -> list[str]:
    """Splits a tile into `count` tiles of `shape` whose elements alternate in it, and returns their names.

    `count` is a power of two.
    """
    sides = (*shape, *(2 for _ in range(count.bit_length() - 1)))
    return _halves(out, f"{tile}.reshape{sides}", count)


def _halves(out: TritonEmitter, tile: str, count: int) -> list[str]:
    if count == 1:
        return [tile]
    even, odd = out.fresh("piece"), out.fresh("piece")
    out.line(f"{even}, {odd} = {tile}.split()")
    pairs = zip(_halves(out, even, count // 2), _halves(out, odd, count // 2), strict=True)
    return [name for pair in pairs for name in pair]
