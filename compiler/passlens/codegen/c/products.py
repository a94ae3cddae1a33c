"""The C schedules around a register-tiled matrix product: GEMM with convolution, and attention.

Operands of any index expression are first copied into the thread's scratch memory, a block at a time, so that the
innermost loop is always the same. Plain float32 rows, and weights packed ahead of time, are read where they are.
"""

from __future__ import annotations

from passlens.architecture import Architecture
from passlens.codegen.accumulation import summed_axis
from passlens.codegen.c.folding import fold_along
from passlens.codegen.c.language import CEmitter, type_name
from passlens.codegen.emitter import Code
from passlens.ir.index import Digit, Index, Lookup, Var, offset, unflatten
from passlens.ir.ops import Fold
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Attention, Folded, Kernel, Load, Matmul
from passlens.kernels.spaces.cpu import AttentionConfig, MatmulConfig, RegisterTile, even_block
from passlens.kernels.uses import indices_to_store, indices_under
from passlens.runtime.panels import Panels

_WIDEN_VECTOR = {
    DType.F32: "{0}",
    DType.F16: "__builtin_convertvector({0}, floats)",
    DType.BF16: "(floats)(__builtin_convertvector({0}, words) << 16)",
}
_TILE = """\
typedef f32 floats __attribute__((ext_vector_type({lanes}), aligned(4)));
typedef {stored} factors __attribute__((ext_vector_type({lanes}), aligned({size})));{words}

// sums[rows][{width}] (+)= a[rows][depth] * b[depth][{width}], with all sums in registers.
INLINE void multiply_tile(const f32 *a, i64 a_stride, const {stored} *b, f32 *sums, i64 sums_stride, i64 depth,
                          int rows, int resume, const char *ahead) {{
    floats tile[{rows}][{vectors}];
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < {vectors}; v++)
            tile[r][v] = resume ? ((floats *)(sums + r * sums_stride))[v] : 0;
    #pragma clang loop unroll_count(4)
    for (i64 k = 0; k < depth; k++) {{
        floats factor[{vectors}];
        __builtin_prefetch(ahead + k * 64, 0, 2);
        for (int v = 0; v < {vectors}; v++)
            factor[v] = {factor};
        #pragma clang loop unroll(full)
        for (int r = 0; r < rows; r++)
            for (int v = 0; v < {vectors}; v++)
                tile[r][v] += a[r * a_stride + k] * factor[v];
    }}
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < {vectors}; v++)
            ((floats *)(sums + r * sums_stride))[v] = tile[r][v];
}}

// The same for `rows` rows: whole tiles, and then the rows that the problem leaves over. Meanwhile the next
// panel, `next` elements on, is fetched into the second-level cache, a part of it by each tile.
INLINE void multiply_panel(const f32 *a, i64 a_stride, const {stored} *b, f32 *sums, i64 sums_stride, i64 depth,
                           i64 rows, int resume, i64 next) {{
    const char *ahead = (const char *)(b + next);
    i64 r = 0;
    for (; r + {rows} <= rows; r += {rows})
        multiply_tile(a + r * a_stride, a_stride, b, sums + r * sums_stride, sums_stride, depth, {rows}, resume,
                      ahead + r / {rows} % {lines} * depth * 64);{tail}
}}"""
_TAIL = """
    if (r < rows)
        multiply_tile(a + r * a_stride, a_stride, b, sums + r * sums_stride, sums_stride, depth, {0}, resume, ahead);"""


