"""A pointwise recurrence, in which each element of a state follows from its own value one step before."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from passlens.ir import ops
from passlens.ir.graph import Node, Op
from passlens.ir.types import TensorType


class Instruction(Struct, frozen=True):
    """One op of a step. Argument 0 is the state, then come the step's items, and then the earlier instructions."""

    op: ops.Pointwise | ops.Cast
    arguments: tuple[int, ...]

    def __str__(self) -> str:
        name = self.op.to if isinstance(self.op, ops.Cast) else self.op.name
        return f"{name}({' '.join(map(str, self.arguments))})"


class Keeps(StrEnum):
    """What a recurrence returns."""

    STATES = "states"  # the state after each step
    LAST = "last"  # the state after the last step
    SUMS = "sums"  # for each step, the sums along the last axis of the state times one more item


class Recurrence(Op, frozen=True):
    """A scan of a first state [...] and of sequences [steps, ...]. A step's last instruction gives the next state."""

    mnemonic = "scan"

    step: tuple[Instruction, ...]
    keeps: Keeps

    def infer(self, *operands: TensorType) -> TensorType:
        first, *sequences = operands
        shape = (sequences[0].shape[0], *first.shape)
        ops.require(all(each.shape == shape for each in sequences), "the sequences do not fit the state", *operands)
        shapes = {Keeps.STATES: shape, Keeps.LAST: first.shape, Keeps.SUMS: shape[:-1]}
        return TensorType(first.dtype, shapes[self.keeps])

    def next_state(self, state: Node, items: Sequence[Node]) -> Node:
        """Builds one step, from the state and one item of each sequence."""
        values = [state, *(items[:-1] if self.keeps is Keeps.SUMS else items)]
        for instruction in self.step:
            values.append(Node(instruction.op, [values[number] for number in instruction.arguments]))
        return values[-1]
