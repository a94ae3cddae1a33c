"""Folds each layer norm or RMS norm that stands between two matmuls into those matmuls, which saves its kernel.

    rms_norm(x) @ W  ->  ((x * gamma) @ W) / rms(x)

Both epilogues grow, so whether this pays depends on the tiles. It runs only with `--add-pass`, or where max mode
measures a gain. `norm_folding` does the work.
"""

from __future__ import annotations

from passlens.ir.graph import Graph
from passlens.passes.base import Context
from passlens.passes.matmul.norm_folding import fold_into_matmuls


def fold_norms(graph: Graph, context: Context) -> Graph:
    return fold_into_matmuls(graph, context, lambda norm: True)
