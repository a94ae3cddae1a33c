"""The GEMV schedule, for a matmul with very few rows. It is bound by loading its weights, and uses no tensor cores.

A block takes a few columns through all of K, in unrolled steps. The weights are constants, so the first steps' loads
are issued while the previous kernel is still running (PDL).
"""

from __future__ import annotations

from typing import Protocol, TypeVar

from passlens.codegen.emitter import Code
from passlens.codegen.triton import deinterleave
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.gemv_quantised import QuantisedSteps
from passlens.codegen.triton.language import TileRange, TritonEmitter, converted
from passlens.codegen.triton.operands import operand_code
from passlens.ir.index import Index, Var, unflatten
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import is_constant, is_gathered
from passlens.kernels.description import Matmul, Store
from passlens.kernels.quantised_weights import terms_in_a_run
from passlens.kernels.spaces.gpu import MatmulConfig

_VECTOR = 8  # consecutive elements along K that one thread holds, and so can add up alone
_LoadedT = TypeVar("_LoadedT")


class _Steps(Protocol[_LoadedT]):
    """The two halves of a step along K, which differ between float and quantised weights."""

    def load(self, step: int) -> _LoadedT:
        """Issues the loads of a step's weights."""

    def multiply(self, step: int, loaded: _LoadedT, sums: list[str]) -> None:
        """Adds the step's terms to each row's accumulator, which is a tile with a line for each column."""


def gemv(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> int:
    """Writes the GEMV with its epilogue, and returns the number of blocks."""
    tiles = ceil_div(core.n.extent, config.n)
    block = Index.of(Var("block", core.batch.extent * tiles))
    if is_gathered(out.kernel, core.b):
        # Tokens that chose the same expert then read its weights together, so that they share them in the L2 cache.
        tile, batch = unflatten(block, (tiles, core.batch.extent))
    else:
        batch, tile = unflatten(block, (core.batch.extent, tiles))
    out.bind(core.batch, batch)
    out.tile(core.n, config.n, 0, tile)
    if run := terms_in_a_run(out.kernel, core):
        _write_steps(out, core, config, QuantisedSteps(out, core, config, run))
    else:
        _write_steps(out, core, config, _PlainSteps(out, core, config))
    return core.batch.extent * tiles


def _write_steps(out: TritonEmitter, core: Matmul, config: MatmulConfig, steps: _Steps[_LoadedT]) -> None:
    count = ceil_div(core.k.extent, config.k)
    ahead = min(config.stages, count) if is_constant(out.kernel, core.b) else 0
    weights = [steps.load(step) for step in range(ahead)]
    out.await_inputs(release_next=True)
    deinterleave.go_to_results(out, core, out.tile_ranges[core.n], 0)
    rows = range(core.m.extent)
    for row in rows:
        out.bind(core.m, Index.of(row))
        load_early(out, (store.value for store in out.kernel.stores))

    sums = [out.fresh("sums") for _ in rows]
    for step in range(count):
        if step >= ahead:
            weights.append(steps.load(step))
        steps.multiply(step, weights[step], sums)
    for row, name in zip(rows, sums, strict=True):
        out.bind(core.m, Index.of(row))
        _finish(out, core, name)


class _PlainSteps:
    """Writes the loads and the multiply-adds of each step, for weights that are not unpacked from words."""

    def __init__(self, out: TritonEmitter, core: Matmul, config: MatmulConfig) -> None:
        self._out, self._core, self._config = out, core, config

    def _go_to(self, step: int) -> None:
        size = self._config.k
        self._out.visit(self._core.k, TileRange(f"k_{step + 1}", Index.of(step * size), size), 1)

    def load(self, step: int) -> tuple[Code, DType]:
        self._go_to(step)
        code, dtype = operand_code(self._out, self._core.b, self._core.k)
        return self._out.define("weights", dtype, code), dtype

    def multiply(self, step: int, loaded: tuple[Code, DType], sums: list[str]) -> None:
        out, core, config = self._out, self._core, self._config
        self._go_to(step)
        b = self._widened("b", *loaded)
        for row, name in enumerate(sums):
            out.bind(core.m, Index.of(row))
            terms = f"{out.spread(b, (config.n, config.k))} * {self._widened('a', *operand_code(out, core.a, core.k))}"
            if core.skips_zero_weights:
                terms = f"tl.where({b} == 0.0, 0.0, {terms})"
            partial = f"tl.sum(({terms}).reshape({config.n}, {config.k // _VECTOR}, {_VECTOR}), 2)"
            out.line(f"{name} += {partial}" if step else f"{name} = {partial}")

    def _widened(self, hint: str, code: Code, dtype: DType) -> Code:
        """Rounds an operand as the tensor cores would, so that all schedules agree, and then widens it."""
        operand_type, sums = self._core.operands.dtype, self._core.operands.accumulator
        text = converted(converted(self._out.tensor(code), dtype, operand_type), operand_type, sums)
        return self._out.define(hint, sums, Code(text, code.variables))


def _finish(out: TritonEmitter, core: Matmul, sums: str) -> None:
    columns, accumulator = out.tile_ranges[core.column], out.fresh("product")
    out.line(f"{accumulator} = tl.sum({sums}, 1, keep_dims=True)")
    if core.interleaving:
        names = deinterleave.split(out, accumulator, (columns.size, 1), core.interleaved_count)
        for number, name in zip(core.interleaving.accumulators, names, strict=True):
            out.give(number, name, columns.name)
    else:
        out.give(core.accumulator, accumulator, columns.name)
    for store in out.kernel.stores:
        if store.initial_value is not None and core.column not in store.index.atoms():
            _add_columns(out, store, columns)
        else:
            out.store_all([store])


def _add_columns(out: TritonEmitter, store: Store, columns: TileRange) -> None:
    terms = out.spread(out.value(store.value), (columns.size, 1))
    if inside := out.limit(columns.name):
        terms = f"tl.where({inside}, {terms}, 0.0)"
    out.masked_store(store, out.index(out.bound(store.index)), Code(f"tl.sum({terms})"), None)
