"""Rewrites other spellings of attention as `softmax(scores) @ V`, which `fuse_attention` looks for."""

from __future__ import annotations

from passlens.ir.graph import Graph
from passlens.passes.attention.score_layouts import with_scores_as_matrices
from passlens.passes.attention.softmax_forms import with_plain_softmaxes
from passlens.passes.base import Context


def canonicalise_attention(graph: Graph, context: Context) -> Graph:
    return with_scores_as_matrices(with_plain_softmaxes(graph, context), context)
