"""Peeling, as a rewrite of a kernel description: a matmul's last rows become a kernel of their own.

This avoids wave quantisation. Large tiles are the fastest, but 150 of them take two waves on 132 multiprocessors, and
the second wave is nearly idle. With the rows of those 18 tiles peeled off, small tiles can spread them over the whole
GPU.
"""

from __future__ import annotations

from msgspec.structs import replace

from passlens.ir.index import Index, Var
from passlens.kernels.description import Kernel, Matmul
from passlens.kernels.substitution import substituted


def peel(kernel: Kernel, rows: int) -> tuple[Kernel, Kernel]:
    """Returns the kernel without its last `rows` rows, and a kernel that computes those rows."""
    core = kernel.core
    assert isinstance(core, Matmul)

    def part(name: str, start: int, extent: int) -> Kernel:
        m = Var(core.m.name, extent)
        moved = substituted(kernel, {core.m: Index.of(m) + start})
        return replace(moved, name=name, core=replace(core, m=m))

    kept = core.m.extent - rows
    return part(kernel.name, 0, kept), part(f"{kernel.name}_last_rows", kept, rows)
