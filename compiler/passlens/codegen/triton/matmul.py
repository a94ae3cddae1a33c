"""The pipelined Triton schedule of a GEMM, or of a convolution as an implicit GEMM, on the tensor cores."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from msgspec import Struct

from passlens.architecture import Architecture
from passlens.codegen.accumulation import summed_axis
from passlens.codegen.triton import float32_parts, im2col, tma
from passlens.codegen.triton.deinterleave import give_accumulators, go_to_results
from passlens.codegen.triton.epilogue import load_early, load_scalars, shorten_gelu
from passlens.codegen.triton.language import TileRange, TritonEmitter, type_name
from passlens.codegen.triton.operands import each_step, write_operand
from passlens.codegen.triton.padding import needed_tiles, return_if_unneeded
from passlens.codegen.triton.quantised_operand import word_lanes, write_quantised_operand
from passlens.codegen.triton.sparse_conv import recompute_if_nan
from passlens.codegen.triton.tile_sums import sum_tile
from passlens.ir.index import Index, Var, unflatten
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Matmul
from passlens.kernels.im2col import Im2colOperands, im2col_operands
from passlens.kernels.quantised_weights import terms_in_a_run
from passlens.kernels.spaces.amd.compute_unit import bf16_parts
from passlens.kernels.spaces.gpu import SLICE_WIDTH, MatmulConfig, Tma
from passlens.kernels.spaces.gpu.dependent_launch import Release
from passlens.kernels.tma_views import StridedArray, epilogue_views

# Tiles are launched in groups of this many rows (grouped ordering), so that blocks that run together share both
# operands in the L2 cache.
_GROUP_HEIGHTS = (8, 7, 6, 5, 4, 3, 2, 1)
_CACHED_ELEMENTS = 1 << 22  # a second operand this small stays in L2, so the tiles go row by row
_EARLY_LOAD_AREA = 64 * 128  # a larger tile has no registers to spare for its epilogue's operands
_MAX_RUNS = 4  # the most partial sums in one tile; beyond that, each element is added to memory on its own


class Part(Struct, frozen=True):
    """Some of a tile's columns, and the name of their accumulator."""

    accumulator: str
    columns: TileRange

    @property
    def operand(self) -> str:
        """The name of the second operand's tile for these columns."""
        return self.accumulator.replace("product", "b")


def tile_count(core: Matmul, config: MatmulConfig) -> int:
    return core.batch.extent * ceil_div(core.m.extent, config.m) * ceil_div(core.n.extent, config.n)


def block_count(core: Matmul, config: MatmulConfig, arch: Architecture) -> int:
    tiles = tile_count(core, config)
    return min(tiles, config.persist * arch.units or tiles)


