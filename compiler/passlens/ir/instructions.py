"""Rough counts of the machine instructions per element of each op. They limit the size of generated code."""

from __future__ import annotations

from passlens.ir import ops, views
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.recurrence import Recurrence
from passlens.ir.types import compact

ACCESS, BOUND, DIVISION = 6, 2, 2  # a load or store, a bounds check, and a division in an index
_FUNCTIONS = {
    **dict.fromkeys((Fn.EXP, Fn.SQRT, Fn.DIV, Fn.SIGMOID, Fn.ROUND), 4),
    **dict.fromkeys((Fn.ERF, Fn.TANH, Fn.QUOTIENT), 12),
    **dict.fromkeys((Fn.LOG, Fn.POW, Fn.REM), 24),
    **dict.fromkeys((Fn.SIN, Fn.COS), 100),
}


def of_function(fn: Fn) -> int:
    return _FUNCTIONS.get(fn, 1)


def of_node(node: Node) -> int:
    """Counts what a node adds to a kernel: its own arithmetic, and a load for each tensor beyond its first."""
    if isinstance(node.op, views.View) or not node.inputs:
        return 0
    if isinstance(node.op, views.Concat):
        return len(node.inputs) * (ACCESS + BOUND)
    tensors = {operand for operand in node.inputs if not _is_literal(operand)}
    own = of_function(node.op.fn) if isinstance(node.op, ops.Pointwise) else 1
    if isinstance(node.op, Recurrence):
        own = sum(of_function(each.op.fn) if isinstance(each.op, ops.Pointwise) else 1 for each in node.op.step)
    return own + ACCESS * max(len(tensors) - 1, 0)


def _is_literal(node: Node) -> bool:
    return (value := ops.value_of(node)) is not None and compact(value).size == 1
