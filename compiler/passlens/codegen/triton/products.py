"""The Triton schedules that use the matrix cores: GEMM with implicit-GEMM convolution, and flash attention."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passlens.codegen.accumulation import summed_axis
from passlens.codegen.emitter import Code, joined
from passlens.codegen.triton import tma
from passlens.codegen.triton.epilogue import load_early, shorten_gelu
from passlens.codegen.triton.language import Stretch, TritonEmitter, converted, type_name
from passlens.ir.index import ZERO, Bound, Index, Var, unflatten
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Attention, Load, Matmul, Store
from passlens.kernels.spaces.gpu import SLICE_WIDTH, AttentionConfig, MatmulConfig, Tma, head_tile
from passlens.kernels.strided import StridedArray, epilogue_views, factor_view

# Blocks that run at the same time cover this many rows of tiles, so that they share both operands in the L2 cache.
_BAND_HEIGHTS = (8, 7, 6, 5, 4, 3, 2, 1)
_CACHED_ELEMENTS = 1 << 22  # a lesser second factor this small stays in that cache, so the first is read in order
_EARLY_LOAD_AREA = 64 * 128  # a larger tile has no registers to spare for its epilogue's operands
_LOG2_E = 1.442695041  # applied after the shift: a mask of -3.4e38 times this would be -inf
_MAX_RUNS = 4  # of a split sum in one tile; beyond that, each element is added on its own


@dataclass(frozen=True)
class _Part:
    """Some of a tile's columns, and the name of their sums."""

    product: str
    stretch: Stretch


