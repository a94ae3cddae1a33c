"""Estimates the shared memory that Triton will allocate for a kernel's operands, without building it.

Triton decides that late, and by what it can prove about each load. So there are two figures. Only the lower bound may
prune a config. The likely figure keeps the heuristic from picking a config that may not fit.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from passlens.architecture import Architecture, shared_memory_excess
from passlens.ir.index import Index, Lookup, Var
from passlens.ir.ops import VECTOR_ELEMENTS, Operands
from passlens.kernels.dataflow import variables_of
from passlens.kernels.description import Kernel, Load, Matmul
from passlens.kernels.selected_loads import selected_loads
from passlens.profile.outcomes import SkipKind, SkipReason


class SharedBytes(Struct, frozen=True):
    """A lower bound on a block's shared memory, and its likely size."""

    least: int
    likely: int

    def why_pruned(self, arch: Architecture) -> SkipReason | None:
        if self.least > arch.shared_bytes:
            excess = shared_memory_excess(self.least, arch.shared_bytes)
            return SkipReason(SkipKind.SHARED_MEMORY, f"would need at least {excess}")
        return None


class OperandLoad(Struct, frozen=True):
    """The way an operand travels from memory to the tensor cores."""

    operands: Operands
    loaded_bytes: int | None  # the size of an element, if Triton is sure to pipeline the operand's loads
    is_direct: bool  # the tensor cores read it from shared memory with no conversion

    @classmethod
    def of(cls, kernel: Kernel, number: int, operands: Operands, stepped: Var) -> OperandLoad:
        """Describes the operand with this value number, which a loop loads in steps along `stepped`."""
        parts = selected_loads(kernel, number) if isinstance(kernel.core, Matmul) else []
        value = parts[0] if parts else kernel.values[number]
        if not (isinstance(value, Load) and value.fill == 0 and _is_in_vectors(kernel, value, stepped)):
            return cls(operands, None, False)
        stored = kernel.buffers[value.buffer].dtype
        return cls(operands, stored.size, stored is operands.dtype and stored.size <= 2)


def is_asynchronous(arch: Architecture, rows: int, warps: int) -> bool:
    """Returns whether a tile uses asynchronous tensor-core instructions, such as Hopper's wgmma."""
    return arch.asynchronous_rows is not None and rows >= arch.asynchronous_rows and warps >= 4


def of_operands(tiles: Sequence[tuple[OperandLoad, int]], stages: int, asynchronous: bool) -> SharedBytes:
    """Estimates the shared memory for these operands, each of which is paired with the elements of its tile.

    `stages` is 1 where there is no loop to pipeline. A pipeline has a buffer for each step that it loads ahead, and one
    more if the tensor-core instructions are asynchronous.
    """
    ahead, least, likely = max(stages - 1, 1), 0, 0
    for operand, elements in tiles:
        operand_bytes = elements * operand.operands.dtype.size
        loaded_bytes = elements * operand.loaded_bytes if operand.loaded_bytes else operand_bytes
        being_read = operand_bytes if asynchronous and stages > 1 else 0
        likely += loaded_bytes * ahead + being_read if stages > 1 else operand_bytes
        if operand.loaded_bytes and stages > 1:
            least += loaded_bytes * ahead + (being_read if operand.is_direct else 0)
    return SharedBytes(least, likely)


def _is_in_vectors(kernel: Kernel, load: Load, stepped: Var) -> bool:
    """Returns whether the load consists of aligned vectors. Triton does not pipeline loads of scattered elements."""
    lookups = (Index.of(atom) for atom in load.index.atoms() if isinstance(atom, Lookup))
    if any(stepped in variables_of(kernel, lookup) for lookup in lookups):
        return False  # such a gather shares the pipeline's stages with the loads of its indices
    runs = [atom.extent for atom, scale in load.index.terms if scale == 1]
    starts = [load.index.constant, *(scale for _, scale in load.index.terms if scale != 1)]
    return len(runs) == 1 and all(count % VECTOR_ELEMENTS == 0 for count in (*runs, *starts))