def matmul(out: CEmitter, core: Matmul, config: MatmulConfig, arch: Architecture) -> int:
    kernel, width = out.kernel, config.vectors * arch.lanes
    m, n, k = config.block(core, arch)
    counts = core.batch.extent, ceil_div(core.n.extent, n), ceil_div(core.m.extent, m)
    batch, column, row = unflatten(Index.of(Var("task", counts[0] * counts[1] * counts[2])), counts)
    out.bind(core.batch, batch)
    rows, columns = _stretch(out, core.m, row, m), _stretch(out, core.n, column, n)
    weights = _weights(kernel, core)
    _define_tile(out, config, arch, core.m.extent, DType.F32 if weights is None else kernel.buffers[weights].dtype)
    out.scratch("sums", m * n)
    plain = _plain_rows(kernel, core)
    if plain is None:
        out.scratch("a_block", m * k)
    if weights is None:
        out.scratch("b_block", k * n)

    with out.loop("k_first", 0, core.k.extent, k):
        out.line(f"const i64 k_end = lesser(k_first + {k}, {core.k.extent});")
        depths = "k_first", "k_end"
        if plain is None:
            _copy_rows(out, "a_block", core.a, (core.m, rows), (core.k, depths), k)
            a = f"a_block, {k}"
        else:
            corner = out.bound(plain.index.substitute({core.m: Index(), core.k: Index()}))
            stride = plain.index.stride(core.m)
            a = f"{kernel.buffers[plain.buffer].name} + ({out.index(corner)}) + m_first * {stride} + k_first, {stride}"
        if weights is None:
            _copy_panels(out, "b_block", core.b, (core.k, depths), (core.n, columns), k, width)
            b = f"b_block + (panel - n_first) * {k}"
        else:
            out.packings[weights] = Panels(core.batch.extent, core.n.extent, core.k.extent, width)
            start = out.index(batch * (ceil_div(core.n.extent, width) * width * core.k.extent))
            b = f"{kernel.buffers[weights].name} + {start} + panel * {core.k.extent} + k_first * {width}"
        with out.loop("panel", *columns, width):
            out.line(
                f"multiply_panel({a}, {b}, sums + panel - n_first, {n}, k_end - k_first, m_end - m_first, "
                f"k_first > 0, {core.k.extent * width if weights is not None else 0});"
            )

    def give_product(position: str) -> None:
        out.line(f"const f32 product = sums[(m - m_first) * {n} + {position} - n_first];")
        out.give(core.product, "product", *out.innermost_variables)

    summed = [store for store in kernel.stores if store.prefill is not None and summed_axis(store, core)[1] > 1]
    if each := [store for store in kernel.stores if store not in summed]:
        with out.loop("m", *rows), out.each(core.n, indices_to_store(kernel, each), columns) as position:
            give_product(position)
            out.store_all(each)
    for store in summed:
        variable, run = summed_axis(store, core)
        other, total = core.n if variable == core.m else core.m, out.fresh("block_sum")
        first, end = f"{variable}_first", f"{variable}_end"
        with (
            out.loop("run", f"{first} / {run}", f"({end} + {run - 1}) / {run}"),
            out.loop(other.name, f"{other}_first", f"{other}_end"),
        ):
            out.line(f"{type_name(kernel.buffers[store.buffer].dtype)} {total} = 0;")
            with out.loop(variable.name, f"greater({first}, run * {run})", f"lesser({end}, (run + 1) * {run})"):
                give_product("n")
                out.line(f"{total} += {out.value(store.value)};")
            out.bind(variable, Index.of(Var("run", variable.extent // run)) * run)
            out.store(store, out.index(out.bound(store.index)), Code(total))
    return counts[0] * counts[1] * counts[2]


def attention(out: CEmitter, core: Attention, config: AttentionConfig, arch: Architecture) -> int:
    """Copies one head's keys and values, then takes a register tile of queries at a time through both products."""
    kernel, width, tile = out.kernel, config.vectors * arch.lanes, config.rows
    queries = even_block(core.query.extent, config.queries, tile)
    counts = core.batch.extent, ceil_div(core.query.extent, queries)
    batch, block = unflatten(Index.of(Var("task", counts[0] * counts[1])), counts)
    out.bind(core.batch, batch)
    rows = _stretch(out, core.query, block, queries)
    depth, keys = core.depth.extent, core.key.extent
    padded_keys, padded_width = (ceil_div(side.extent, width) * width for side in (core.key, core.width))
    _define_tile(out, config, arch, core.query.extent, DType.F32)
    sizes = {"keys": depth * padded_keys, "values": keys * padded_width, "queries": tile * depth}
    for name, size in (sizes | {"scores": tile * padded_keys, "sums": tile * padded_width, "totals": tile}).items():
        out.scratch(name, size)
    _copy_panels(out, "keys", core.k, (core.depth, _whole(core.depth)), (core.key, _whole(core.key)), depth, width)
    _copy_panels(out, "values", core.v, (core.key, _whole(core.key)), (core.width, _whole(core.width)), keys, width)

    with out.loop("first", *rows, tile):
        out.line(f"const i64 end = lesser(first + {tile}, query_end);")
        _copy_rows(out, "queries", core.q, (core.query, ("first", "end")), (core.depth, _whole(core.depth)), depth)
        with out.loop("panel", 0, keys, width):
            out.line(
                f"multiply_panel(queries, {depth}, keys + panel * {depth}, scores + panel, {padded_keys}, "
                f"{depth}, end - first, 0, 0);"
            )
        with out.loop("query", "first", "end"):
            out.line(f"f32 *row = scores + (query - first) * {padded_keys};")
            _softmax_row(out, core)
        with out.loop("panel", 0, core.width.extent, width):
            out.line(
                f"multiply_panel(scores, {padded_keys}, values + panel * {keys}, sums + panel, {padded_width}, "
                f"{keys}, end - first, 0, 0);"
            )
        with out.loop("query", "first", "end"):
            out.line("const f32 total = totals[query - first], scale = 1 / total;")
            with out.each(core.width, indices_to_store(kernel, kernel.stores)) as position:
                result = f"sums[(query - first) * {padded_width} + {position}] * scale"
                out.line(f"const f32 result = {f'total > 0 ? {result} : 0' if core.zero_masked_rows else result};")
                out.give(core.result, "result", *out.innermost_variables)
                out.store_all(kernel.stores)
    return counts[0] * counts[1]


def _softmax_row(out: CEmitter, core: Attention) -> None:
    """Turns `row` from logits into weights that are not yet divided by their total."""
    largest = Folded(DType.F32, Fold.MAX, core.score, keeps_nan=False)
    with fold_along(out, "top", largest, core.key, indices_under(out.kernel, [core.score])) as (position, accumulate):
        out.line(f"const f32 logit = row[{position}];")
        out.give(core.logit, "logit", *out.innermost_variables)
        score = out.value(core.score)
        out.line(f"row[{position}] = {score};")
        accumulate(score)
    with fold_along(out, "total", Folded(DType.F32, Fold.SUM, core.score), core.key, []) as (position, accumulate):
        out.line(f"row[{position}] = exp_f32(row[{position}] - top);")
        accumulate(Code(f"row[{position}]"))
    out.line("totals[query - first] = total;")


_Stretch = tuple[str, str]


def _whole(variable: Var) -> _Stretch:
    return "0", str(variable.extent)


def _stretch(out: CEmitter, variable: Var, block: Index, size: int) -> _Stretch:
    first, end = f"{variable}_first", f"{variable}_end"
    out.line(f"const i64 {first} = {out.index(block * size)}, {end} = lesser({first} + {size}, {variable.extent});")
    return first, end


def _define_tile(out: CEmitter, config: RegisterTile, arch: Architecture, rows: int, stored: DType) -> None:
    words = f"\ntypedef u32 words __attribute__((ext_vector_type({arch.lanes})));" if stored is DType.BF16 else ""
    factor = _WIDEN_VECTOR[stored].format(f"((const factors *)b)[k * {config.vectors} + v]")
    out.definitions.append(
        _TILE.format(
            lanes=arch.lanes,
            stored=type_name(stored),
            size=stored.size,
            words=words,
            rows=config.rows,
            vectors=config.vectors,
            width=config.vectors * arch.lanes,
            lines=ceil_div(config.vectors * arch.lanes * stored.size, 64),
            factor=factor,
            tail=_TAIL.format(rows % config.rows) if rows % config.rows else "",
        )
    )


def _copy_rows(
    out: CEmitter, name: str, value: int, rows: tuple[Var, _Stretch], depth: tuple[Var, _Stretch], stride: int
) -> None:
    (row, (first_row, end_row)), (k, stretch) = rows, depth
    with out.loop(row.name, first_row, end_row), out.each(k, indices_under(out.kernel, [value]), stretch) as position:
        out.line(f"{name}[({row} - {first_row}) * {stride} + {position} - {stretch[0]}] = {out.value(value)};")


def _copy_panels(
    out: CEmitter,
    name: str,
    value: int,
    depth: tuple[Var, _Stretch],
    columns: tuple[Var, _Stretch],
    stride: int,
    width: int,
) -> None:
    """Copies a factor as panels of [stride][width]. Columns past the end are zeroed: stale bits could be denormals."""
    (k, (first_k, end_k)), (column, (first, end)) = depth, columns
    with out.loop("panel", first, end, width), out.loop(k.name, first_k, end_k):
        out.line(f"f32 *line = {name} + (panel - {first}) * {stride} + ({k} - {first_k}) * {width};")
        out.line(f"const i64 panel_end = lesser(panel + {width}, {end});")
        with out.each(column, indices_under(out.kernel, [value]), ("panel", "panel_end")) as position:
            out.line(f"line[{position} - panel] = {out.value(value)};")
        if column.extent % width:
            out.line(f"for (i64 lane = panel_end - panel; lane < {width}; lane++) line[lane] = 0;")


def _weights(kernel: Kernel, core: Matmul) -> int | None:
    """The second factor's buffer, if it is a constant [batch, n, k] that nothing else reads."""
    load = kernel.values[core.b]
    if not isinstance(load, Load) or load.guard or not kernel.buffers[load.buffer].constant:
        return None
    n, k = core.n.extent, core.k.extent
    dense = load.index == offset([Index.of(side) for side in (core.batch, core.n, core.k)], (n * k, k, 1))
    alone = sum(isinstance(other, Load) and other.buffer == load.buffer for other in kernel.values) == 1
    whole = kernel.buffers[load.buffer].size == core.batch.extent * n * k
    return load.buffer if dense and alone and whole and core.a != core.b else None


def _plain_rows(kernel: Kernel, core: Matmul) -> Load | None:
    """The first factor's load, if its rows are evenly spaced runs of float32."""
    load = kernel.values[core.a]
    if not isinstance(load, Load) or load.guard or kernel.buffers[load.buffer].dtype is not DType.F32:
        return None
    for atom in load.index.atoms():
        if isinstance(atom, Lookup) or (isinstance(atom, Digit) and {core.m, core.k} & set(atom.base.atoms())):
            return None
    return load if load.index.stride(core.k) == 1 else None
