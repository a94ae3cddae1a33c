"""Finds the loads and stores that are plain strided arrays, whose tiles NVIDIA's TMA can copy."""

from __future__ import annotations

from msgspec import Struct

from passlens.ir.index import Atom, Index, Lookup, Var
from passlens.ir.ops import Operands
from passlens.ir.types import DType
from passlens.kernels.dataflow import variables_of
from passlens.kernels.description import Kernel, Load, Matmul, Store, Value

ALIGNMENT = 16  # bytes, of the first element and of every stride but the last
_MAX_RANK = 5
_SLICE_BYTES = 128  # of a row: one cache line, and the widest swizzle pattern
MAX_ELEMENTS = 1 << 30  # positions are int32


class StridedArray(Struct, frozen=True):
    """A view of a buffer that a TMA tensor map can describe.

    The last two axes are a tile's variables, and the last is contiguous. Any others depend only on the batch index:
    they are its digits, or gathered indices such as an expert's number.
    """

    buffer: int
    offset: int
    axes: tuple[Atom, ...]
    strides: tuple[int, ...]


def view_of(
    kernel: Kernel, access: Value | Store, batch: Var, tile: tuple[Var, Var], has_padded_rows: bool = False
) -> StridedArray | None:
    """Returns a load or store as a strided array, or None if it does not meet TMA's rules on layout and alignment.

    With `has_padded_rows`, a row may end anywhere before the next one begins.
    """
    if not (
        (isinstance(access, Load) and not access.guard) or (isinstance(access, Store) and access.initial_value is None)
    ):
        return None
    buffer, strides = kernel.buffers[access.buffer], dict(access.index.terms)
    outer = [atom for atom in strides if atom not in tile]
    if len(strides) != len(outer) + 2 or len(strides) > _MAX_RANK:
        return None
    if any(variables_of(kernel, Index.of(atom)) - {batch} for atom in outer):
        return None
    axes = (*outer, *sorted(tile, key=lambda variable: -strides[variable]))
    # Every stride must be aligned, and so must a row's length. Other accesses use masked pointers.
    aligned = (access.index.constant, 0 if has_padded_rows else axes[-1].extent, *(strides[axis] for axis in axes[:-1]))
    if (
        not ((buffer.dtype.is_float and buffer.dtype.size <= 4) or buffer.dtype in (DType.I8, DType.U8))
        or any(each.size > MAX_ELEMENTS for each in kernel.buffers)
        or strides[axes[-1]] != 1
        or any(count < 0 or count * buffer.dtype.size % ALIGNMENT for count in aligned)
    ):
        return None
    return StridedArray(access.buffer, access.index.constant, axes, tuple(strides[axis] for axis in axes))


def operand_view(
    kernel: Kernel, number: int, operands: Operands, batch: Var, tile: tuple[Var, Var]
) -> StridedArray | None:
    """Returns an operand's view if the tensor cores can read it from shared memory with no conversion, or else None."""
    view = view_of(kernel, kernel.values[number], batch, tile)
    return view if view and operands.dtype.size <= 2 and kernel.buffers[view.buffer].dtype is operands.dtype else None


def epilogue_views(kernel: Kernel, core: Matmul) -> dict[int, StridedArray]:
    """Returns the views of the loads that are as large as the matmul's result, such as a residual, by value number."""
    views = (view_of(kernel, value, core.batch, (core.m, core.column)) for value in kernel.values)
    return {number: view for number, view in enumerate(views) if view}


def warp_specialised_operands(kernel: Kernel, core: Matmul) -> tuple[StridedArray, StridedArray] | None:
    """Returns the operands' views if both are plain matrices and contiguous along K, as warp specialisation needs."""
    a = operand_view(kernel, core.a, core.operands, core.batch, (core.m, core.k))
    b = operand_view(kernel, core.b, core.operands, core.batch, (core.k, core.n))
    if not (a and b) or any(isinstance(atom, Lookup) for axis in (*a.axes, *b.axes) for atom in Index.of(axis).atoms()):
        return None
    return (a, b) if a.axes[-1] == b.axes[-1] == core.k else None


def warp_specialised_result(kernel: Kernel, core: Matmul) -> StridedArray | None:
    """Returns the result's view if it is the only one and a plain matrix, as warp specialisation needs."""
    result = view_of(kernel, kernel.stores[0], core.batch, (core.m, core.column))
    if not result or len(kernel.stores) > 1 or core.skips_zero_weights:
        return None
    return result if result.axes[-1] == core.column else None


def result_slices(kernel: Kernel, core: Matmul, columns: int) -> tuple[int, int]:
    """Returns the width of the slices in which a consumer stores a tile's results, and how many it holds at once."""
    results = columns // core.interleaved_count
    width = min(_SLICE_BYTES // kernel.buffers[kernel.stores[0].buffer].dtype.size, results)
    return width, min(results // width, 2)
