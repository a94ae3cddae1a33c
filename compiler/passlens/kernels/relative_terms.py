"""Describes the relative position terms of an attention, and the memory in which a kernel skews their tiles."""

from __future__ import annotations

from collections.abc import Iterator

from passlens.ir.graph import Graph
from passlens.ir.index import Index, Var, unflatten
from passlens.ir.relative_dot import RelativeDot
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.description import AnchorResult, RelativeTerm
from passlens.kernels.scalars import Scalars

ROWS_OF_A_WARP = 16  # in a tensor-core accumulator
_SWIZZLE_PERIOD = 1024  # bytes; Triton's own shared memory follows the scratch memory, and must start at a multiple


def relative_terms(body: Graph, scalars: Scalars, batch: Var, query: Var, key: Var) -> Iterator[RelativeTerm]:
    """Yields the terms of an attention's body, and supplies a value for each that the schedule must compute."""
    distance = Var("distance", query.extent + key.extent - 1)
    for number, node in enumerate(node for node in body.nodes if isinstance(node.op, RelativeDot)):
        assert isinstance(node.op, RelativeDot)
        (x, table), heads = node.inputs, unflatten(Index.of(batch), node.shape[:-2])
        depth = Index.of(Var("depth", x.shape[-1]))
        scalars.give(node, value := scalars.add(AnchorResult(DType.F32, f"relative term {number}")))
        vector = scalars.element(x, (*heads, Index.of(key if node.op.of_keys else query), depth))
        row = scalars.element(table, (*heads, Index.of(distance), depth))
        yield RelativeTerm(value, node.op.of_keys, vector, row, distance)


def scratch_row(side: int) -> int:
    """Returns the scratch memory's row stride in float32 elements, which spreads loads over all banks."""
    return side + 8


def scratch_bytes(side: int) -> int:
    return ceil_div(side * scratch_row(side) * DType.F32.size, _SWIZZLE_PERIOD) * _SWIZZLE_PERIOD
