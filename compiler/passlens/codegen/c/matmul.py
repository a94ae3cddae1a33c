"""The C schedules that use the matmul microkernel: GEMM, convolution as an implicit GEMM, and attention.

Operands with any index expression are first packed into the thread's scratch memory, a cache block at a time, so that
the innermost loop is always the same. Plain float32 rows, and weights packed ahead of time, are read in place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.architecture import Architecture
from passlens.codegen.accumulation import summed_axis
from passlens.codegen.c.language import CEmitter, type_name
from passlens.codegen.c.padding import each_needed, gaps_of, needed_end, needed_interval, return_if_unneeded
from passlens.codegen.c.register_tile import Arithmetic, define_tile, float_arithmetic, integer_arithmetic
from passlens.codegen.c.vector_reduce import vector_reduce
from passlens.codegen.emitter import Code
from passlens.ir.index import Digit, Index, Lookup, Var, flatten, offset, unflatten
from passlens.ir.ops import Operands, ReduceOp
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import indices_to_store, indices_under
from passlens.kernels.description import Attention, Kernel, Load, Matmul, Reduced, VariableLimit
from passlens.kernels.spaces.cpu import AttentionConfig, MatmulConfig, even_block
from passlens.runtime.panels import Panels


def matmul(out: CEmitter, core: Matmul, config: MatmulConfig, arch: Architecture) -> int:
    """Writes a cache-blocked GEMM with its epilogue, and returns the number of tasks."""
    kernel, width = out.kernel, config.vectors * arch.lanes
    m, n, k = config.block(core, arch)
    counts = core.batch.extent, ceil_div(core.n.extent, n), ceil_div(core.m.extent, m)
    batch, column, row = unflatten(Index.of(Var("task", counts[0] * counts[1] * counts[2])), counts)
    out.bind(core.batch, batch)
    return_if_unneeded(out, core.batch, batch)
    # The rows of a padded batch of sequences are packed as they are copied, so that no tile multiplies the gaps.
    gaps = [] if kernel.accumulates or core.skips_zero_weights else gaps_of(kernel, core.m)
    rows = _interval(out, core.m, row, m, config.rows, arch.units // math.gcd(arch.units, counts[0] * counts[1]), gaps)
    columns = _interval(out, core.n, column, n, width)
    weights = _weights(kernel, core)
    if core.operands is Operands.I8:
        arithmetic = integer_arithmetic(arch)
    else:
        arithmetic = float_arithmetic(DType.F32 if weights is None else kernel.buffers[weights].dtype, arch)
    define_tile(out, config, arch, core.m.extent, arithmetic)
    terms = arithmetic.terms
    stride = ceil_div(k, terms) * terms
    out.scratch("sums", m * n, arithmetic.sums)
    plain = None if gaps else _plain_rows(kernel, core)
    if plain is None:
        out.scratch("a_block", m * stride, arithmetic.first)
    if weights is None:
        out.scratch("b_block", stride * n, arithmetic.second)
    if arithmetic.shifts_second:
        out.scratch("row_sums", m, DType.I32)

    with out.loop("k_first", 0, core.k.extent, k):
        out.line(f"const i64 k_end = lesser(k_first + {k}, {core.k.extent});")
        depths = "k_first", "k_end"
        steps = "k_end - k_first" if terms == 1 else f"(k_end - k_first + {terms - 1}) / {terms}"
        if plain is None:
            _copy_rows(out, "a_block", core.a, (core.m, rows), (core.k, depths), stride, gaps)
            _finish_rows(out, core, arithmetic, stride)
            a = f"({type_name(arithmetic.sums)} *)a_block, {stride // terms}"
        else:
            corner = out.index(out.bound(plain.index.substitute({core.m: Index(), core.k: Index()})))
            between = plain.index.stride(core.m)
            a = f"{kernel.buffers[plain.buffer].name} + ({corner}) + m_first * {between} + k_first, {between}"
        if weights is None:
            _copy_panels(out, "b_block", core.b, (core.k, depths), (core.n, columns), stride, width, arithmetic)
            b, ahead = f"b_block + (panel - n_first) * {stride}", 0
        else:
            packing = Panels(core.batch.extent, core.n.extent, core.k.extent, width, terms, arithmetic.shifts_second)
            out.packings[weights], ahead = packing, packing.depth * width
            start = out.index(batch * math.prod(packing.shape[1:]))
            b = f"{kernel.buffers[weights].name} + {start} + panel * {packing.depth} + k_first * {width}"
        with out.loop("panel", *columns, width):
            out.line(
                f"multiply_panel({a}, {b}, sums + panel - n_first, {n}, {steps}, m_end - m_first, "
                f"k_first > 0, {ahead});"
            )

    if core.skips_zero_weights:
        _recompute_nans(out, core, n, batch)

    def give_accumulator(position: str, place: str = "m") -> None:
        shift = f" - 128 * row_sums[{place} - m_first]" if arithmetic.shifts_second else ""
        out.line(f"const {arithmetic.sums} product = sums[({place} - m_first) * {n} + {position} - n_first]{shift};")
        out.give(core.accumulator, "product", *out.innermost_variables)

    summed = [store for store in kernel.stores if store.initial_value is not None and summed_axis(store, core)[1] > 1]
    if each := [store for store in kernel.stores if store not in summed]:
        with (
            each_needed(out, core.m, rows, gaps) as place,
            out.each(core.n, indices_to_store(kernel, each), columns) as position,
        ):
            give_accumulator(position, place)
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
                give_accumulator("n")
                out.line(f"{total} += {out.value(store.value)};")
            out.bind(variable, Index.of(Var("run", variable.extent // run)) * run)
            out.store(store, out.index(out.bound(store.index)), Code(total))
    return counts[0] * counts[1] * counts[2]


def _weight(out: CEmitter, core: Matmul, batch: Index) -> Code:
    """Returns the float weight at the loop variables `n` and `k`, from its panel if the weights are packed."""
    load = out.kernel.values[core.b]
    if not isinstance(load, Load) or (packing := out.packings.get(load.buffer)) is None:
        return out.value(core.b)
    column = Index.of(core.n)
    index = flatten((batch, column // packing.width, Index.of(core.k), column % packing.width), packing.shape)
    return out.load(load, out.index(index), ())


def _recompute_nans(out: CEmitter, core: Matmul, stride: int, batch: Index) -> None:
    """Recomputes each NaN of the block without the zero weights, since zero times infinity may have caused it."""
    total = f"sums[(m - m_first) * {stride} + n - n_first]"
    with out.loop("m", "m_first", "m_end"):
        out.line("i32 has_nan = 0;", f"for (i64 n = n_first; n < n_end; n++) has_nan |= {total} != {total};")
        with out.braces("if (has_nan)"), out.loop("n", "n_first", "n_end"), out.braces(f"if ({total} != {total})"):
            out.line(f"{total} = 0;")
            with out.loop("k", 0, core.k.extent):
                weight = _weight(out, core, batch)
                out.line(f"if ({weight} != 0) {total} += {out.value(core.a)} * {weight};")


def attention(out: CEmitter, core: Attention, config: AttentionConfig, arch: Architecture) -> int:
    """Writes an attention, and returns the number of tasks.

    A task packs one head's keys and values. It then takes a register tile of queries at a time through both matmuls.
    """
    kernel, width, tile = out.kernel, config.vectors * arch.lanes, config.rows
    queries = even_block(core.query.extent, config.queries, tile)
    counts = core.batch.extent, ceil_div(core.query.extent, queries)
    batch, block = unflatten(Index.of(Var("task", counts[0] * counts[1])), counts)
    out.bind(core.batch, batch)
    return_if_unneeded(out, core.batch, batch)
    rows = _interval(out, core.query, block, queries, tile)
    needed = "0", needed_end(out, core.key, width)
    depth, keys = core.depth.extent, core.key.extent
    padded_keys, padded_width = (ceil_div(side.extent, width) * width for side in (core.key, core.width))
    floats = float_arithmetic(DType.F32, arch)
    define_tile(out, config, arch, core.query.extent, floats)
    sizes = {"keys": depth * padded_keys, "values": keys * padded_width, "queries": tile * depth}
    for name, size in (sizes | {"scores": tile * padded_keys, "sums": tile * padded_width, "totals": tile}).items():
        out.scratch(name, size)
    _copy_panels(out, "keys", core.k, (core.depth, _whole(core.depth)), (core.key, needed), depth, width, floats)
    _copy_panels(out, "values", core.v, (core.key, needed), (core.width, _whole(core.width)), keys, width, floats)

    with out.loop("first", *rows, tile):
        out.line(f"const i64 end = lesser(first + {tile}, query_end);")
        _copy_rows(out, "queries", core.q, (core.query, ("first", "end")), (core.depth, _whole(core.depth)), depth)
        with out.loop("panel", *needed, width):
            out.line(
                f"multiply_panel(queries, {depth}, keys + panel * {depth}, scores + panel, {padded_keys}, "
                f"{depth}, end - first, 0, 0);"
            )
        with out.loop("query", "first", "end"):
            out.line(f"f32 *row = scores + (query - first) * {padded_keys};")
            _softmax_row(out, core, None if needed == _whole(core.key) else needed)
        with out.loop("panel", 0, core.width.extent, width):
            out.line(
                f"multiply_panel(scores, {padded_keys}, values + panel * {keys}, sums + panel, {padded_width}, "
                f"{needed[1]}, end - first, 0, 0);"
            )
        with out.loop("query", "first", "end"):
            out.line("const f32 total = totals[query - first], scale = 1 / total;")
            with out.each(core.width, indices_to_store(kernel, kernel.stores)) as position:
                result = f"sums[(query - first) * {padded_width} + {position}] * scale"
                out.line(f"const f32 result = {f'total > 0 ? {result} : 0' if core.zero_masked_rows else result};")
                out.give(core.result, "result", *out.innermost_variables)
                out.store_all(kernel.stores)
    return counts[0] * counts[1]


def _softmax_row(out: CEmitter, core: Attention, keys: _Interval | None) -> None:
    """Turns `row` from logits into softmax weights, and stores the total by which the result must be divided."""
    largest = Reduced(DType.F32, ReduceOp.MAX, core.score, keeps_nan=False)
    with vector_reduce(out, "top", largest, core.key, indices_under(out.kernel, [core.score]), keys) as (
        position,
        accumulate,
    ):
        out.line(f"const f32 logit = row[{position}];")
        out.give(core.logit, "logit", *out.innermost_variables)
        score = out.value(core.score)
        out.line(f"row[{position}] = {score};")
        accumulate(score)
    shift = "shift" if core.sinks else "top"
    if core.sinks:
        out.line(f"const f32 sink = {out.value(core.sinks.score)}, shift = top > sink ? top : sink;")
    with vector_reduce(out, "total", Reduced(DType.F32, ReduceOp.SUM, core.score), core.key, [], keys) as (
        position,
        accumulate,
    ):
        out.line(f"row[{position}] = exp_f32(row[{position}] - {shift});")
        accumulate(Code(f"row[{position}]"))
    if core.sinks:
        out.line(f"total += exp_f32(sink - shift) * {out.value(core.sinks.count)};")
    if core.softmax_qdq:
        weight = core.softmax_qdq.weight
        with out.each(core.key, indices_under(out.kernel, [weight]), keys) as position:
            out.line(f"const f32 probability = row[{position}] / total;")
            out.give(core.softmax_qdq.probability, "probability", *out.innermost_variables)
            out.line(f"row[{position}] = {out.value(weight)};")
    out.line(f"totals[query - first] = {1 if core.softmax_qdq else 'total'};")


_Interval = tuple[str, str]


def _whole(variable: Var) -> _Interval:
    return "0", str(variable.extent)


def _interval(
    out: CEmitter,
    variable: Var,
    block: Index,
    size: int,
    tile: int,
    together: int = 1,
    gaps: Sequence[VariableLimit] = (),
) -> _Interval:
    """Declares a task's block of a variable. The arguments from `tile` on matter only in a padded graph."""
    if out.kernel.limits_of(variable):
        return needed_interval(out, variable, block, size, tile, together, gaps)
    first, end = f"{variable}_first", f"{variable}_end"
    out.line(f"const i64 {first} = {out.index(block * size)}, {end} = lesser({first} + {size}, {variable.extent});")
    return first, end


