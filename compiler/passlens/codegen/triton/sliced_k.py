"""The sliced-K schedule of a skinny GEMM: a block has a small tile, and each warp sums a slice of K on tensor cores.

Such a matmul is bound by loading its weights. They therefore go straight to registers, and the first of them load while
the previous kernel still runs (PDL). The warps synchronise only once, to add up their partial sums.
"""

from __future__ import annotations

from passlens.codegen.triton import matmul
from passlens.codegen.triton.deinterleave import go_to_results, split
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.language import TileRange, TritonEmitter, converted
from passlens.codegen.triton.operands import operand_code
from passlens.codegen.triton.sparse_conv import recompute_if_nan
from passlens.ir.index import Index, Var
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Matmul
from passlens.kernels.spaces.gpu.matmul_configs import LOADED_LINES, LOADED_TERMS, MatmulConfig

# The axes of a loaded tile. Triton spreads threads along the last and then the first, and warps along the second.
_LINE, _WARP, _GROUP, _PIECE, _TERM = _AXES = range(5)


def sliced_k_matmul(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> int:
    """Writes the matmul with its epilogue, and returns the number of blocks."""
    tiles, steps = matmul.tile_count(core, config), ceil_div(core.k.extent, config.k)
    batch, row, column = matmul.tile_position(core, config, Index.of(Var("block", tiles)))
    rows, columns = TileRange("m", row * config.m, config.m), TileRange("n", column * config.n, config.n)
    out.bind(core.batch, batch)
    loader, ahead = _OperandLoader(out, core, config, {core.m: rows, core.n: columns}), min(config.stages, steps)
    weights = [loader.load(core.b, step) for step in range(ahead)]
    out.await_inputs(release_next=True)
    matmul.skip_unneeded_tile(out, core, config, batch, row, column)
    inputs = [loader.load(core.a, step) for step in range(ahead)]
    out.enter_range(core.m, rows, 0)
    out.enter_range(core.n, columns, 1)
    go_to_results(out, core, columns, 1)
    load_early(out, (store.value for store in out.kernel.stores))

    out.line("# Both factors' terms are reordered alike, to the order in which the threads have them.")
    for step in range(steps):
        out.line(f"b = {weights[step]}", f"a = {inputs[step]}")
        out.line(f"sums = tl.dot(b, a.permute(0, 2, 1){', sums' if step else ''})")
        if step + ahead < steps:
            weights.append(loader.load(core.b, step + ahead))
            inputs.append(loader.load(core.a, step + ahead))
    # `tl.sum` would shuffle, and leave every warp with the whole epilogue to do.
    of_each_warp = split(out, "sums.permute(2, 1, 0)", (config.m, config.n), config.warps)
    out.line(f"product = {' + '.join(of_each_warp)}")
    out.resume(core.m, rows)
    out.resume(core.n, columns)
    recompute_if_nan(out, core, "product")
    matmul.finish(out, core, config, matmul.Part("product", columns))
    return tiles


class _OperandLoader:
    """Loads the operands so that each thread gets exactly the elements that it feeds to the tensor cores."""

    def __init__(self, out: TritonEmitter, core: Matmul, config: MatmulConfig, tile: dict[Var, TileRange]) -> None:
        self._out, self._core, self._config = out, core, config
        self._pieces = config.k // config.warps // LOADED_TERMS
        self._lines = {each: TileRange(f"{at.name}_loaded", at.start, at.size) for each, at in tile.items()}
        warps, pieces = (_WARP, config.warps, config.k // config.warps), (_PIECE, self._pieces, LOADED_TERMS)
        out.line("# A factor is loaded as (line, warp, group of lines, piece of the warp's slice, term).")
        out.line(f"terms = {_numbers(warps, pieces, (_TERM, LOADED_TERMS, 1))}")
        for variable, lines in self._lines.items():
            groups = _GROUP, lines.size // LOADED_LINES, LOADED_LINES
            out.enter_range(variable, lines, 0, _numbers((_LINE, LOADED_LINES, 1), groups))

    def load(self, number: int, step: int) -> str:
        """Issues one step's load of an operand, and returns the expression that arranges it as (warp, line, term)."""
        out, core, config = self._out, self._core, self._config
        for variable, tile_range in self._lines.items():
            out.resume(variable, tile_range)
        out.visit(core.k, TileRange(f"k_{step + 1}", Index.of(step * config.k), config.k), 1, "terms")
        name, lines = ("weights", config.n) if number == core.b else ("inputs", config.m)
        code, dtype = operand_code(out, number, core.k)
        shape = LOADED_LINES, config.warps, lines // LOADED_LINES, self._pieces
        tile = converted(out.spread(out.define(name, dtype, code), (*shape, LOADED_TERMS)), dtype, core.operands.dtype)
        # A piece has 4 pairs of terms in each of 4 threads. The tensor cores take one pair from each thread in turn.
        by_warp = config.warps, lines, config.k // config.warps
        return f"{tile}.reshape{(*shape, 4, 4, 2)}.permute(1, 2, 0, 3, 5, 4, 6).reshape{by_warp}"


def _numbers(*ranges: tuple[int, int, int]) -> str:
    """Returns an expression for the sum of several `tl.arange`s, each given as its axis, its size and its stride."""
    parts = []
    for axis, size, stride in ranges:
        if size > 1:
            place = ", ".join(":" if each == axis else "None" for each in _AXES)
            parts.append(f"tl.arange(0, {size})[{place}]" + (f" * {stride}" if stride > 1 else ""))
    return " + ".join(parts)
