"""A pointwise recurrence, in which each element of a state follows from the states' same element one step before."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from passlens.ir import ops
from passlens.ir.graph import Node, Op
from passlens.ir.types import Array, TensorType

_Tensor = TypeVar("_Tensor", Node, TensorType, Array)


class Instruction(Struct, frozen=True):
    """One op of a step. Its arguments count the states, then the step's items, and then the earlier instructions."""

    op: ops.Pointwise | ops.Cast
    arguments: tuple[int, ...]

    def __str__(self) -> str:
        name = self.op.to if isinstance(self.op, ops.Cast) else self.op.name
        return f"{name}({' '.join(map(str, self.arguments))})"


class Keeps(StrEnum):
    """What a recurrence returns of its first state."""

    STATES = "states"  # the state after each step
    LAST = "last"  # the state after the last step
    SUMS = "sums"  # for each step, the sums along the last axis of the state times one more item


class Recurrence(Op, frozen=True):
    """A scan of the first values of some states [...], and of sequences [steps, ...].

    The step's last instructions give the states' next values, in their order.
    """

    mnemonic = "scan"

    step: tuple[Instruction, ...]
    keeps: Keeps

    def infer(self, *operands: TensorType) -> TensorType:
        (first, *_), sequences = states_and_sequences(operands)
        shape = (sequences[0].shape[0], *first.shape)
        ops.require(all(each.shape == shape for each in sequences), "the sequences do not fit the states", *operands)
        shapes = {Keeps.STATES: shape, Keeps.LAST: first.shape, Keeps.SUMS: shape[:-1]}
        return TensorType(first.dtype, shapes[self.keeps])

    def next_states(self, states: Sequence[Node], items: Sequence[Node]) -> list[Node]:
        """Builds one step, from the states and one item of each sequence."""
        values = [*states, *(items[:-1] if self.keeps is Keeps.SUMS else items)]
        for instruction in self.step:
            values.append(Node(instruction.op, [values[number] for number in instruction.arguments]))
        return values[-len(states) :]


def states_and_sequences(operands: Sequence[_Tensor]) -> tuple[Sequence[_Tensor], Sequence[_Tensor]]:
    """Splits a recurrence's operands into its states' first values and its sequences, which have one more axis."""
    count = sum(each.shape == operands[0].shape for each in operands)
    return operands[:count], operands[count:]
