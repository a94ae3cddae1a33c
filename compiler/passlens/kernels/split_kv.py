"""Split-KV (flash decoding), as a rewrite of a kernel description: several blocks share an attention's keys.

It helps when a few queries give too few blocks to fill the GPU. Each block stores its largest score, its sum of softmax
weights and its weighted values. A tail kernel rescales the parts to a common maximum and adds them in a fixed order, so
the result is the same in every run.
"""

from __future__ import annotations

import math

from msgspec.structs import replace

from passlens.ir.index import Index, Var, flatten, unflatten
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.types import DType
from passlens.kernels.description import (
    AnchorResult,
    Apply,
    Attention,
    Buffer,
    Kernel,
    Literal,
    Load,
    Reduced,
    Reduction,
    SplitKv,
    Store,
    Value,
)
from passlens.kernels.substitution import substituted


def split_kv(kernel: Kernel, parts: int) -> tuple[Kernel, Kernel]:
    """Returns the kernel that computes the parts and the tail that combines them. Both get three workspace buffers."""
    core = kernel.core
    assert isinstance(core, Attention)
    part, first = Var("part", parts), len(kernel.buffers)
    rows = (core.batch, core.query, part)
    of_row = flatten([Index.of(each) for each in rows], [each.extent for each in rows])
    of_element = of_row * core.width.extent + Index.of(core.width)
    sizes = {"tops": of_row.high + 1, "totals": of_row.high + 1, "sums": of_element.high + 1}
    buffers = (*kernel.buffers, *(Buffer(name, DType.F32, size) for name, size in sizes.items()))

    top, total = len(kernel.values), len(kernel.values) + 1
    partial = Store(first, of_row, top), Store(first + 1, of_row, total), Store(first + 2, of_element, core.result)
    copies = [store for store in kernel.stores if core.copies(store)]
    main = Kernel(
        f"{kernel.name}_split_keys",
        replace(core, split_kv=SplitKv(part, top, total)),
        buffers,
        (*kernel.values, AnchorResult(DType.F32, "top"), AnchorResult(DType.F32, "total")),
        (*copies, *partial),
        kernel.limits,
    )

    results = tuple(store for store in kernel.stores if store not in copies)
    loads = [Load(DType.F32, store.buffer, store.index) for store in partial]
    tail = Kernel(f"{kernel.name}_tail", core, buffers, _joined(kernel, core, *loads), results)
    shape = core.batch.extent, core.query.extent, core.width.extent
    row, column = Var("row", math.prod(shape)), Var("column", parts)
    position = dict(zip((core.batch, core.query, core.width), unflatten(Index.of(row), shape), strict=True))
    tail = substituted(tail, position | {part: Index.of(column)})
    return main, replace(tail, core=Reduction(row, column))


def _joined(kernel: Kernel, core: Attention, tops: Load, totals: Load, sums: Load) -> tuple[Value, ...]:
    """Returns the kernel's values, with the attention's result now combined from the partial results."""
    values = list(kernel.values)

    def add(value: Value) -> int:
        values.append(value)
        return len(values) - 1

    def apply(fn: Fn, *arguments: int) -> int:
        return add(Apply(DType.BOOL if fn in (Fn.EQ, Fn.LT) else DType.F32, fn, arguments))

    own_top, zero = add(tops), add(Literal(DType.F32, 0.0))
    top = add(Reduced(DType.F32, ReduceOp.MAX, own_top, keeps_nan=False))
    shift = apply(Fn.WHERE, apply(Fn.EQ, top, add(Literal(DType.F32, -math.inf))), zero, top)
    weight = apply(Fn.EXP, apply(Fn.SUB, own_top, shift))
    total = add(Reduced(DType.F32, ReduceOp.SUM, apply(Fn.MUL, weight, add(totals))))
    if sinks := core.sinks:
        total = apply(Fn.ADD, total, apply(Fn.MUL, apply(Fn.EXP, apply(Fn.SUB, sinks.score, top)), sinks.count))
    result = apply(Fn.DIV, add(Reduced(DType.F32, ReduceOp.SUM, apply(Fn.MUL, weight, add(sums)))), total)
    if core.zero_masked_rows:
        result = apply(Fn.WHERE, apply(Fn.LT, zero, total), result, zero)
    values[core.result] = values[result]
    return tuple(values)
