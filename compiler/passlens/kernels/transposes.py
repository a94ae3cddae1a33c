"""Finds the pointwise kernels that transpose a tensor, which every platform does best in tiles."""

from __future__ import annotations

from passlens.ir.index import Digit, Index, Var
from passlens.kernels.description import Elements, Kernel, Load, Scan

_LEAST_SIDE = 32  # a transpose with a shorter side finds its cache lines in L1 without any tiling


def transposed_sides(kernel: Kernel, core: Elements) -> tuple[Var, Var] | None:
    """Returns the rows and columns of the matrices that the kernel transposes, or None if it transposes none.

    The result is contiguous along the columns, and a load is contiguous along the rows.
    """
    if isinstance(core, Scan) or kernel.accumulates:
        return None
    if kernel.limits:
        return None  # only blocks of consecutive elements can skip a padded graph's padding
    loads = (value for value in kernel.values if isinstance(value, Load))
    for load in sorted(loads, key=lambda load: -kernel.buffers[load.buffer].bytes):
        for atom, stride in load.index.terms:
            if stride != 1 or not isinstance(atom, Digit) or atom.base != Index.of(core.element):
                continue
            is_whole = core.element.extent % (atom.extent * atom.divisor) == 0
            if is_whole and min(atom.extent, atom.divisor) >= _LEAST_SIDE and load.index.stride(core.element) > 1:
                return Var("line", atom.extent), Var("column", atom.divisor)
    return None
