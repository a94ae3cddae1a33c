"""Concatenates weight matrices. Quantised weights stay quantised: values, scales and zero points are each joined."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Node
from passlens.ir.joined import JoinedWeights
from passlens.ir.quantisation import Dequantise, Unpack
from passlens.ir.types import Array, compact


def side_by_side(matrices: Sequence[Node]) -> Node | None:
    """Returns the matrices concatenated along their columns, or None if they are stored in different ways."""
    plain = [value for matrix in matrices if (value := ops.value_of(matrix)) is not None]
    return (
        Node(ops.Constant(JoinedWeights(tuple(plain)))) if len(plain) == len(matrices) else _concat_weights(matrices, 1)
    )


def _concat_weights(parts: Sequence[Node], axis: int) -> Node | None:
    """Concatenates constants or quantised weights at compile time.

    Returns None if they are stored in different ways.
    """
    op, shapes = parts[0].op, {(part.dtype, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    if len(shapes) > 1 or any(type(part.op) is not type(op) for part in parts):
        return None
    shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
    if isinstance(op, ops.Constant):
        return build.constant(np.broadcast_to(_concatenated(parts, axis), shape))
    inner_axes = {_inner_axis(part, axis) for part in parts}
    if len(inner_axes) > 1 or (inner_axis := inner_axes.pop()) is None:
        return None
    operands = [_concat_weights(column, inner_axis) for column in zip(*(part.inputs for part in parts), strict=True)]
    if len(found := [operand for operand in operands if operand]) < len(operands):
        return None
    if isinstance(op, views.Reshape):
        return build.reshape(found[0], shape)
    return Node(op, found) if all(part.op == op for part in parts) else None


def _concatenated(parts: Sequence[Node], axis: int) -> Array:
    """Concatenates the values of constants. An axis along which all of them are broadcast keeps the size 1."""
    values = [compact(np.asarray(part.op.value)) for part in parts if isinstance(part.op, ops.Constant)]
    if all(value.size == 1 and value == values[0] for value in values):
        return values[0]
    sizes = [max(each) for each in zip(*(value.shape for value in values), strict=True)]
    shapes = [(*sizes[:axis], part.shape[axis], *sizes[axis + 1 :]) for part in parts]
    return np.concatenate([np.broadcast_to(x, shape) for x, shape in zip(values, shapes, strict=True)], axis)


def _inner_axis(node: Node, axis: int) -> int | None:
    """Returns the axis of the node's operands that maps to this axis whole and in order, if there is one."""
    source = node.inputs[0]
    match node.op:
        case Dequantise() | Unpack():
            return axis
        case views.Transpose(axes):
            return axes[axis]
        case views.Slice() | views.Pad() if source.shape[axis] == node.shape[axis]:
            return None if isinstance(node.op, views.Slice) and node.op.axis == axis else axis
        case views.Reshape() if axis == 0 and source.shape[0] == node.shape[0]:
            return 0
        case views.Reshape() if axis == node.rank - 1 and source.shape[-1] == node.shape[-1]:
            return source.rank - 1
    return None
