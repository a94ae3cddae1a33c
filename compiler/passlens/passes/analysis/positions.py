"""Tells positions and angles from activations and weights, so that only the latter are made narrow.

An activation may be off by a thousandth of itself. Position 4001 may not: it would be position 4000, and its angle
would be off by a radian.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.sensitivity import angle_operands, deciding_operands, linear_operands, upstream
from passlens.ir.types import DType, compact
from passlens.passes.analysis.magnitudes import BOUNDED

# A product with no more terms than this in each sum makes coordinates or angles, not features.
_FEW_TERMS = 8
_LARGEST_EXACT = 256  # whole number in every half type


class _Holds(IntEnum):
    """What a tensor holds. Arithmetic on two kinds gives the later one."""

    NEITHER = 0  # constants, masks
    POSITIONS = 1
    ACTIVATIONS = 2


def float32_matmuls(graph: Graph) -> set[Node]:
    """The products that multiply positions, or that make angles or coordinates."""
    holds: dict[Node, _Holds] = {}
    for node in graph.nodes:
        holds[node] = _holds(node, [holds[operand] for operand in node.inputs])
    sensitive = [operand for node in graph.nodes for operand in (*angle_operands(node), *deciding_operands(node))]
    coordinates, angles = upstream(sensitive, _up_to_a_layer), _nothing_but_angles(graph)
    return {
        node
        for node in graph.nodes
        if isinstance(node.op, ops.Contraction)
        if node in angles
        or (node in coordinates and _is_thin(node))
        or any(holds[factor] is _Holds.POSITIONS or _lists_positions(factor) for factor in node.inputs)
    }


def _holds(node: Node, operands: Sequence[_Holds]) -> _Holds:
    if node.dtype is DType.BOOL:
        return _Holds.NEITHER
    match node.op:
        case ops.Input() if node.dtype.is_float:
            is_time_step = math.prod(node.shape[1:]) == 1  # one number for each sample
            return _Holds.POSITIONS if is_time_step else _Holds.ACTIVATIONS
        case ops.Input():
            return _Holds.ACTIVATIONS if node.dtype.size == 1 else _Holds.POSITIONS
        case views.Take() if operands[0] is _Holds.NEITHER:
            # An embedding holds weights, whatever it is looked up by.
            is_weights = node.dtype.is_float or node.dtype.size == 1
            return _Holds.ACTIVATIONS if is_weights else operands[1]
        case views.Take():
            return operands[0]
        case views.Concat() if _Holds.POSITIONS in operands:
            return _Holds.POSITIONS
        case ops.Contraction() if not _is_thin(node):
            return _Holds.ACTIVATIONS
        case ops.Pointwise(fn) if fn in BOUNDED:
            return _Holds.ACTIVATIONS
        case ops.Softmax():
            return _Holds.ACTIVATIONS
    return max(operands, default=_Holds.NEITHER)


def _is_thin(product: Node) -> bool:
    first, second = product.inputs
    terms = first.shape[-1] if isinstance(product.op, ops.Dot) else second.type.size // second.shape[0]
    return terms <= _FEW_TERMS


def _up_to_a_layer(node: Node) -> Sequence[Node]:
    is_layer = isinstance(node.op, ops.Contraction) and not _is_thin(node)
    return () if is_layer else linear_operands(node)


def _nothing_but_angles(graph: Graph) -> set[Node]:
    """In x + sin(x), as vocoders have it, x is an activation still."""
    angles: set[Node] = set()
    for node in reversed(graph.nodes):
        users = graph.users[node]
        if users and all(angle_operands(x) or (x in angles and node in linear_operands(x)) for x in users):
            angles.add(node)
    return angles


def _lists_positions(node: Node) -> bool:
    """Whether it is a few rows or columns of whole numbers that a half type would round."""
    value = ops.value_of(node)
    if value is None or (value := compact(value)).size > _FEW_TERMS * max(value.shape):
        return False
    return bool(np.abs(value).max() > _LARGEST_EXACT and (value == np.rint(value)).all())
