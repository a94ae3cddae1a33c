"""Estimates from a graph's structure which values may be too large to store in fp16 or bf16."""

from __future__ import annotations

import numpy as np

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.recurrence import Recurrence
from passlens.ir.sensitivity import upstream
from passlens.ir.types import DType, compact
from passlens.ir.views import under_views
from passlens.passes.rewrite import either_order

LARGE = 6e4  # just below float16's largest number
# Next to an offset this large, half precision cannot resolve differences of about 1, which a norm needs.
_LARGE_OFFSET = 64
_SCANNED_ELEMENTS = 1 << 22  # larger constants are not searched for large values
BOUNDED = (Fn.TANH, Fn.SIGMOID, Fn.ERF, Fn.SIN, Fn.COS)


def large_values(graph: Graph, kept: set[Node]) -> set[Node]:
    """Returns the nodes of an unfused graph that must not be stored in low precision. The `kept` ones may be large."""
    second_operands = (node.inputs[1] for node in graph.nodes if isinstance(node.op, ops.Contraction))
    weights = upstream((x for x in second_operands if not x.inputs or is_quantised_weight(x)), lambda node: node.inputs)
    large: set[Node] = set()
    for node in graph.nodes:
        if node not in weights and (node in kept or may_be_large(node, large) or adds_large_offset(node, {})):
            large.add(node)
    return large


def is_float32_matmul(node: Node) -> bool:
    """Returns whether the node is a matmul or convolution whose operands stay in float32 or TF32."""
    return isinstance(node.op, ops.Contraction) and node.op.operands.dtype is DType.F32


def exceeds(node: Node, limit: float) -> bool:
    """Returns whether the node is a float constant with an element whose magnitude is above the limit."""
    if (value := ops.value_of(node)) is not None:
        value = compact(value)
        return node.dtype.is_float and value.size <= _SCANNED_ELEMENTS and bool((np.abs(value) > limit).any())
    return False


def adds_large_offset(node: Node, operands: dict[Node, Node]) -> bool:
    """Returns whether the node adds a large constant. `operands` maps a kernel's parameters to its operands."""
    sources = map(under_views, node.inputs if ops.is_fn(node, Fn.ADD) else ())
    return any(exceeds(operands.get(source, source), _LARGE_OFFSET) for source in sources)


def _normalises(node: Node) -> bool:
    """Returns whether the node divides x by the root of a sum of its squares, as a norm does.

    The result is small however large x is.
    """
    divides = ops.is_fn(node, Fn.DIV)
    for x, scale in either_order(node)[: 1 if divides else 2]:
        power = -1.0 if divides else 1.0
        while len(varying := [operand for operand in scale.inputs if ops.value_of(operand) is None]) == 1:
            match scale.op:
                case ops.Pointwise(Fn.SQRT):
                    power /= 2
                case ops.Pointwise(Fn.DIV) if varying[0] is scale.inputs[1]:
                    power = -power
                case ops.Pointwise(Fn.ADD | Fn.MUL | Fn.DIV) | ops.Reduce(ops.ReduceOp.SUM) | views.Broadcast():
                    pass
                case _:
                    break
            scale = varying[0]
        if power == -0.5 and ops.is_fn(scale, Fn.MUL) and scale.inputs == (x, x):
            return True
    return False


def may_be_large(node: Node, large: set[Node]) -> bool:
    """Returns whether the node's result may be large, given the earlier nodes that may be."""
    match node.op:
        case ops.Constant():
            return exceeds(node, LARGE)
        case ops.Contraction() if is_float32_matmul(node):
            return True
        case ops.Contraction() | ops.Softmax():
            return False
        case ops.Pointwise(fn) if fn in BOUNDED:
            return False
        case ops.Pointwise(Fn.MUL | Fn.DIV) if _normalises(node):
            return False
        case ops.Pointwise(Fn.EXP | Fn.POW) | ops.Reduce(ops.ReduceOp.PROD) | Recurrence():
            return True
        case ops.Pointwise(Fn.MUL) if node.inputs[0] is node.inputs[1]:
            return True
        case ops.Pointwise(Fn.DIV) if not isinstance(node.inputs[1].op, ops.Constant):
            return True
        case ops.Reduce(ops.ReduceOp.SUM):
            return node.inputs[0].type.size > 256 * node.type.size or node.inputs[0] in large
        case ops.Cast():
            return node.inputs[0] in large or not (node.inputs[0].dtype.is_float or node.inputs[0].dtype.size == 1)
    return not large.isdisjoint(node.inputs)
