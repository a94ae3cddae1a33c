"""Removes nodes that no output depends on. Most are shape arithmetic that the importer has already evaluated."""

from __future__ import annotations

from passlens.ir.graph import Graph
from passlens.passes.base import Context


def eliminate_dead_code(graph: Graph, context: Context) -> Graph:
    return graph.without_dead_nodes()
