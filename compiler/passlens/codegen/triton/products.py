"""The Triton schedules that use the matrix cores: GEMM with implicit-GEMM convolution, and flash attention."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from passlens.codegen.accumulation import summed_axis
from passlens.codegen.emitter import Code, joined
from passlens.codegen.triton.epilogue import load_early, shorten_gelu
from passlens.codegen.triton.language import TritonEmitter, type_name
from passlens.ir.index import ZERO, Bound, Index, Var, unflatten
from passlens.ir.ops import Operands
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Attention, Load, Matmul, Store
from passlens.kernels.spaces.gpu import AttentionConfig, MatmulConfig, head_tile

# Blocks that run at the same time cover this many rows of tiles, so that they share both operands in the L2 cache.
_BAND_HEIGHTS = (8, 7, 6, 5, 4, 3, 2, 1)
_EARLY_LOAD_AREA = 64 * 128  # a larger tile has no registers to spare for its epilogue's operands
_LOG2_E = 1.442695041  # applied after the shift: a mask of -3.4e38 times this would be -inf
_MAX_RUNS = 4  # of a split sum in one tile; beyond that, each element is added on its own


def matmul(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> int:
    rows, columns = ceil_div(core.m.extent, config.m), ceil_div(core.n.extent, config.n)
    band = next(height for height in _BAND_HEIGHTS if rows % height == 0)
    grid = core.batch.extent * rows * columns
    counts = core.batch.extent, rows // band, columns, band
    batch, bands, column, row = unflatten(Index.of(Var("block", grid)), counts)
    out.bind(core.batch, batch)
    out.tile(core.m, config.m, 0, bands * band + row)
    out.tile(core.n, config.n, 1, column)
    out.lanes("k_a", config.k, 1)
    out.lanes("k_b", config.k, 0)
    if config.m * config.n <= _EARLY_LOAD_AREA:
        load_early(out, (store.value for store in out.kernel.stores))
    out.line(f"product = tl.zeros(({config.m}, {config.n}), tl.float32)")
    with _steps(out, ceil_div(core.k.extent, config.k)) as step:
        out.step_through(core.k, step, Var("k_a", config.k))
        _factor(out, "a", core.a, core.operands, (config.m, config.k), "k_a")
        out.step_through(core.k, step, Var("k_b", config.k))
        _factor(out, "b", core.b, core.operands, (config.k, config.n), "k_b")
        out.line(f"product = tl.dot(a, b, product{out.input_precision(core.operands)})")
    out.give(core.product, "product", "m", "n")
    shorten_gelu(out)
    starts = {core.m: (bands * band + row) * config.m, core.n: column * config.n}
    for store in out.kernel.stores:
        variable, run = summed_axis(store, core)
        size = config.m if variable == core.m else config.n
        if store.prefill is None or run * _MAX_RUNS < size or run == 1:
            out.store_all([store])
        else:
            _sum_tile(out, store, core, variable, starts[variable], size, run)
    return grid


def _sum_tile(out: TritonEmitter, store: Store, core: Matmul, variable: Var, start: Index, size: int, run: int) -> None:
    """Sums the tile along one variable, for each run of it that shares an address, and adds those sums to memory."""
    other, axis = (core.n, 0) if variable == core.m else (core.m, 1)
    runs = variable.extent // run
    aligned = run % size == 0 or runs == 1
    for number in range(1 if aligned else min(ceil_div(size - 1, run) + 1, runs)):
        which = start // run + number
        within = None if aligned else f"{variable} // {run} == {out.index(which)}"
        chosen = " & ".join(f"({test})" for test in (out.limit(variable.name), within) if test)
        terms, name = out.value(store.value), out.fresh("tile_sum")
        out.line(f"{name} = tl.sum({f'tl.where({chosen}, {terms}, 0.0)' if chosen else terms}, {axis}, keep_dims=True)")
        index = out.index(out.bound(store.index).substitute({variable: which * run}))
        tests = [test for test in (out.limit(other.name), out.condition([Bound(which, runs)])) if test]
        mask = joined(" & ".join(map(str, tests)), tests) if tests else None
        out.masked_store(store, index, Code(name, frozenset([other.name])), mask)


def attention(out: TritonEmitter, core: Attention, config: AttentionConfig) -> int:
    """Takes the keys a tile at a time, and rescales the running sums whenever a row's maximum grows."""
    queries, keys = config.queries, config.keys
    depth, width = head_tile(core.depth.extent), head_tile(core.width.extent)
    blocks = ceil_div(core.query.extent, queries)
    grid = core.batch.extent * blocks
    batch, block = unflatten(Index.of(Var("block", grid)), (core.batch.extent, blocks))
    out.bind(core.batch, batch)
    out.tile(core.query, queries, 0, block)
    out.tile(core.depth, depth, 1, ZERO, "depth_q")
    _factor(out, "q", core.q, core.operands, (queries, depth), "depth_q")
    out.tile(core.depth, depth, 0, ZERO, "depth_k")
    out.tile(core.width, width, 1, ZERO)
    out.line(
        f'top = tl.full(({queries}, 1), float("-inf"), tl.float32)',
        f"total = tl.zeros(({queries}, 1), tl.float32)",
        f"result = tl.zeros(({queries}, {width}), tl.float32)",
    )
    # Whole tiles need no mask, and the keys that are left over get a tile no larger than they need.
    whole, rest = divmod(core.key.extent, keys)
    if whole:
        with _steps(out, whole) as step:
            _attend(out, core, queries, "key", keys, Index.of(step))
    if rest:
        _attend(out, core, queries, "last_key", head_tile(rest), Index.of(whole * keys // head_tile(rest)))
    quotient = "result * (1.0 / total)"
    out.line(f"result = tl.where(total > 0.0, {quotient}, 0.0)" if core.zero_masked_rows else f"result = {quotient}")
    out.give(core.result, "result", "query", "width")
    out.store_all(out.kernel.stores)
    return grid


def _attend(out: TritonEmitter, core: Attention, queries: int, name: str, keys: int, block: Index) -> None:
    """Takes one tile of keys into the running sums."""
    depth, width, precision = (
        head_tile(core.depth.extent),
        head_tile(core.width.extent),
        out.input_precision(core.operands),
    )
    for axis, variable in enumerate((f"{name}_v", name)):
        out.tile(core.key, keys, axis, block, variable)
        out.line(*[f"{variable} += {block.constant * keys}"] * bool(block.constant))
        if axis == 0:
            _factor(out, "v", core.v, core.operands, (keys, width), variable)
    _factor(out, "k", core.k, core.operands, (depth, keys), "depth_k")
    logits = out.fresh("logits")
    load_early(out, [core.score])
    out.line(f"{logits} = tl.dot(q, k{precision})")
    out.give(core.logit, logits, "query", name)
    scores = out.value(core.score).text
    if inside := out.limit(name):
        scores = f'tl.where({inside}, {scores}, float("-inf"))'
    out.line(
        f"scores = {scores}",
        "new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))",
        'shift = tl.where(new_top == float("-inf"), 0.0, new_top)  # every key so far may be masked',
        f"weights = tl.exp2((scores - shift) * {_LOG2_E})",
        f"rescale = tl.exp2((top - shift) * {_LOG2_E})",
        "total = total * rescale + tl.sum(weights, 1, keep_dims=True)",
        f"result = tl.dot(weights.to({type_name(core.operands.dtype)}), v, result * rescale{precision})",
        "top = new_top",
    )


@contextlib.contextmanager
def _steps(out: TritonEmitter, count: int) -> Iterator[Var]:
    with out.block([f"for step in range({count}):"], "step") if count > 1 else contextlib.nullcontext():
        yield Var("step", count)


def _factor(
    out: TritonEmitter, name: str, number: int, operands: Operands, shape: tuple[int, int], summed: str
) -> None:
    """Writes one factor's tile, which is zero where the summed variable leaves the problem."""
    value = out.kernel.values[number]
    if isinstance(value, Load) and value.fill == 0:
        code, dtype = out.stored_load(value, summed), out.kernel.buffers[value.buffer].dtype
    else:
        code, dtype = out.value(number), value.dtype
        if inside := out.limit(summed):
            code = Code(f"tl.where({inside}, {code}, 0.0)", code.variables | inside.variables)
    rounding = f".to({type_name(operands.dtype)})" * (dtype is not operands.dtype)
    out.line(f"{name} = {out.spread(code, shape)}{rounding}")