def _copy_rows(
    out: CEmitter,
    name: str,
    value: int,
    rows: tuple[Var, _Interval],
    depth: tuple[Var, _Interval],
    stride: int,
    gaps: Sequence[VariableLimit] = (),
) -> None:
    (row, block), (k, interval) = rows, depth
    with (
        each_needed(out, row, block, gaps) as place,
        out.each(k, indices_under(out.kernel, [value]), interval) as position,
    ):
        out.line(f"{name}[({place} - {block[0]}) * {stride} + {position} - {interval[0]}] = {out.value(value)};")


def _finish_rows(out: CEmitter, core: Matmul, arithmetic: Arithmetic, stride: int) -> None:
    """Pads the last word of each packed row with zeros, and sums the row if the second operand was shifted by 128."""
    is_ragged = core.k.extent % arithmetic.terms
    if not (is_ragged or arithmetic.shifts_second):
        return
    with out.loop("m", "m_first", "m_end"):
        out.line(f"{arithmetic.first} *row = a_block + (m - m_first) * {stride};")
        if is_ragged:
            out.line(f"for (i64 k = k_end - k_first; k % {arithmetic.terms}; k++) row[k] = 0;")
        if arithmetic.shifts_second:
            out.line(
                "i32 total = k_first ? row_sums[m - m_first] : 0;",
                "for (i64 k = 0; k < k_end - k_first; k++) total += row[k];",
                "row_sums[m - m_first] = total;",
            )


