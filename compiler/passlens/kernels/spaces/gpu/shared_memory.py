"""How much shared memory Triton will give a kernel's factors, without building it.

Triton decides that late, and by what it can prove of each load. So there are two figures:
only the least may prune a config, and the likely one keeps the heuristic from picking one that may not fit.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from passlens.architecture import Architecture, shared_memory_excess
from passlens.ir.index import Lookup
from passlens.ir.ops import Operands
from passlens.kernels.description import Kernel, Load
from passlens.profile.outcomes import SkipKind, SkipReason

_VECTOR_ELEMENTS = 8


class SharedBytes(Struct, frozen=True):
    least: int
    likely: int

    def why_pruned(self, arch: Architecture) -> SkipReason | None:
        if self.least > arch.shared_bytes:
            excess = shared_memory_excess(self.least, arch.shared_bytes)
            return SkipReason(SkipKind.SHARED_MEMORY, f"would need at least {excess}")
        return None


class OperandLoad(Struct, frozen=True):
    """How a factor reaches the matrix cores."""

    operands: Operands
    loaded_bytes: int | None  # of an element, if its loads are sure to be issued ahead
    is_direct: bool  # they read it as it arrives

    @classmethod
    def of(cls, kernel: Kernel, number: int, operands: Operands) -> OperandLoad:
        value = kernel.values[number]
        if not (isinstance(value, Load) and value.fill == 0 and _is_in_vectors(value)):
            return cls(operands, None, False)
        stored = kernel.buffers[value.buffer].dtype
        return cls(operands, stored.size, stored is operands.dtype and stored.size <= 2)


def is_asynchronous(arch: Architecture, rows: int, warps: int) -> bool:
    return arch.asynchronous_rows is not None and rows >= arch.asynchronous_rows and warps >= 4


def of_operands(tiles: Sequence[tuple[OperandLoad, int]], stages: int, asynchronous: bool) -> SharedBytes:
    """Each factor comes with the elements of its tile. `stages` is 1 where there is no loop to pipeline.

    A pipeline has a buffer for each step that it loads ahead, and one more only if the products are asynchronous.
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


def _is_in_vectors(load: Load) -> bool:
    """Whether the load is made of aligned runs. Scattered elements are not worth Triton's while to load ahead."""
    if any(isinstance(atom, Lookup) for atom in load.index.atoms()):
        return False  # the pipeline's stages are shared with the loads of the positions
    runs = [atom.extent for atom, scale in load.index.terms if scale == 1]
    starts = [load.index.constant, *(scale for _, scale in load.index.terms if scale != 1)]
    return len(runs) == 1 and all(count % _VECTOR_ELEMENTS == 0 for count in (*runs, *starts))
