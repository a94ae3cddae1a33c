"""Drops what no output depends on: mostly the shape arithmetic that importing has already done."""

from __future__ import annotations

from passlens.ir.graph import Graph
from passlens.passes.base import Context


def eliminate_dead_code(graph: Graph, context: Context) -> Graph:
    return graph.without_dead_nodes()
