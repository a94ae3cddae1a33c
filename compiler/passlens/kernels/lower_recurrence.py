"""Lowers a fused recurrence to its kernel's core."""

from __future__ import annotations

import math

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.index import Index, Position, Var, unflatten
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.recurrence import Keeps, Recurrence, states_and_sequences
from passlens.ir.types import TensorType
from passlens.kernels.description import AnchorResult, Convert, Reduced, Scan, ScanState
from passlens.kernels.scalars import Scalars


def lower_recurrence(node: Node, scalars: Scalars) -> tuple[Scan, Position]:
    """Returns the core, and the position in the node's result at which it defines the node."""
    assert isinstance(node.op, Recurrence)
    firsts, sequences = states_and_sequences(node.inputs)
    shape = firsts[0].shape
    element, step = Var("element", math.prod(shape)), Var("step", sequences[0].shape[0])
    place = unflatten(Index.of(element), shape)
    in_sequence, dtype = (Index.of(step), *place), node.dtype.compute

    states = [scalars.add(AnchorResult(x.dtype.compute, f"state{at or ''}")) for at, x in enumerate(firsts)]
    items = [scalars.element(sequence, in_sequence) for sequence in sequences]
    arguments = [Node(ops.Input("argument", TensorType(x.dtype, ()))) for x in node.inputs]
    for argument, number in zip(arguments, [*states, *items], strict=True):
        scalars.define(argument, (), number)
    following = [
        _as_stored(x, scalars) for x in node.op.next_states(arguments[: len(firsts)], arguments[len(firsts) :])
    ]

    result, position, width = states[0], place if node.op.keeps is Keeps.LAST else in_sequence, 1
    if node.op.keeps is Keeps.SUMS:
        result = scalars.add(Reduced(dtype, ReduceOp.SUM, scalars.apply(Fn.MUL, states[0], items[-1])))
        position, width = in_sequence[:-1], shape[-1]
    scalars.define(node, position, result)
    carried = map(ScanState, states, (scalars.element(first, place) for first in firsts), following)
    return Scan(element, step, tuple(carried), tuple(items), width), position


def _as_stored(state: Node, scalars: Scalars) -> int:
    """Returns a state's next value. It is rounded to its type, so that the next step sees what is stored."""
    number = scalars.element(state, ())
    return scalars.add(Convert(state.dtype.compute, state.dtype, number)) if state.dtype.is_half else number
