"""Split-K, as a rewrite of a kernel description: several blocks share one tile's sum, and add to it atomically."""

from __future__ import annotations

import math

from msgspec.structs import replace

from passlens.ir.index import Bound, Index, Var, flatten, interleaved, unflatten
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.types import DType
from passlens.kernels.description import (
    Apply,
    Buffer,
    Elements,
    Inside,
    Kernel,
    Literal,
    Load,
    Matmul,
    Reduced,
    Reduction,
    Store,
)
from passlens.kernels.substitution import substituted


def split_k(kernel: Kernel, parts: int) -> tuple[Kernel, Kernel | None]:
    """Returns the kernel that adds partial sums atomically, and a tail kernel for the epilogue if one is needed.

    An epilogue that only adds needs no tail. With a tail, both kernels get one more buffer, which holds the sums.
    """
    core = kernel.core
    assert isinstance(core, Matmul)
    if core.k.extent % parts:
        return split_k(_padded(kernel, core, core.k.extent + -core.k.extent % parts), parts)
    batch, k = Var("batch", core.batch.extent * parts), Var("k", core.k.extent // parts)
    item, part = unflatten(Index.of(batch), (core.batch.extent, parts))
    main = substituted(kernel, {core.batch: item, core.k: part * k.extent + Index.of(k)})
    main = replace(main, core=replace(core, batch=batch, k=k))
    if (addends := addends_of(kernel)) is not None:
        # Only the first part adds the epilogue's addends, such as a bias.
        values, total = [*main.values, Inside(DType.BOOL, (Bound(part, 1),)), Literal(DType.F32, 0.0)], core.accumulator
        is_first, zero = len(values) - 2, len(values) - 1
        for addend in addends:
            values += [
                Apply(DType.F32, Fn.WHERE, (is_first, addend, zero)),
                Apply(DType.F32, Fn.ADD, (total, len(values))),
            ]
            total = len(values) - 1
        store = replace(main.stores[0], value=total, initial_value=0.0)
        return replace(main, name=f"{kernel.name}_split_k", values=tuple(values), stores=(store,)), None

    shape = core.batch.extent, core.m.extent, core.n.extent
    sums = len(kernel.buffers)
    buffers = (*kernel.buffers, Buffer("partial", core.operands.accumulator, math.prod(shape)))
    store = Store(sums, flatten((item, Index.of(core.m), Index.of(core.n)), shape), core.accumulator, initial_value=0.0)
    whole = replace(core, batch=batch, k=k, interleaving=None)
    main = Kernel(f"{kernel.name.split('_')[0]}_split_k", whole, buffers, main.values, (store,), main.limits)
    return main, _tail(replace(kernel, buffers=buffers), core, sums)


def _tail(kernel: Kernel, core: Matmul, sums: int) -> Kernel:
    """Describes the kernel that runs only the epilogue, on the finished sums in buffer number `sums`."""
    shape = core.batch.extent, core.m.extent, core.column.extent
    schedule: Elements | Reduction
    if kernel.accumulates:
        schedule = Reduction(Var("row", shape[0] * shape[1]), Var("column", shape[2]))
        element = Index.of(schedule.row) * shape[2] + Index.of(schedule.column)
    else:
        schedule = Elements(Var("element", math.prod(shape)))
        element = Index.of(schedule.element)
    tail = substituted(kernel, dict(zip((core.batch, core.m, core.column), unflatten(element, shape), strict=True)))
    values = list(tail.values)
    accumulators, run = (
        (core.interleaving.accumulators, core.interleaving.run) if core.interleaving else ((core.accumulator,), 1)
    )
    for number, accumulator in enumerate(accumulators):
        values[accumulator] = Load(
            core.operands.accumulator, sums, interleaved(element, number, len(accumulators), run)
        )
    stores = []
    for store in tail.stores:
        if store.initial_value is None:
            stores.append(store)
        else:
            values.append(Reduced(values[store.value].dtype, ReduceOp.SUM, store.value))
            stores.append(Store(store.buffer, store.index, len(values) - 1))
    return Kernel(f"{kernel.name}_tail", schedule, kernel.buffers, tuple(values), tuple(stores))


def sums_whole_rows(kernel: Kernel) -> bool:
    """Returns whether every atomic store of the epilogue sums one whole row. A tail can do that without atomics."""
    core = kernel.core
    assert isinstance(core, Matmul)
    rows = core.batch.extent * core.m.extent
    return all(
        core.column not in store.index.atoms() and kernel.buffers[store.buffer].size == rows
        for store in kernel.stores
        if store.initial_value is not None
    )


def addends_of(kernel: Kernel) -> list[int] | None:
    """Returns the values that the epilogue adds to the accumulator.

    Returns None if the epilogue does anything else, or has anything but one dense float32 result.
    """
    assert isinstance(kernel.core, Matmul)
    if kernel.core.interleaving or len(kernel.stores) > 1 or kernel.accumulates:
        return None
    result = kernel.buffers[kernel.stores[0].buffer]
    if result.dtype is not DType.F32 or result.slice_size:  # a slice's zero-fill would clear its neighbours
        return None
    addends, number = [], kernel.stores[0].value
    while number != kernel.core.accumulator:
        value = kernel.values[number]
        if not isinstance(value, Apply) or value.fn is not Fn.ADD:
            return None
        number, addend = sorted(value.arguments, key=lambda at: isinstance(kernel.values[at], Load | Literal))
        if not isinstance(kernel.values[addend], Load | Literal):
            return None
        addends.append(addend)
    return addends


def _padded(kernel: Kernel, core: Matmul, extent: int) -> Kernel:
    """Returns the same matmul with K extended to `extent`, and both operands padded with zeros."""
    k = Var("k", extent)
    inside = Bound(Index.of(k), core.k.extent)
    kernel = substituted(kernel, {core.k: Index.of(k)})
    values = [
        replace(value, guard=(*value.guard, inside)) if isinstance(value, Load) and k in value.index.atoms() else value
        for value in kernel.values
    ]
    operands = []
    for number in (core.a, core.b):
        operand = values[number]
        if not (isinstance(operand, Load) and inside in operand.guard and operand.fill == 0):
            values += [Inside(DType.BOOL, (inside,)), Literal(operand.dtype, 0.0)]
            values.append(Apply(operand.dtype, Fn.WHERE, (len(values) - 2, number, len(values) - 1)))
            number = len(values) - 1
        operands.append(number)
    return replace(kernel, core=replace(core, k=k, a=operands[0], b=operands[1], quantised=None), values=tuple(values))
