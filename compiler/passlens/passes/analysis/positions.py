"""Tells positions and angles apart from activations and weights, so that only the latter get low precision.

An activation tolerates a relative error of 1e-3. A position does not: position 4001 would become 4000, and its rotary
angle would be off by a radian.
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

# A matmul whose K is at most this computes coordinates or angles, not features.
_FEW_TERMS = 8
_LARGEST_EXACT = 256  # both fp16 and bf16 hold every integer up to this


class _Holds(IntEnum):
    """The kind of data in a tensor. Arithmetic on two kinds gives the one that is listed later."""

    NEITHER = 0  # constants, masks
    POSITIONS = 1
    ACTIVATIONS = 2


def float32_matmuls(graph: Graph) -> set[Node]:
    """Returns the matmuls and convolutions that read positions or spectra, or that compute angles or coordinates."""
    holds: dict[Node, _Holds] = {}
    for node in graph.nodes:
        holds[node] = _holds(node, [holds[operand] for operand in node.inputs])
    sensitive = [operand for node in graph.nodes for operand in (*angle_operands(node), *deciding_operands(node))]
    spectra = _spectra(graph)
    coordinates, angles = upstream(sensitive, _up_to_a_layer), _used_only_as_angles(graph)
    return {
        node
        for node in graph.nodes
        if isinstance(node.op, ops.Contraction)
        if node in angles
        or (node in coordinates and _has_small_k(node))
        or any(holds[x] is _Holds.POSITIONS or _lists_positions(x) or x in spectra for x in node.inputs)
    }


def _spectra(graph: Graph) -> set[Node]:
    """Returns the results of Fourier transforms, and what follows from them alone, up to a logarithm or a matmul.

    A power spectrum spans more decades than fp16 does.
    """
    spectra = {x for x in graph.nodes if isinstance(x.op, ops.Dot) and x.op.operands is ops.Operands.ALWAYS_F32}
    for node in graph.nodes if spectra else ():
        varying = [x for x in node.inputs if not isinstance(x.op, ops.Constant)]
        ends = isinstance(node.op, ops.Contraction) or ops.is_fn(node, ops.Fn.LOG)
        if varying and spectra.issuperset(varying) and not ends:
            spectra.add(node)
    return spectra


def _holds(node: Node, operands: Sequence[_Holds]) -> _Holds:
    """Returns the kind of data in the node's result, given the kinds in its operands."""
    if node.dtype is DType.BOOL:
        return _Holds.NEITHER
    match node.op:
        case ops.Input() if node.dtype.is_float:
            is_time_step = math.prod(node.shape[1:]) == 1  # one number for each sample
            return _Holds.POSITIONS if is_time_step else _Holds.ACTIVATIONS
        case ops.Input():
            return _Holds.ACTIVATIONS if node.dtype.size == 1 else _Holds.POSITIONS
        case views.Take() if operands[0] is _Holds.NEITHER:
            # An embedding table holds weights, whatever its indices are.
            is_weights = node.dtype.is_float or node.dtype.size == 1
            return _Holds.ACTIVATIONS if is_weights else operands[1]
        case views.Take():
            return operands[0]
        case views.Concat() if _Holds.POSITIONS in operands:
            return _Holds.POSITIONS
        case ops.Contraction() if not _has_small_k(node):
            return _Holds.ACTIVATIONS
        case ops.Pointwise(fn) if fn in BOUNDED:
            return _Holds.ACTIVATIONS
        case ops.Softmax():
            return _Holds.ACTIVATIONS
    return max(operands, default=_Holds.NEITHER)


def _has_small_k(matmul: Node) -> bool:
    first, second = matmul.inputs
    terms = first.shape[-1] if isinstance(matmul.op, ops.Dot) else second.type.size // second.shape[0]
    return terms <= _FEW_TERMS


def _up_to_a_layer(node: Node) -> Sequence[Node]:
    """Returns the operands whose errors reach the node's result, stopping at an ordinary layer's matmul."""
    is_layer = isinstance(node.op, ops.Contraction) and not _has_small_k(node)
    return () if is_layer else linear_operands(node)


def _used_only_as_angles(graph: Graph) -> set[Node]:
    """Returns the nodes that are used only as angles. In a vocoder's x + sin(x), x is still an activation."""
    angles: set[Node] = set()
    for node in reversed(graph.nodes):
        users = graph.users[node]
        if users and all(angle_operands(x) or (x in angles and node in linear_operands(x)) for x in users):
            angles.add(node)
    return angles


def _lists_positions(node: Node) -> bool:
    """Returns whether the node is a constant with a few rows or columns of integers that a half type rounds."""
    value = ops.value_of(node)
    if value is None or (value := compact(value)).size > _FEW_TERMS * max(value.shape):
        return False
    return bool(np.abs(value).max() > _LARGEST_EXACT and (value == np.rint(value)).all())