def _copy_panels(
    out: CEmitter,
    name: str,
    value: int,
    depth: tuple[Var, _Interval],
    columns: tuple[Var, _Interval],
    stride: int,
    width: int,
    arithmetic: Arithmetic,
) -> None:
    """Packs an operand in the layout of `Panels`. Columns past the end are zeroed: stale bits could be denormals."""
    (k, (first_k, end_k)), (column, (first, end)) = depth, columns
    with out.loop("panel", first, end, width), out.loop(k.name, first_k, end_k):
        terms, down = arithmetic.terms, f"({k} - {first_k})"
        start = f"{down} * {width}" if terms == 1 else f"{down} / {terms} * {terms * width} + {down} % {terms}"
        spaced = "" if terms == 1 else f" * {terms}"
        out.line(f"{arithmetic.second} *line = {name} + (panel - {first}) * {stride} + {start};")
        out.line(f"const i64 panel_end = lesser(panel + {width}, {end});")
        with out.each(column, indices_under(out.kernel, [value]), ("panel", "panel_end")) as position:
            shift = " + 128" if arithmetic.shifts_second else ""
            out.line(f"line[({position} - panel){spaced}] = {out.value(value)}{shift};")
        if column.extent % width:
            out.line(f"for (i64 lane = panel_end - panel; lane < {width}; lane++) line[lane{spaced}] = 0;")