def matmul(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> int:
    rows, columns = ceil_div(core.m.extent, config.m), ceil_div(core.n.extent, config.n)
    tiles = core.batch.extent * rows * columns
    grid = min(tiles, config.persist * out.arch.units or tiles)
    cached = config.tma and core.m.extent >= core.n.extent and core.n.extent * core.k.extent <= _CACHED_ELEMENTS
    band = 1 if cached else next(height for height in _BAND_HEIGHTS if rows % height == 0)
    # Flattened, the loads of a block's next tile are in flight during this one's epilogue.
    each_tile = out.block([f"for tile in tl.range(block, {tiles}, {grid}, flatten=True):"], "tile")
    with each_tile if grid < tiles else contextlib.nullcontext():
        number = Index.of(Var("tile" if grid < tiles else "block", tiles))
        batch, bands, column, row = unflatten(number, (core.batch.extent, rows // band, columns, band))
        out.bind(core.batch, batch)
        out.tile(core.m, config.m, 0, bands * band + row)
        parts = _parts(column * config.n, config.n)
        for part in parts:
            out.stretch(core.n, part.stretch, 1)
        _multiply(out, core, config, parts)
        for part in parts:
            for piece in _sliced(out, core, part) if config.persist else [part]:
                _finish(out, core, config, piece)
    return grid


def _parts(start: Index, size: int) -> list[_Part]:
    """Triton's tiles are powers of two, so a width of 192 is two products.

    The wide one is last: the matrix cores then have more to work on while the loop issues its loads.
    """
    if size == power_of_two(size):
        return [_Part("product", Stretch("n", start, size))]
    narrow = size // 3
    return [
        _Part("product_narrow", Stretch("n_narrow", start + 2 * narrow, narrow)),
        _Part("product", Stretch("n", start, 2 * narrow)),
    ]


def _multiply(out: TritonEmitter, core: Matmul, config: MatmulConfig, parts: Sequence[_Part]) -> None:
    out.lanes("k_a", config.k, 1)
    out.lanes("k_b", config.k, 0)
    for part in parts:
        out.resume(core.n, part.stretch)
        if config.m * config.n <= _EARLY_LOAD_AREA and not config.persist:
            load_early(out, (store.value for store in out.kernel.stores), _tile_loads(out, core, config))
        out.line(f"{part.product} = tl.zeros(({config.m}, {part.stretch.size}), tl.float32)")
    steps = ceil_div(core.k.extent, config.k)
    by_tma = bool(config.tma) and config.is_pipelined(steps)
    with _steps(out, steps) as step:
        out.step_through(core.k, step, Var("k_a", config.k))
        _factor(out, "a", core.a, core, (core.m, core.k), core.k, by_tma)
        out.step_through(core.k, step, Var("k_b", config.k))
        factors = {part.product: part.product.replace("product", "b") for part in parts}
        for part in parts:
            out.resume(core.n, part.stretch)
            _factor(out, factors[part.product], core.b, core, (core.k, core.n), core.k, by_tma)
        for product, b in factors.items():
            out.line(f"{product} = tl.dot(a, {b}, {product}{out.input_precision(core.operands)})")


def _sliced(out: TritonEmitter, core: Matmul, part: _Part) -> Iterator[_Part]:
    """A persistent block's pipeline keeps its shared memory, so results leave through a small buffer beside it."""
    stretch, half = part.stretch, part.stretch.size // 2
    if stretch.size <= SLICE_WIDTH:
        yield part
        return
    left, right = out.fresh("columns"), out.fresh("columns")
    out.line(
        f"{left}, {right} = {part.product}.reshape({out.stretches[core.m].size}, 2, {half}).permute(0, 2, 1).split()"
    )
    for product, start in ((left, stretch.start), (right, stretch.start + half)):
        piece = _Part(product, Stretch(out.fresh("n"), start, half))
        out.stretch(core.n, piece.stretch, 1)
        yield from _sliced(out, core, piece)


def _tile_loads(out: TritonEmitter, core: Matmul, config: MatmulConfig) -> dict[int, StridedArray]:
    return epilogue_views(out.kernel, core) if config.tma == Tma.ALL else {}


def _finish(out: TritonEmitter, core: Matmul, config: MatmulConfig, part: _Part) -> None:
    """The epilogue and the stores."""
    tile = core.m, core.n
    out.resume(core.n, part.stretch)
    out.give(core.product, part.product, "m", part.stretch.name)
    if views := _tile_loads(out, core, config):
        load_early(out, (store.value for store in out.kernel.stores), views)
        tma.give_loads(out, views, tile)
    shorten_gelu(out)
    for store in out.kernel.stores:
        variable, run = summed_axis(store, core)
        if store.prefill is None and config.tma == Tma.ALL:
            tma.store(out, store, core.batch, tile)
        elif store.prefill is None or run * _MAX_RUNS < out.stretches[variable].size or run == 1:
            out.store_all([store])
        else:
            _sum_tile(out, store, core, variable, run)


def _sum_tile(out: TritonEmitter, store: Store, core: Matmul, variable: Var, run: int) -> None:
    """Sums the tile along one variable, for each run of it that shares an address, and adds those sums to memory."""
    other, axis = (out.stretches[core.n], 0) if variable == core.m else (out.stretches[core.m], 1)
    stretch, runs = out.stretches[variable], variable.extent // run
    aligned = runs == 1 or (run % stretch.size == 0 and stretch.start % stretch.size == ZERO)
    for number in range(1 if aligned else min(ceil_div(stretch.size - 1, run) + 1, runs)):
        which = stretch.start // run + number
        within = None if aligned else f"{stretch.name} // {run} == {out.index(which)}"
        chosen = " & ".join(f"({test})" for test in (out.limit(stretch.name), within) if test)
        terms, name = out.value(store.value), out.fresh("tile_sum")
        out.line(f"{name} = tl.sum({f'tl.where({chosen}, {terms}, 0.0)' if chosen else terms}, {axis}, keep_dims=True)")
        index = out.index(out.bound(store.index).substitute({Var(stretch.name, variable.extent): which * run}))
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
    _factor(out, "q", core.q, core, (core.query, core.depth), core.depth)
    out.tile(core.depth, depth, 0, ZERO, "depth_k")
    out.tile(core.width, width, 1, ZERO)
    out.line(
        f'top = tl.full(({queries}, 1), float("-inf"), tl.float32)',
        f"total = tl.zeros(({queries}, 1), tl.float32)",
        f"result = tl.zeros(({queries}, {width}), tl.float32)",
    )
    # Whole tiles need no mask. The keys that are left over get a tile no larger than they need, and go first, so that
    # they are loaded together with the queries.
    whole, rest = divmod(core.key.extent, keys)
    if rest:
        _attend(out, core, "last_", head_tile(rest), Index.of(whole * keys // head_tile(rest)), by_tma=False)
    if whole:
        with _steps(out, whole) as step:
            _attend(out, core, "", keys, Index.of(step), by_tma=bool(config.tma) and whole > 1)
    quotient = "result * (1.0 / total)"
    out.line(f"result = tl.where(total > 0.0, {quotient}, 0.0)" if core.zero_masked_rows else f"result = {quotient}")
    out.give(core.result, "result", "query", "width")
    if config.tma == Tma.ALL:
        for store in out.kernel.stores:
            tma.store(out, store, core.batch, (core.query, core.width))
    else:
        out.store_all(out.kernel.stores)
    return grid


def _attend(out: TritonEmitter, core: Attention, prefix: str, keys: int, block: Index, by_tma: bool) -> None:
    """Takes one tile of keys into the running sums."""
    # Triton would carry a name that it has seen through the loop, and refuse its change of shape.
    name, k, v, weights = (prefix + each for each in ("key", "k", "v", "weights"))
    precision = out.input_precision(core.operands)
    out.tile(core.key, keys, 0, block, f"{name}_v")
    _factor(out, v, core.v, core, (core.key, core.width), core.key, by_tma)
    out.tile(core.key, keys, 1, block, name)
    _factor(out, k, core.k, core, (core.depth, core.key), core.depth, by_tma)
    logits = out.fresh("logits")
    load_early(out, [core.score])
    out.line(f"{logits} = tl.dot(q, {k}{precision})")
    out.give(core.logit, logits, "query", name)
    scores = out.value(core.score).text
    if inside := out.limit(name):
        out.line(f'{prefix}scores = tl.where({inside}, {scores}, float("-inf"))')
        scores = f"{prefix}scores"
    out.line(
        f"new_top = tl.maximum(top, tl.max({scores}, 1, keep_dims=True))",
        'shift = tl.where(new_top == float("-inf"), 0.0, new_top)  # every key so far may be masked',
        f"{weights} = tl.exp2(({scores} - shift) * {_LOG2_E})",
        f"rescale = tl.exp2((top - shift) * {_LOG2_E})",
        f"total = total * rescale + tl.sum({weights}, 1, keep_dims=True)",
        f"result = tl.dot({weights}.to({type_name(core.operands.dtype)}), {v}, result * rescale{precision})",
        "top = new_top",
    )


@contextlib.contextmanager
def _steps(out: TritonEmitter, count: int) -> Iterator[Var]:
    with out.block([f"for step in range({count}):"], "step") if count > 1 else contextlib.nullcontext():
        yield Var("step", count)


def _factor(
    out: TritonEmitter,
    name: str,
    number: int,
    core: Matmul | Attention,
    tile: tuple[Var, Var],
    over: Var,
    by_tma: bool = False,
) -> None:
    """Writes one factor's tile, which is zero where the variable that is summed `over` leaves the problem.

    Only loads in a pipelined loop should be `by_tma`: elsewhere each is waited for before the next is issued.
    """
    if by_tma and (text := tma.load(out, name, factor_view(out.kernel, number, core.operands, core.batch, tile), tile)):
        out.line(f"{name} = {text}")
        return
    value, summed = out.kernel.values[number], out.stretches[over].name
    if isinstance(value, Load) and value.fill == 0:
        code, dtype = out.stored_load(value, summed), out.kernel.buffers[value.buffer].dtype
    else:
        code, dtype = out.value(number), value.dtype
        if inside := out.limit(summed):
            code = Code(f"tl.where({inside}, {code}, 0.0)", code.variables | inside.variables)
    whole = out.spread(code, (out.stretches[tile[0]].size, out.stretches[tile[1]].size))
    out.line(f"{name} = {converted(whole, dtype, core.operands.dtype)}")
