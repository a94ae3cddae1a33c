"""Reduces a tile along one axis, for the reduce schedules."""

from __future__ import annotations

from passlens.codegen.triton.language import type_name
from passlens.ir.ops import ReduceOp
from passlens.kernels.description import Reduced


def reduce_tile(reduced: Reduced, tile: str, axis: int, keep_dims: bool = True) -> str:
    """Returns the expression that reduces a tile along one axis."""
    kept = ", keep_dims=True" if keep_dims else ""
    if reduced.reduce_op is ReduceOp.PROD:
        return f"tl.reduce({tile}, {axis}, multiply{kept})"
    result = f"tl.{reduced.reduce_op}({tile}, {axis}{kept})"
    if reduced.dtype.size < 4:
        return f"{result}.to({type_name(reduced.dtype)})"
    if reduced.dtype.is_float and reduced.reduce_op is not ReduceOp.SUM and reduced.keeps_nan:
        # Triton's max and min ignore NaN. Adding a sum of only the NaNs propagates it.
        return f"{result} + tl.sum(tl.where({tile} != {tile}, {tile}, 0.0), {axis}{kept})"
    return result
