"""Picks the C schedule of a kernel, and holds the pointwise and reduce schedules."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.architecture import Architecture
from passlens.codegen.artifacts import Source
from passlens.codegen.c import matmul, sort_scatter
from passlens.codegen.c.language import CEmitter, type_name
from passlens.codegen.c.padding import continue_if_unneeded, needed_interval
from passlens.codegen.c.scan import scan
from passlens.codegen.c.transpose import transpose
from passlens.codegen.c.vector_reduce import vector_reduce
from passlens.codegen.emitter import Code
from passlens.codegen.reduce_common import reduced_values, split_stores
from passlens.ir.index import Index, Var
from passlens.kernels.config import PerfConfig, ceil_div
from passlens.kernels.dataflow import indices_to_store, indices_under
from passlens.kernels.description import (
    Attention,
    Elements,
    Kernel,
    Matmul,
    Reduction,
    Scan,
    Scattering,
    Sorting,
    Store,
)
from passlens.kernels.spaces.cpu import AttentionConfig, MatmulConfig, PointwiseConfig, ReduceConfig
from passlens.kernels.spaces.cpu_sort_scatter import TasksConfig
from passlens.kernels.transposes import transposed_sides


def generate(kernel: Kernel, config: PerfConfig, arch: Architecture) -> Source:
    """Generates the C source of a kernel with this config."""
    out = CEmitter(kernel)
    out.declare("task")
    match kernel.core, config:
        case Scan() as core, PointwiseConfig(grain):
            tasks = scan(out, core, grain)
        case Elements() as core, PointwiseConfig(grain) if sides := transposed_sides(kernel, core):
            tasks = transpose(out, core, grain, *sides)
        case Elements(element), PointwiseConfig(grain):
            with out.each(element, indices_to_store(kernel, kernel.stores), _share(out, element, grain)):
                out.store_all(kernel.stores)
            tasks = ceil_div(element.extent, grain)
        case Reduction() as core, ReduceConfig(rows, across):
            (_reduce_across if across else _reduce_along)(out, core, _share(out, core.row, rows), rows)
            tasks = ceil_div(core.row.extent, rows)
        case Matmul() as core, MatmulConfig():
            tasks = matmul.matmul(out, core, config, arch)
        case Attention() as core, AttentionConfig():
            tasks = matmul.attention(out, core, config, arch)
        case Sorting() as core, TasksConfig():
            return sort_scatter.sort(kernel, core, config)
        case Scattering() as core, TasksConfig():
            return sort_scatter.scatter(kernel, core, config)
        case _:
            raise TypeError(f"{config} does not schedule a {kernel.family} kernel")
    return out.source(tasks)


def _share(out: CEmitter, variable: Var, size: int) -> tuple[str, str]:
    """Declares the range of a variable that this task covers, and returns the names of its start and end."""
    if out.kernel.limits_of(variable):
        return needed_interval(out, variable, Index.of(Var("task", ceil_div(variable.extent, size))), size)
    out.line(f"const i64 first = task * {size}, end = lesser(first + {size}, {variable.extent});")
    return "first", "end"


def _column_indices(kernel: Kernel, stores: Sequence[Store]) -> list[Index]:
    return indices_to_store(kernel, stores, given=reduced_values(kernel))


def _reduce_along(out: CEmitter, core: Reduction, interval: tuple[str, str], rows: int) -> None:
    """Reduces one row at a time, vectorised along the row."""
    kernel = out.kernel
    per_row, per_element = split_stores(kernel, core)
    with out.loop("row", *interval):
        continue_if_unneeded(out, core.row)
        for number, reduced in reduced_values(kernel).items():
            name = out.fresh(reduced.reduce_op.value)
            indices = indices_under(kernel, [reduced.argument], given=reduced_values(kernel))
            with vector_reduce(out, name, reduced, core.column, indices) as (_, accumulate):
                accumulate(out.value(reduced.argument))
            out.give(number, name, "row")
        out.store_all(per_row)
        if per_element:
            with out.each(core.column, _column_indices(kernel, per_element)):
                out.store_all(per_element)


def _reduce_across(out: CEmitter, core: Reduction, interval: tuple[str, str], rows: int) -> None:
    """Reduces many rows at a time, with one SIMD lane for each row."""
    kernel = out.kernel
    per_row, per_element = split_stores(kernel, core)
    with out.runs(core.row, indices_to_store(kernel, kernel.stores), interval) as run:
        out.line(f"const i64 base = {run.first};")
        for number, reduced in reduced_values(kernel).items():
            name = out.fresh(reduced.reduce_op.value)
            partial = f"{name}[{run.name} - base]"
            out.line(f"{type_name(reduced.dtype)} {name}[{rows}];")
            with run.each():
                out.line(f"{partial} = {out.literal(reduced.reduce_op.identity(reduced.dtype), reduced.dtype)};")
            with out.loop("column", 0, core.column.extent), run.each():
                term = out.value(reduced.argument)
                out.line(f"{partial} = {out.apply(reduced.reduce_op.fn, reduced.dtype, [Code(partial), term])};")
            out.give(number, partial, run.name)
        if per_row:
            with run.each():
                out.store_all(per_row)
        if per_element:
            with out.loop("column", 0, core.column.extent), run.each():
                out.store_all(per_element)
