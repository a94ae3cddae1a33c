"""Finds the values whose last digit matters: angles, and values that are compared or rounded to integers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from passlens.ir import build, ops, views
from passlens.ir.graph import Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.ordering import Scatter, Sort
from passlens.ir.quantisation import Quantise
from passlens.ir.recurrence import Keeps, Recurrence

_COMPARISONS = (Fn.EQ, Fn.LT, Fn.LE)
_STEPS = (Fn.FLOOR, Fn.CEIL, Fn.ROUND, Fn.REM)
_KEEPING = (Fn.COPY, Fn.NEG, Fn.ABS, Fn.RELU, Fn.MAX, Fn.MIN)


def upstream(roots: Iterable[Node], operands: Callable[[Node], Sequence[Node]]) -> set[Node]:
    """Returns the roots and all nodes that are reached from them by following `operands`."""
    found = set(roots)
    pending = list(found)
    while pending:
        new = set(operands(pending.pop())) - found
        found |= new
        pending += new
    return found


def kept_operands(node: Node) -> Sequence[Node]:
    """Returns the operands whose values the node passes on unchanged, except perhaps for the sign."""
    match node.op:
        case views.Take() | Bounded():
            return node.inputs[:1]
        case Scatter(None | ReduceOp.MAX | ReduceOp.MIN):
            return node.inputs[::2]
        case ops.Pointwise(Fn.WHERE):
            return node.inputs[1:]
        case ops.Pointwise(fn) if fn in _KEEPING:
            return node.inputs
        case ops.Reduce(ReduceOp.MAX | ReduceOp.MIN):
            return node.inputs
        case Recurrence(step, Keeps.STATES | Keeps.LAST):
            keeps = all(isinstance(each.op, ops.Pointwise) and each.op.fn in (*_KEEPING, Fn.WHERE) for each in step)
            return node.inputs if keeps else ()
        case views.View() | views.Pad() | views.Concat():
            return node.inputs
        case ops.Cast(to) if to.is_float and node.inputs[0].dtype.is_float and to.size > node.inputs[0].dtype.size:
            return node.inputs
    return ()


def linear_operands(node: Node) -> Sequence[Node]:
    """Returns the operands whose rounding errors reach the node's result without being damped."""
    match node.op:
        case ops.Pointwise(Fn.RELU):
            return ()
        case ops.Pointwise(Fn.ADD | Fn.SUB | Fn.MUL | Fn.DIV | Fn.QUOTIENT | Fn.REM) | ops.Reduce(ReduceOp.SUM):
            return node.inputs
        case ops.Cast() | ops.Contraction() | Recurrence():
            return node.inputs
    return kept_operands(node)


def deciding_operands(node: Node) -> Sequence[Node]:
    """Returns the float operands that the node compares or rounds to integers.

    A change in the last digit of one of these can change the result completely.
    """
    if isinstance(node.op, Quantise):
        return node.inputs[:2]
    is_listed = isinstance(node.op, ops.Pointwise) and node.op.fn in (*_COMPARISONS, *_STEPS)
    leaves_floats = isinstance(node.op, ops.Cast) and not node.dtype.is_float
    return (
        node.inputs
        if (is_listed or leaves_floats or isinstance(node.op, Sort)) and node.inputs[0].dtype.is_float
        else ()
    )


def compared_operands(node: Node) -> Sequence[Node]:
    """Returns the operands that the node compares. A sign test, as in leaky ReLU, survives rounding and is ignored."""
    operands = deciding_operands(node)
    return () if any(build.uniform_value(operand) == 0 for operand in operands) else operands


def angle_operands(node: Node) -> Sequence[Node]:
    """Returns the operand of a sine or cosine, whose absolute error matters however large the angle is."""
    return node.inputs if ops.is_fn(node, Fn.SIN) or ops.is_fn(node, Fn.COS) else ()
