"""Pads the rows of an attention's bias to whole vectors, so that the kernel can load it in tiles.

A vision transformer has 197 tokens. With rows of that length, each element of a bias would be loaded by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import Index, Position, Var, axis_variables
from passlens.ir.ops import VECTOR_ELEMENTS
from passlens.ir.types import compact
from passlens.passes.analysis.biases import score_operands, scores_of
from passlens.passes.analysis.fused_ops import fused_nodes
from passlens.passes.base import Context
from passlens.passes.fusion.groups import Group, outline
from passlens.passes.rebuild import Rebuilder

_MOST_OPS = 12  # between a bias and its attention


def with_aligned_biases(graph: Graph, context: Context) -> Graph:
    """Pads the biases that are constants, or that a kernel gathers from one. Neither then needs a further kernel."""
    biases: set[Node] = set()
    for kernel, _ in fused_nodes(graph):
        if (scores := scores_of(kernel)) and scores.shape[-1] % VECTOR_ELEMENTS:
            sides = Index.of(Var("query", scores.shape[-2])), Index.of(Var("key", scores.shape[-1]))
            for operand in score_operands(kernel):
                if operand.shape[-2:] == scores.shape[-2:] and operand.dtype.is_float:
                    found = _matrices(operand, (*axis_variables(operand.shape[:-2]), *sides), sides, _MOST_OPS)
                    biases.update(bias for bias in found if _is_made_once(bias, scores))
    if not biases:
        return graph
    new, gathered = Rebuilder(graph), []
    for bias in new.walk(biases):
        context.rewrites["align_bias"] += 1
        extra = (*[0] * (bias.rank - 1), -bias.shape[-1] % VECTOR_ELEMENTS)
        if (value := ops.value_of(bias)) is None:
            gathered.append(padded := build.pad(new.copy(bias), [0] * bias.rank, extra))
        else:
            dense = np.pad(compact(value), [(0, each) for each in extra])
            padded = build.constant(np.broadcast_to(dense, (*bias.shape[:-1], dense.shape[-1])))
        new.replace(bias, build.slice_axis(padded, bias.rank - 1, 0, bias.shape[-1]), bias.origin or ())
    groups = [Group(ops.Anchor.NONE, {padded}, [padded], padded) for padded in gathered]
    return outline(new.graph().without_dead_nodes(), groups)


def _matrices(node: Node, position: Position, sides: Position, steps: int) -> Iterator[Node]:
    """Yields the earliest nodes before this one that are matrices of queries by keys."""
    earlier: list[Node] = []
    if steps and isinstance(node.op, views.Reshape | views.Broadcast):
        earlier += _matrices(node.inputs[0], node.op.source(position, node.inputs[0].shape), sides, steps - 1)
    elif steps and isinstance(node.op, ops.Elementwise):
        for operand in dict.fromkeys(node.inputs):
            yield from _matrices(operand, position, sides, steps - 1)
        return
    yield from earlier or ([node] if position[-2:] == sides else [])


def _is_made_once(bias: Node, scores: Node) -> bool:
    """Returns whether a bias is a constant matrix, or is gathered from a constant for several sequences to share."""
    if not bias.dtype.is_float:
        return False
    if (value := ops.value_of(bias)) is not None:
        return compact(value).shape[-2:] == bias.shape[-2:]
    is_gathered = isinstance(views.under_views(bias).op, views.Take)
    is_shared = math.prod(bias.shape) < scores.type.size
    return is_gathered and is_shared and isinstance(views.under_gathers(bias).op, ops.Constant)
