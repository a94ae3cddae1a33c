"""Folds the RMS norms of a decode step into the GEMVs or skinny GEMMs on either side of them.

This is the part of `fold_norms` that always pays, so it runs by default. It leaves out norms with a mean or a bias,
since those would have to be multiplied by all the weights at compile time. `norm_folding` does the work.
"""

from __future__ import annotations

from passlens.ir import ops
from passlens.ir.graph import Graph
from passlens.passes.analysis.norms import Norm
from passlens.passes.base import Context
from passlens.passes.matmul.norm_folding import fold_into_matmuls


def fold_norms_of_few_rows(graph: Graph, context: Context) -> Graph:
    return fold_into_matmuls(graph, context, _is_small_rms_norm)


def _is_small_rms_norm(norm: Norm) -> bool:
    return norm.squares.type.size <= ops.SKINNY_GEMM_ROWS and not norm.is_centred and norm.bias is None
