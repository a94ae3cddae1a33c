"""The two matmuls of a flash attention that takes its heads a slice at a time, to save registers.

The usual schedule holds its queries in registers, and loads whole heads of K and V. Here an inner loop sums the logits
over slices of Q and K, as a GEMM does, so the queries are loaded again for each tile of keys. Each slice of V has an
accumulator of its own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from passlens.codegen.triton import float32_parts
from passlens.codegen.triton.language import TileRange, TritonEmitter
from passlens.codegen.triton.operands import write_operand
from passlens.ir.index import Index, Var
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Attention
from passlens.kernels.spaces.amd.compute_unit import bf16_parts
from passlens.kernels.spaces.gpu import AttentionConfig


def each_result(out: TritonEmitter, core: Attention, config: AttentionConfig) -> Iterator[str]:
    """Runs the width over each slice in turn, and yields the name of that slice's accumulator."""
    size = config.head_slices(core)[1]
    for number in range(ceil_div(core.width.extent, size)):
        out.visit(core.width, TileRange(f"width{number}", Index.of(number * size), size), 1)
        yield f"result{number}"


def start(out: TritonEmitter, core: Attention, config: AttentionConfig) -> None:
    """Writes the accumulators' zeros."""
    for result in each_result(out, core, config):
        out.line(f"{result} = tl.zeros(({config.queries}, {config.head_slices(core)[1]}), tl.float32)")


def write_query_size(out: TritonEmitter, core: Attention, config: AttentionConfig) -> None:
    """Writes `query_size`, the sum of each query's magnitudes."""
    out.line(f"query_size = tl.zeros(({config.queries}, 1), tl.float32)")
    with _each_slice_of_queries(out, core, config):
        out.line("query_size += tl.sum(tl.abs(q.to(tl.float32)), 1, keep_dims=True)")


def write_logits(out: TritonEmitter, core: Attention, config: AttentionConfig, logits: str, k: str) -> None:
    """Writes the logits of the current tile of keys, and copies the keys to the KV cache if there is one."""
    cuts = bf16_parts(core.operands, out.arch)
    out.line(f"{logits} = tl.zeros(({config.queries}, {out.tile_ranges[core.key].size}), tl.float32)")
    if cuts:
        out.line(f"{logits}_rest = tl.zeros_like({logits})")
    with _each_slice_of_queries(out, core, config) as number:
        out.tile(core.depth, config.head_slices(core)[0], 0, number, "depth_k")
        write_operand(out, k, core.k, core, (core.depth, core.key), core.depth)
        out.store_all(store for store in out.kernel.stores if store.buffer == core.key_copy)
        if cuts:
            for operand in "q", k:
                float32_parts.cut(out, operand, cuts)
            float32_parts.multiply(out, logits, "q", k, cuts)
        else:
            out.line(f"{logits} = tl.dot(q, {k}, {logits}{out.input_precision(core.operands)})")
    if cuts:
        float32_parts.add_rest(out, logits)


def add_values(out: TritonEmitter, core: Attention, config: AttentionConfig, weights: str, v: str) -> None:
    """Rescales the accumulators and adds the weighted values. Copies the values to the KV cache if there is one."""
    cuts = bf16_parts(core.operands, out.arch)
    float32_parts.cut(out, weights, cuts)
    for result in each_result(out, core, config):
        write_operand(out, v, core.v, core, (core.key, core.width), core.key)
        out.store_all(store for store in out.kernel.stores if store.buffer == core.value_copy)
        if cuts:
            float32_parts.cut(out, v, cuts)
            float32_parts.dot(out, result, weights, v, f"{result} * rescale", cuts)
        else:
            out.line(f"{result} = tl.dot({weights}, {v}, {result} * rescale{out.input_precision(core.operands)})")


@contextlib.contextmanager
def _each_slice_of_queries(out: TritonEmitter, core: Attention, config: AttentionConfig) -> Iterator[Index]:
    """Opens the loop over the depth, loads a slice of the queries as `q`, and yields the slice's number."""
    size = config.head_slices(core)[0]
    number = Var("piece", ceil_div(core.depth.extent, size))
    with out.block([f"for piece in range({number.extent}):"], "piece"):
        out.tile(core.depth, size, 1, Index.of(number), "depth_q")
        write_operand(out, "q", core.q, core, (core.query, core.depth), core.depth)
        yield Index.of(number)
