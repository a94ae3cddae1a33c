"""Writes the loads of what an attention adds to a tile of logits: biases, masks and gathered biases."""

from __future__ import annotations

from msgspec.structs import replace

from passlens.codegen.emitter import Code
from passlens.codegen.triton import tma
from passlens.codegen.triton.epilogue import load_early
from passlens.codegen.triton.language import TileRange, TritonEmitter
from passlens.ir.index import Index, Var
from passlens.ir.ops import Fn
from passlens.kernels.bias_loads import bias_views, grid_loads, transposed_gathers
from passlens.kernels.dataflow import values_under
from passlens.kernels.description import Apply, Attention, Load


def load_biases(
    out: TritonEmitter, core: Attention, score: int, keys_as_rows: TileRange, most_keys: int, by_tma: bool
) -> None:
    """Issues the loads that the current tile of scores needs. They then overlap the matmul of its logits.

    `most_keys` is the size of every tile of keys but the last.
    """
    if transposed := transposed_gathers(out.kernel, core, score):
        _load_transposed(out, core, transposed, keys_as_rows)
    if by_grid := grid_loads(out.kernel, core, score, most_keys):
        _load_by_grid(out, core, by_grid)
    if by_tma:
        tma.give_loads(out, bias_views(out.kernel, core, score), (core.query, core.key))
    load_early(out, [score], but=transposed)


def _load_by_grid(out: TritonEmitter, core: Attention, numbers: list[int]) -> None:
    """Loads these values with the key split into its tile and its place there.

    A load by the key's row is then one number for each query, and a load by its column moves out of the loop.
    """
    queries, keys = out.tile_ranges[core.query], out.tile_ranges[core.key]
    places = out.define("key_in_tile", None, Code(f"tl.arange(0, {keys.size})[None, :]"))
    out.bind(core.key, keys.start + Index.of(Var(places.text, keys.size)))
    for number in numbers:
        load = out.kernel.values[number]
        assert isinstance(load, Load)
        tile = out.define("bias", load.dtype, out.load(load, out.index(out.bound(load.index)), ()))
        out.give(number, tile.text, queries.name, keys.name)
    out.resume(core.key, keys)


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
