"""Writes the loads of what an attention adds to a tile of logits: biases, masks and gathered biases."""

from __future__ import annotations

from msgspec.structs import replace

from passlens.codegen.triton import tma
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.language import TileRange, TritonEmitter
from passlens.ir.ops import Fn
from passlens.kernels.bias_loads import bias_views, transposed_gathers
from passlens.kernels.dataflow import values_under
from passlens.kernels.description import Apply, Attention, Load


def load_biases(out: TritonEmitter, core: Attention, score: int, keys_as_rows: TileRange, by_tma: bool) -> None:
    """Issues the loads that the current tile of scores needs. They then overlap the matmul of its logits."""
    if transposed := transposed_gathers(out.kernel, core, score):
        _load_transposed(out, core, transposed, keys_as_rows)
    if by_tma:
        tma.give_loads(out, bias_views(out.kernel, core, score), (core.query, core.key))
    load_early(out, [score], but=transposed)


def _load_transposed(out: TritonEmitter, core: Attention, numbers: list[int], keys_as_rows: TileRange) -> None:
    """Loads these values in tiles of keys by queries, and transposes them.

    Triton puts a warp's threads along the first axis of a gather, so that is where the addresses must be close.
    """
    queries, keys = out.tile_ranges[core.query], out.tile_ranges[core.key]
    out.enter_range(core.query, replace(queries, name=out.fresh("query_across")), 1)
    out.resume(core.key, keys_as_rows)
    for number in numbers:
        load = out.kernel.values[number]
        assert isinstance(load, Load)
        tile = out.load(load, out.index(out.bound(load.index)), out.bound_guard(load.guard))
        out.line(f"{(name := out.fresh('gathered'))} = tl.trans({tile})")
        out.give(number, name, queries.name, keys.name)
    out.resume(core.query, queries)
    out.resume(core.key, keys)


def add_bias_after_dot(out: TritonEmitter, core: Attention, score: int) -> None:
    """Writes `logit + bias`, where the score has such a sum, in a form that keeps the bias in the pipeline.

    Triton would make the bias the initial value of the dot's accumulator, and it pipelines no load that ends there.
    """
    for number in values_under(out.kernel, [score]):
        value = out.kernel.values[number]
        if isinstance(value, Apply) and value.fn is Fn.ADD and value.arguments.count(core.logit) == 1:
            logits, bias = (out.value(each) for each in sorted(value.arguments, key=lambda each: each != core.logit))
            out.line(f"{(name := out.fresh('biased'))} = tl.fma({logits}, 1.0, {bias})")
            out.give(number, name, *logits.variables, *bias.variables)
