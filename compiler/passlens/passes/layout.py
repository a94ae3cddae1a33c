"""Chooses memory orders: images and filters channels-last, weight matrices with their summed axis innermost.

The model's inputs and outputs stay row-major.
"""

from __future__ import annotations

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.types import TensorType
from passlens.passes.base import Context
from passlens.passes.groups import fused_nodes
from passlens.passes.retype import retype


def choose_layouts(graph: Graph, context: Context) -> Graph:
    types: dict[Node, TensorType] = {}
    images: set[Node] = set()
    for node, fused in fused_nodes(graph):
        operands = dict(zip(fused.body.inputs.values(), node.inputs, strict=True))
        shapes = [operand.shape for operand in node.inputs if operand in images and operand.inputs]
        for inner in fused.body.nodes:
            if isinstance(inner.op, ops.Conv):
                images.update(operands[factor] for factor in inner.inputs if factor in operands)
                shapes.append(inner.shape)
            elif isinstance(inner.op, ops.Dot) and fused.anchor is ops.Anchor.MATMUL:
                weights, rank = operands.get(inner.inputs[1]), inner.rank
                if weights and isinstance(weights.op, ops.Constant):
                    types[weights] = weights.type.ordered((*range(rank - 2), rank - 1, rank - 2))
        # What is made from an image is read best as one, too.
        images.update(get for get in graph.users[node] if any(len(shape) == get.rank for shape in shapes))
    for image in images - graph.results - set(graph.inputs.values()):
        types[image] = image.type.ordered((0, *range(2, image.rank), 1))
        context.rewrites["channels_last"] += 1
    return retype(graph, types)
