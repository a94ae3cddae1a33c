"""The C schedule of a pointwise kernel that transposes. It goes through tiles in scratch memory.

Every cache line is then loaded once, in full. Lines that lie a power of two apart would otherwise evict each other.
"""

from __future__ import annotations

import math

from passlens.codegen.c.language import CEmitter
from passlens.ir.index import Index, Var, flatten, unflatten
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import values_under
from passlens.kernels.description import Elements, Load

_SIDE = 64
_STRIDE = _SIDE + 16  # of a tile in scratch memory, so that its own lines do not evict each other


def transpose(out: CEmitter, core: Elements, grain: int, line: Var, column: Var) -> int:
    """Writes the kernel, whose result is contiguous along `column`, and returns the number of tasks."""
    kernel, shape = out.kernel, (core.element.extent // (line.extent * column.extent), line.extent, column.extent)
    lines = max(grain // (column.extent * _SIDE), 1) * _SIDE
    tiles = shape[0], ceil_div(line.extent, lines)
    matrix, down = unflatten(Index.of(Var("task", math.prod(tiles))), tiles)
    out.line(f"const i64 first = {out.index(down * lines)}, end = lesser(first + {lines}, {line.extent});")
    out.bind(core.element, flatten((matrix, Index.of(line), Index.of(column)), shape))
    staged = {
        number: out.fresh("tile")
        for number in values_under(kernel, (store.value for store in kernel.stores))
        if isinstance(load := kernel.values[number], Load) and load.dtype.is_float
        if out.bound(load.index).stride(line) == 1 < out.bound(load.index).stride(column)
    }
    for number, name in staged.items():
        out.scratch(name, _SIDE * _STRIDE, kernel.values[number].dtype)
    place = f"[(column - left) * {_STRIDE} + line - top]"
    with out.loop("top", "first", "end", _SIDE), out.loop("left", 0, column.extent, _SIDE):
        down_tile = line.name, "top", f"lesser(top + {_SIDE}, end)"
        across_tile = column.name, "left", f"lesser(left + {_SIDE}, {column.extent})"
        with out.loop(*across_tile), out.loop(*down_tile):
            for number, name in staged.items():
                out.line(f"{name}{place} = {out.value(number)};")
        with out.loop(*down_tile), out.loop(*across_tile):
            for number, name in staged.items():
                out.give(number, name + place, line.name, column.name)
            out.store_all(kernel.stores)
    return math.prod(tiles)