def _weights(kernel: Kernel, core: Matmul) -> int | None:
    """Returns the second operand's buffer if it can be packed ahead: a constant [batch, n, k] with no other load."""
    load = kernel.values[core.b]
    if not isinstance(load, Load) or load.guard or not kernel.buffers[load.buffer].constant:
        return None
    n, k = core.n.extent, core.k.extent
    dense = load.index == offset([Index.of(side) for side in (core.batch, core.n, core.k)], (n * k, k, 1))
    alone = sum(isinstance(other, Load) and other.buffer == load.buffer for other in kernel.values) == 1
    whole = kernel.buffers[load.buffer].size == core.batch.extent * n * k
    return load.buffer if dense and alone and whole and core.a != core.b else None


def _plain_rows(kernel: Kernel, core: Matmul) -> Load | None:
    """Returns the first operand's load if it can be read in place: its rows are contiguous float32, evenly spaced."""
    load = kernel.values[core.a]
    if not isinstance(load, Load) or load.guard or kernel.buffers[load.buffer].dtype is not DType.F32:
        return None
    for atom in load.index.atoms():
        if isinstance(atom, Lookup) or (isinstance(atom, Digit) and {core.m, core.k} & set(atom.base.atoms())):
            return None
    return load if load.index.stride(core.k) == 1 else None
