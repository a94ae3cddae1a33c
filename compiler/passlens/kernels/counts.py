"""Counts a kernel's arithmetic and its least memory traffic, for the roofline. No heuristic reads these counts."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from passlens.ir.index import Bound, Index, Var
from passlens.ir.ops import Fn
from passlens.kernels.attention_masks import with_window_mask
from passlens.kernels.dataflow import arguments_of, indices_under, loads_under, values_under
from passlens.kernels.description import (
    Apply,
    Attention,
    Elements,
    Inside,
    Kernel,
    Load,
    Matmul,
    Reduced,
    Reduction,
    Scan,
    Scattering,
    Sorting,
)
from passlens.kernels.distinct_reads import elements_read


class Counts(NamedTuple):
    """The floating-point operations and the bytes of memory traffic of one use of a kernel."""

    flops: int
    bytes: int  # each element that is loaded or stored counts once


def count(kernel: Kernel, skips_masked_keys: bool) -> Counts:
    """Counts one use of a kernel. With `skips_masked_keys`, attention leaves out what a causal or window mask hides."""
    core, loads = kernel.core, _loads(kernel)
    if skips_masked_keys and isinstance(core, Attention) and not core.reads_every_key:
        _, window = with_window_mask(kernel, core)
        if window:
            return _masked_attention(kernel, core, loads, window.low, window.high)
    return Counts(_flops(kernel), _bytes_read(kernel, loads) + _bytes_written(kernel))


def _masked_attention(kernel: Kernel, core: Attention, loads: list[Load], low: int, high: int) -> Counts:
    """Counts an attention whose queries see only the keys with `low <= key - query <= high`."""
    queries, keys = np.arange(core.query.extent), core.key.extent
    starts, ends = np.clip(queries + low, 0, keys), np.clip(queries + high + 1, 0, keys)
    visible, every = int((ends - starts).sum()), len(queries) * keys
    is_seen = Bound(Index.of(core.key) - int(starts[0]), int(ends[-1] - starts[0]))
    by_pair, others = [], []
    for load in loads:
        atoms = set(load.index.atoms())
        if {core.query, core.key} <= atoms:  # a bias
            by_pair.append(load)
        else:
            others.append(replace(load, guard=(*load.guard, is_seen)) if core.key in atoms else load)
    read = _bytes_read(kernel, others) + _bytes_read(kernel, by_pair) * visible // every
    return Counts(2 * kernel.work * visible // every, read + _bytes_written(kernel))


def _loads(kernel: Kernel) -> list[Load]:
    """Returns the loads that a result depends on. Lowering also leaves others, which are never emitted."""
    roots = [store.value for store in kernel.stores]
    match core := kernel.core:
        case Matmul():
            roots += core.a, core.b
        case Attention():
            roots += core.q, core.k, core.v, core.score, *([core.softmax_qdq.weight] if core.softmax_qdq else [])
            roots += [core.sinks.score, core.sinks.count] if core.sinks else []
            roots += (number for term in core.relative_terms for number in (term.vector, term.row))
        case Scan():
            roots += (number for state in core.states for number in (state.first, state.following))
        case Sorting():
            roots.append(core.key)
        case Scattering():
            roots += core.place, core.update
    return loads_under(kernel, roots)


def _bytes_read(kernel: Kernel, loads: Iterable[Load]) -> int:
    by_buffer = collections.defaultdict(list)
    for load in loads:
        by_buffer[load.buffer].append(load)
    return sum(elements_read(kernel, own) * kernel.buffers[at].dtype.size for at, own in by_buffer.items())


def _bytes_written(kernel: Kernel) -> int:
    buffers = [kernel.buffers[at] for at in {store.buffer for store in kernel.stores}]
    if type(kernel.core) is Elements:  # one that appends to a KV cache writes only a part of it
        return sum(kernel.work * buffer.dtype.size for buffer in buffers)
    return sum((buffer.slice_size or buffer.size) * buffer.dtype.size for buffer in buffers)


def _flops(kernel: Kernel) -> int:
    """Counts two for each multiply-add of a matmul or an attention. In other kernels, each operation counts one."""
    stored = [store.value for store in kernel.stores]
    match core := kernel.core:
        case Matmul() | Attention():
            return 2 * kernel.work
        case Scan():
            return kernel.work * len(_operations(kernel, [*(state.following for state in core.states), *stored]))
        case Elements():
            return kernel.work * len(_operations(kernel, stored))
        case Sorting():
            return kernel.work * len(_operations(kernel, [core.key]))
        case Reduction(row, column):
            by_column = _by_column(kernel, column)
            return sum(kernel.work if each in by_column else row.extent for each in _operations(kernel, stored))
        case Scattering(outer, row, inner, number):
            per_update = len(_operations(kernel, [core.update])) + (core.reduce_op is not None)
            per_line = row.extent * len(_operations(kernel, stored)) + number.extent * per_update
            return outer.extent * inner.extent * per_line


def _operations(kernel: Kernel, roots: Iterable[int]) -> list[int]:
    """Returns the arithmetic behind these values. Finding a gather's address or a concat's part is no arithmetic."""
    loads = [number for number, value in enumerate(kernel.values) if isinstance(value, Load | Inside)]

    def is_arithmetic(number: int) -> bool:
        value = kernel.values[number]
        if isinstance(value, Apply):
            return value.fn is not Fn.WHERE or not isinstance(kernel.values[value.arguments[0]], Inside)
        return isinstance(value, Reduced)

    return list(filter(is_arithmetic, values_under(kernel, roots, given=loads)))


def _by_column(kernel: Kernel, column: Var) -> set[int]:
    """Returns the values of a reduction that take a step for each element. The others are computed once a row."""
    varying: set[int] = set()
    reduced_values: set[int] = set()
    for number, value in enumerate(kernel.values):
        if isinstance(value, Reduced):
            reduced_values.add(number)
        elif isinstance(value, Load | Inside):
            if any(column in index.atoms() for index in indices_under(kernel, [number])):
                varying.add(number)
        elif varying.intersection(arguments_of(kernel, number)):
            varying.add(number)
    return varying | reduced_values
