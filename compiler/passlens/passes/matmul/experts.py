"""Recognises the weights of a mixture of experts: a batch of matrices that a gather picks whole."""

from __future__ import annotations

import math

from passlens.ir import build, views
from passlens.ir.graph import Node
from passlens.ir.types import Shape


def gathered_matrices(node: Node) -> tuple[Node, Node] | None:
    """Returns the matrices [experts, rows, columns], and the indices that pick the node's batch from them."""
    if node.rank < 3:
        return None
    source, lead = node, node.rank - 2
    while isinstance(source.op, views.Reshape):
        (source,) = source.inputs
    if isinstance(source.op, views.Take):
        return _whole_matrices(source, source.op.axis, node.shape[lead:])
    if not isinstance(node.op, views.View) or not (inner := gathered_matrices(node.inputs[0])):
        return None
    matrices, chosen = inner
    match node.op:
        case views.Reshape() if node.shape[lead:] == matrices.shape[1:]:
            return inner
        case views.Transpose(axes) if axes == (*range(lead), lead + 1, lead):
            return build.swap_last(matrices), chosen
        case views.Slice(axis, start, step, count) if axis >= lead:
            return build.slice_axis(matrices, axis - lead + 1, start, count, step), chosen
    return None


def _whole_matrices(gather: Node, axis: int, shape: Shape) -> tuple[Node, Node] | None:
    """Returns a gather's data as matrices of this shape and its distinct indices, if each index picks one matrix."""
    (data, indices), count = gather.inputs, gather.shape[axis]
    if not isinstance(indices.op, views.Broadcast) or math.prod(data.shape[:axis]) != 1:
        return None
    (line,) = indices.inputs
    if not line.shape[axis] == line.type.size == count or math.prod(data.shape[axis + 1 :]) != math.prod(shape):
        return None
    while isinstance(line.op, views.Reshape):  # all matmuls of one routing then have the same node
        (line,) = line.inputs
    return build.reshape(data, (data.shape[axis], *shape)), line
