"""Describes the step that an unrolled loop repeats, with all the states that it carries, and builds its scans."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from passlens.ir import ops
from passlens.ir.graph import Node, joined_origin
from passlens.ir.ops import Fn
from passlens.ir.recurrence import Instruction, Keeps, Recurrence
from passlens.passes.loops.stacking import Column, Stacker, operand_columns

_MOST_COLUMNS = 192


class Step(Struct):
    """The pointwise ops of one step, each as the column of its nodes in all steps."""

    states: dict[Column, Column]  # each with the column that it is in the next step
    computed: list[Column]  # from the states, and each after its operands
    items: dict[Column, Node]  # the other operands, each with its stack
    sources: set[Node]  # what those stacks read

    def scan(self, kept: Column) -> Node | None:
        """Builds the recurrence of one state, with only the others that it needs. It must have a sequence."""
        needed = [kept]
        for column in needed:
            needed += [each for each in dict.fromkeys(self._read_by(column)) if each not in needed]
        states, items = ([column for column in needed if column in part] for part in (self.states, self.items))
        items.sort(key=list(self.items).index)
        computed = [column for column in self.computed if column in needed]
        numbers = {column: number for number, column in enumerate([*states, *items, *computed])}
        step = [
            Instruction(op, tuple(numbers[operand] for operand in operand_columns(column)))
            for column in computed
            if isinstance(op := column[0].op, ops.Pointwise | ops.Cast)
        ]
        following = [self.states[state] for state in states]
        if following != computed[-len(following) :]:
            step += (Instruction(ops.Pointwise(Fn.COPY), (numbers[column],)) for column in following)
        inputs = [*(state[0] for state in states), *(self.items[item] for item in items)]
        origin = joined_origin([node for column in computed for node in column])
        return Node(Recurrence(tuple(step), Keeps.STATES), inputs, origin) if items else None

    def _read_by(self, column: Column) -> list[Column]:
        if column in self.states:
            return [self.states[column]]
        return [] if column in self.items else operand_columns(column)


def step_between(states: Sequence[Node]) -> Step | None:
    """Returns the step that leads from each of these states to the next, if it is the same for all."""
    before, after = tuple(states[:-1]), tuple(states[1:])
    needs, carried = _explore(after)
    varying = _from_a_cycle(needs)
    if before not in carried or before not in varying:
        return None
    stacker = Stacker()
    step = Step({}, [], {}, stacker.sources)

    def visit(column: Column) -> bool:
        if column in step.states or column in step.computed or column in step.items:
            return True
        if column not in varying:
            if stack := stacker.stacked(column):
                step.items[column] = stack
            return stack is not None
        if column in carried:
            (step.states[column],) = needs[column]
            pending.append(step.states[column])
            return True
        is_alike = all(map(visit, needs[column]))
        step.computed.append(column)
        return is_alike

    pending = [after]
    return step if all(map(visit, pending)) else None


def is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Pointwise | ops.Cast)


def _explore(start: Column) -> tuple[dict[Column, list[Column]], set[Column]]:
    """Follows like pointwise ops upstream. Returns what each column needs, and the columns that are carried over.

    A column is carried over if it is another one, a step earlier. It then needs only that one.
    """
    needs: dict[Column, list[Column]] = {start: []}
    later, carried, pending = {start[:-1]: start}, set(), [start]
    for column in pending:
        if len(pending) > _MOST_COLUMNS:
            return {}, set()
        if column[0] is not column[1] and column[1:] in later and _can_be_a_state(column):
            needs[column] = [later[column[1:]]]
            carried.add(column)
        elif _are_alike(column):
            needs[column] = operand_columns(column)
        for operand in needs[column]:
            if operand not in needs:
                needs[operand] = []
                later.setdefault(operand[:-1], operand)
                pending.append(operand)
    return needs, carried


def _can_be_a_state(column: Column) -> bool:
    return column[0].dtype.is_float and all(node.type == column[0].type for node in column)


def _are_alike(column: Column) -> bool:
    """Returns whether each step has its own node, and all have the same pointwise op."""
    first = column[0]
    if not is_pointwise(first) or first is column[1]:
        return False
    return all((node.op, node.type) == (first.op, first.type) for node in column)


def _from_a_cycle(needs: dict[Column, list[Column]]) -> set[Column]:
    """Returns the columns that depend on a state. The others can be computed for all steps at once."""
    left = set(needs)
    while free := {column for column in left if left.isdisjoint(needs[column])}:
        left -= free
    return left
