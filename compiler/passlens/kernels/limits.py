"""Expresses the limits of a padded graph's fused op in the variables of its kernel, so that blocks can be skipped."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.index import ZERO, Digit, Index, Position, Var, flatten
from passlens.ir.lengths import Bounded, Lengths
from passlens.ir.split_sum import SplitSum
from passlens.kernels.config import ceil_div
from passlens.kernels.description import VariableLimit
from passlens.kernels.scalars import Scalars


def result_limits(node: Node, placed: Mapping[Node, Position], scalars: Scalars) -> tuple[VariableLimit, ...]:
    """Returns the limits that hold for all of a kernel's results, and that depend on one variable each."""
    assert isinstance(node.op, ops.Fused)
    if not node.op.limits:
        return ()
    parameters = zip(node.op.body.inputs.values(), node.inputs, strict=True)
    lengths, slots = next((parameter, x.op.slots) for parameter, x in parameters if isinstance(x.op, Lengths))

    def of_result(output: Node, limits: tuple[ops.Limit, ...]) -> Iterator[VariableLimit]:
        if isinstance(output.op, SplitSum):
            position = tuple(ZERO if at in output.op.axes else x for at, x in enumerate(placed[output.inputs[0]]))
        else:
            position = placed[output]
        for limit in limits:
            digit = flatten(position, output.shape) // limit.stride % limit.extent
            for found in _on_a_variable(digit, scalars.length(lengths, limit.slot)):
                yield replace(found, least=slots[limit.slot].least)

    first, *others = (
        list(of_result(*pair)) for pair in zip(node.op.body.outputs.values(), node.op.limits, strict=True)
    )
    return tuple(limit for limit in first if all(limit in own for own in others))


def key_limits(softmax: Node, key: Var, scalars: Scalars) -> Iterator[VariableLimit]:
    """Yields the limits beyond which an attention's keys have no weight."""
    scores = softmax.inputs[0]
    while isinstance(op := scores.op, Bounded) and (op.axis, op.fill) == (scores.rank - 1, -math.inf):
        scores, lengths = scores.inputs
        yield VariableLimit(key, op.stride, op.extent, scalars.length(lengths, op.slot))


def append_limits(new: Node, position: Position, scalars: Scalars) -> Iterator[VariableLimit]:
    """Yields the limits beyond which the new elements of a KV cache are padding, which need not be written."""
    while isinstance(op := new.op, Bounded):
        new, lengths = new.inputs
        yield from _on_a_variable(position[op.axis] // op.stride % op.extent, scalars.length(lengths, op.slot))


def _on_a_variable(digit: Index, length: int) -> Iterator[VariableLimit]:
    match digit:
        case Index(((Var() as variable, 1),), 0):
            yield VariableLimit(variable, 1, variable.extent, length)
        case Index(((Digit(Index(((Var() as variable, 1),), 0), divisor, modulus), 1),), 0):
            yield VariableLimit(variable, divisor, modulus or ceil_div(variable.extent, divisor), length)
