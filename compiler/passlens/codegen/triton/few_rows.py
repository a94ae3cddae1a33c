"""The Triton schedule of a product with a few rows, which only waits for its weights and needs no matrix cores.

A block takes a few columns through the whole sum, in steps that are written out. The first steps' weights are
constants, so their loads are issued while the kernel before this one is still running.
"""

from __future__ import annotations

from passlens.codegen.emitter import Code
from passlens.codegen.triton import pieces
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.factors import factor
from passlens.codegen.triton.language import Stretch, TritonEmitter, converted
from passlens.ir.index import Index, Var, unflatten
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Load, Matmul
from passlens.kernels.spaces.gpu import MatmulConfig
from passlens.kernels.uses import values_under

_VECTOR = 8  # neighbouring terms that one thread holds, and so can add up alone


def stream_weights(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> int:
    tiles = ceil_div(core.n.extent, config.n)
    batch, tile = unflatten(Index.of(Var("block", core.batch.extent * tiles)), (core.batch.extent, tiles))
    out.bind(core.batch, batch)
    out.tile(core.n, config.n, 0, tile)
    steps = ceil_div(core.k.extent, config.k)
    ahead = min(config.stages, steps) if _is_constant(out, core.b) else 0
    weights = [_load_weights(out, core, config, step) for step in range(ahead)]
    out.await_inputs(release_next=True)
    pieces.go_to_results(out, core, out.stretches[core.n], 0)
    rows = range(core.m.extent)
    for row in rows:
        out.bind(core.m, Index.of(row))
        load_early(out, (store.value for store in out.kernel.stores))

    sums = [out.fresh("sums") for _ in rows]
    for step in range(steps):
        if step >= ahead:
            weights.append(_load_weights(out, core, config, step))
        _go_to_step(out, core, config, step)
        b = _widened(out, "b", *weights[step], core)
        for row, name in zip(rows, sums, strict=True):
            out.bind(core.m, Index.of(row))
            a = _widened(out, "a", *factor(out, core.a, core.k), core)
            terms = f"{out.spread(b, (config.n, config.k))} * {a}"
            partial = f"tl.sum(({terms}).reshape({config.n}, {config.k // _VECTOR}, {_VECTOR}), 2)"
            out.line(f"{name} += {partial}" if step else f"{name} = {partial}")
    for row, name in zip(rows, sums, strict=True):
        out.bind(core.m, Index.of(row))
        _finish(out, core, name)
    return core.batch.extent * tiles


def _is_constant(out: TritonEmitter, number: int) -> bool:
    values = (out.kernel.values[each] for each in values_under(out.kernel, [number]))
    return all(out.kernel.buffers[value.buffer].constant for value in values if isinstance(value, Load))


def _go_to_step(out: TritonEmitter, core: Matmul, config: MatmulConfig, step: int) -> None:
    out.visit(core.k, Stretch(f"k_{step + 1}", Index.of(step * config.k), config.k), 1)


def _load_weights(out: TritonEmitter, core: Matmul, config: MatmulConfig, step: int) -> tuple[Code, DType]:
    _go_to_step(out, core, config, step)
    code, dtype = factor(out, core.b, core.k)
    return out.define("weights", dtype, code), dtype


def _widened(out: TritonEmitter, hint: str, code: Code, dtype: DType, core: Matmul) -> Code:
    """Rounded as the matrix cores would round it, so that the result does not depend on the schedule."""
    narrow = core.operands.dtype
    text = converted(converted(out.tensor(code), dtype, narrow), narrow, core.operands.sums)
    return out.define(hint, core.operands.sums, Code(text, code.variables))


def _finish(out: TritonEmitter, core: Matmul, sums: str) -> None:
    columns, product = out.stretches[core.column], out.fresh("product")
    out.line(f"{product} = tl.sum({sums}, 1, keep_dims=True)")
    if core.pieces:
        names = pieces.split(out, product, (columns.size, 1), core.piece_count)
        for number, name in zip(core.pieces.products, names, strict=True):
            out.give(number, name, columns.name)
    else:
        out.give(core.product, product, columns.name)
    out.store_all(out.kernel.stores)