def tile_position(
    core: Matmul, config: MatmulConfig, number: Index, by_rows: bool = False
) -> tuple[Index, Index, Index]:
    """Returns the batch, the tile row and the tile column of the tile with this number."""
    rows, columns = ceil_div(core.m.extent, config.m), ceil_div(core.n.extent, config.n)
    cached = config.tma and core.m.extent >= core.n.extent and core.n.extent * core.k.extent <= _CACHED_ELEMENTS
    group_height = 1 if cached or by_rows else next(height for height in _GROUP_HEIGHTS if rows % height == 0)
    batch, group, column, row = unflatten(number, (core.batch.extent, rows // group_height, columns, group_height))
    return batch, group * group_height + row, column


def matmul(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> int:
    """Writes the matmul with its epilogue, and returns the number of blocks."""
    tiles = tile_count(core, config)
    grid = block_count(core, config, out.arch)
    # With `flatten`, the loads of a block's next tile are in flight during this tile's epilogue.
    rows = needed_tiles(out, core.m, config.m) if core.batch.extent == 1 else None
    end = f"{rows} * {ceil_div(core.n.extent, config.n)}" if rows else tiles
    each_tile = out.block([f"for tile in tl.range(block, {end}, {grid}, flatten=True):"], "tile")
    with each_tile if grid < tiles else contextlib.nullcontext():
        number = Index.of(Var("tile" if grid < tiles else "block", tiles))
        batch, row, column = tile_position(core, config, number, by_rows=bool(rows) and grid < tiles)
        if grid == tiles:
            skip_unneeded_tile(out, core, config, batch, row, column)
        out.bind(core.batch, batch)
        out.tile(core.m, config.m, 0, row)
        parts = _parts(column * config.n, config.n)
        for part in parts:
            out.enter_range(core.n, part.columns, 1)
        _multiply(out, core, config, parts)
        for part in parts:
            out.resume(core.n, part.columns)
            recompute_if_nan(out, core, part.accumulator)
        if config.release == Release.BEFORE_STORING and grid == tiles:
            out.release_next()
        for part in parts:
            for piece in column_slices(out, core, part, SLICE_WIDTH) if config.persist else [part]:
                finish(out, core, config, piece)
    return grid


def skip_unneeded_tile(
    out: TritonEmitter, core: Matmul, config: MatmulConfig, batch: Index, row: Index, column: Index
) -> None:
    """Ends the block if its tile lies beyond one of a padded graph's lengths."""
    return_if_unneeded(out, core.batch, batch)
    return_if_unneeded(out, core.m, row * config.m, config.m)
    return_if_unneeded(out, core.n, column * config.n, config.n)


def _parts(start: Index, size: int) -> list[Part]:
    """Splits a tile's columns into powers of two, as Triton requires. A width of 192 takes two `tl.dot` calls.

    The wider part is last, so that the tensor cores have more to work on while the loop issues its loads.
    """
    if size == power_of_two(size):
        return [Part("product", TileRange("n", start, size))]
    narrow = size // 3
    return [
        Part("product_narrow", TileRange("n_narrow", start + 2 * narrow, narrow)),
        Part("product", TileRange("n", start, 2 * narrow)),
    ]


def _multiply(out: TritonEmitter, core: Matmul, config: MatmulConfig, parts: Sequence[Part]) -> None:
    """Writes the main loop over K."""
    load_scalars(out)
    out.lanes("k_a", config.k, 1)
    out.lanes("k_b", config.k, 0)
    if terms_in_a_run(out.kernel, core) is not None:
        words = word_lanes(core, config.k)
        out.lanes(words.name, words.extent, 0)
    for part in parts:
        if config.m * config.n <= _EARLY_LOAD_AREA and not config.persist:
            go_to_results(out, core, part.columns, 1)
            load_early(out, (store.value for store in out.kernel.stores), _tile_loads(out, core, config))
        out.line(
            f"{part.accumulator} = tl.zeros(({config.m}, {part.columns.size}), {type_name(core.operands.accumulator)})"
        )
    if cuts := bf16_parts(core.operands, out.arch):
        out.line(*(f"{part.accumulator}_rest = {part.accumulator}" for part in parts))
    convolution = im2col_operands(out.kernel, core) if config.im2col else None
    steps = convolution.steps(config.k) if convolution else ceil_div(core.k.extent, config.k)
    needed = im2col.needed_steps(out, core, convolution, steps) if convolution and not config.persist else None
    with each_step(out, steps, needed) as step:
        if convolution:
            _load_tap(out, core, config, parts, step, convolution)
        else:
            _load_operands(out, core, config, parts, step)
        for operand in ("a", *(part.operand for part in parts)):
            float32_parts.cut(out, operand, cuts)
        for accumulator, b in ((part.accumulator, part.operand) for part in parts):
            if cuts:
                float32_parts.multiply(out, accumulator, "a", b, cuts)
            else:
                out.line(f"{accumulator} = tl.dot(a, {b}, {accumulator}{out.input_precision(core.operands)})")
    for part in parts if cuts else ():
        float32_parts.add_rest(out, part.accumulator)


def _load_operands(out: TritonEmitter, core: Matmul, config: MatmulConfig, parts: Sequence[Part], step: Var) -> None:
    by_tma = bool(config.tma) and config.is_pipelined(step.extent)
    out.step_through(core.k, step, Var("k_a", config.k))
    write_operand(out, "a", core.a, core, (core.m, core.k), core.k, by_tma)
    out.step_through(core.k, step, Var("k_b", config.k))
    for part in parts:
        out.resume(core.n, part.columns)
        if terms_in_a_run(out.kernel, core) is not None:
            write_quantised_operand(out, part.operand, core, step, config.k)
        else:
            write_operand(out, part.operand, core.b, core, (core.k, core.n), core.k, by_tma)


def _load_tap(
    out: TritonEmitter, core: Matmul, config: MatmulConfig, parts: Sequence[Part], step: Var, operands: Im2colOperands
) -> None:
    out.line(f"a = {im2col.as_tile(out, im2col.image_copy(out, core, operands, step, config.k))}")
    for part in parts:
        out.resume(core.n, part.columns)
        copy = im2col.filters_copy(out, part.operand, core, operands, step, config.k)
        out.line(f"{part.operand} = {im2col.as_tile(out, copy)}.T")


def column_slices(out: TritonEmitter, core: Matmul, part: Part, width: int) -> Iterator[Part]:
    """Splits a part into slices of this many results, for a persistent block's epilogue (epilogue subtiling).

    The pipeline keeps its shared memory meanwhile, so results must leave through a small buffer beside it.
    """
    tile_range, half = part.columns, part.columns.size // 2
    if tile_range.size <= width * core.interleaved_count:
        yield part
        return
    left, right, rows = out.fresh("columns"), out.fresh("columns"), out.tile_ranges[core.m].size
    out.line(f"{left}, {right} = {part.accumulator}.reshape({rows}, 2, {half}).permute(0, 2, 1).split()")
    for accumulator, start in ((left, tile_range.start), (right, tile_range.start + half)):
        piece = Part(accumulator, TileRange(out.fresh("n"), start, half))
        out.enter_range(core.n, piece.columns, 1)
        yield from column_slices(out, core, piece, width)


def _tile_loads(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> dict[int, StridedArray]:
    return epilogue_views(out.kernel, core) if config.tma == Tma.ALL else {}


def finish(out: TritonEmitter, core: Matmul, config: MatmulConfig, part: Part) -> None:
    """Writes the epilogue and the stores for one part of a tile."""
    tile = core.m, core.column
    go_to_results(out, core, part.columns, 1)
    give_accumulators(out, core, part.accumulator)
    if views := _tile_loads(out, core, config):
        load_early(out, (store.value for store in out.kernel.stores), views)
        tma.give_loads(out, views, tile)
    shorten_gelu(out)
    for store in out.kernel.stores:
        variable, run = summed_axis(store, core)
        if store.initial_value is None and config.tma == Tma.ALL:
            tma.store(out, store, core.batch, tile)
        elif store.initial_value is None or run * _MAX_RUNS < out.tile_ranges[variable].size or run == 1:
            out.store_all([store])
        else:
            sum_tile(out, store, core, variable, run)
