"""Lowers a fused recurrence to its kernel's core."""

from __future__ import annotations

import math

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.index import Index, Position, Var, unflatten
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.recurrence import Keeps, Recurrence
from passlens.ir.types import TensorType
from passlens.kernels.description import AnchorResult, Convert, Reduced, Scan
from passlens.kernels.scalars import Scalars


def lower_recurrence(node: Node, scalars: Scalars) -> tuple[Scan, Position]:
    """Returns the core, and the position in the node's result at which it defines the node."""
    assert isinstance(node.op, Recurrence)
    first, *sequences = node.inputs
    element, step = Var("element", math.prod(first.shape)), Var("step", sequences[0].shape[0])
    place = unflatten(Index.of(element), first.shape)
    in_sequence, dtype = (Index.of(step), *place), node.dtype.compute

    state = scalars.add(AnchorResult(dtype, "state"))
    items = [scalars.element(sequence, in_sequence) for sequence in sequences]
    arguments = [Node(ops.Input("argument", TensorType(x.dtype, ()))) for x in node.inputs]
    for argument, number in zip(arguments, [state, *items], strict=True):
        scalars.define(argument, (), number)
    following = scalars.element(node.op.next_state(arguments[0], arguments[1:]), ())
    if node.dtype.is_half:  # the next step must see the state that is stored
        following = scalars.add(Convert(dtype, node.dtype, following))

    result, position, width = state, place if node.op.keeps is Keeps.LAST else in_sequence, 1
    if node.op.keeps is Keeps.SUMS:
        result = scalars.add(Reduced(dtype, ReduceOp.SUM, scalars.apply(Fn.MUL, state, items[-1])))
        position, width = in_sequence[:-1], first.shape[-1]
    scalars.define(node, position, result)
    return Scan(element, step, state, scalars.element(first, place), following, tuple(items), width), position
