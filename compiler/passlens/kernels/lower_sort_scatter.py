"""Lowers a fused sort or scatter to its kernel's core and the store of its row-major result."""

from __future__ import annotations

from passlens.ir.graph import Graph
from passlens.ir.index import ZERO, Index, Var, flatten
from passlens.ir.ordering import Scatter, Sort
from passlens.ir.types import DType
from passlens.kernels.description import AnchorResult, Scattering, Sorting, Store
from passlens.kernels.scalars import Scalars


def lower_sort(body: Graph, scalars: Scalars) -> tuple[Sorting, Store]:
    node, op = next((node, node.op) for node in body.nodes if isinstance(node.op, Sort))
    (x,) = node.inputs
    row, column, rank = Var("row", x.shape[0]), Var("column", x.shape[1]), Var("rank", op.count)
    core = Sorting(row, column, rank, scalars.element(x, _at(row, column)), op.descending)
    return core, Store(
        len(body.inputs), flatten(_at(row, rank), node.shape), scalars.add(AnchorResult(DType.I64, "position"))
    )


def lower_scatter(body: Graph, scalars: Scalars) -> tuple[Scattering, Store]:
    node, op = next((node, node.op) for node in body.nodes if isinstance(node.op, Scatter))
    data, places, updates = node.inputs
    outer, row, inner = map(Var, ("outer", "row", "inner"), data.shape)
    number, place_varies = Var("number", places.shape[1]), places.shape[2] > 1
    place = scalars.element(places, (*_at(outer, number), Index.of(inner) if place_varies else ZERO))
    update = scalars.element(updates, _at(outer, number, inner))
    core = Scattering(outer, row, inner, number, place, update, op.reduce_op, place_varies)
    element = _at(outer, row, inner)
    return core, Store(len(body.inputs), flatten(element, data.shape), scalars.element(data, element))


def _at(*variables: Var) -> tuple[Index, ...]:
    return tuple(map(Index.of, variables))
