"""Finds the pointwise recurrences among a graph's unrolled steps, and makes one op of each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from msgspec import Struct

from passlens.ir import build, instructions, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.recurrence import Instruction, Keeps, Recurrence
from passlens.ir.sensitivity import angle_operands, deciding_operands, upstream
from passlens.passes.base import Context
from passlens.passes.fusion.groups import MAX_GROUP_INSTRUCTIONS, MAX_GROUP_NODES
from passlens.passes.loops.stacking import Column, Stacker
from passlens.passes.rebuild import Rebuilder

LEAST_STEPS = 8
_SEARCHED_NODES = 48  # the most that are visited on the way from a state back to the one before
_ODD_STEPS = 2  # how many steps at each end may differ from the rest, and stay unrolled

_Path = tuple[int, ...]  # operand numbers


class _Found(Struct, frozen=True):
    """A recurrence that is built on the old graph's nodes, with the old nodes that it computes."""

    node: Node
    states: Sequence[Node]
    members: set[Node]


def roll_recurrences(graph: Graph, context: Context) -> Graph:
    """Replaces the states of recurrences by slices of one op. Those that need others' states wait for a later call."""
    found = {each.states[0]: each for each in _recurrences(graph)}
    if not found:
        return graph
    context.rewrites["recurrence"] += len(found)
    new = Rebuilder(graph)
    for first in new.walk(found):
        each = found[first]
        scan = new.adopt(new.rebased(each.node), each.node.origin or ())
        for step, state in enumerate(each.states):
            new.replace(state, build.reshape(build.slice_axis(scan, 0, step, 1), state.shape), state.origin or ())
    return new.graph().without_dead_nodes()


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Pointwise | ops.Cast)


def _recurrences(graph: Graph) -> Iterator[_Found]:
    depths: dict[Node, int] = {}  # the most pointwise ops in a row that end at each node
    for node in filter(_is_pointwise, graph.nodes):
        depths[node] = 1 + max(depths.get(operand, 0) for operand in node.inputs)
    taken: set[Node] = set()
    tried: set[tuple[Node, _Path]] = set()
    for last in reversed([node for node, depth in depths.items() if depth >= LEAST_STEPS and node.dtype.is_float]):
        for path in () if last in taken else _paths_to_like_nodes(last):
            if (last, path) in tried:
                continue
            states = _states(last, path)
            tried.update((state, path) for state in states)
            if (found := _with_regular_steps(graph, states)) and taken.isdisjoint(found.members):
                taken |= found.members
                yield found
                break


def _paths_to_like_nodes(start: Node) -> Iterator[_Path]:
    """Yields the paths through pointwise ops to each node that could be the state a step earlier, nearest first."""
    paths: dict[Node, _Path] = {start: ()}
    pending = [start]
    for node in itertools.islice(pending, _SEARCHED_NODES):
        for number, operand in enumerate(node.inputs):
            if operand not in paths and _is_pointwise(operand):
                paths[operand] = (*paths[node], number)
                pending.append(operand)
                if (operand.op, operand.dtype) == (start.op, start.dtype):
                    yield paths[operand]


def _states(last: Node, path: _Path) -> list[Node]:
    """Follows a path for as long as it passes the same ops. Returns the nodes that it reaches, earliest first."""
    states, passed = [last], []
    node = last
    for number in path:
        passed.append(node.op)
        node = node.inputs[number]
    while node.type == last.type:
        states.append(node)
        for number, op in zip(path, passed, strict=True):
            if node.op != op:
                return states[::-1]
            node = node.inputs[number]
    return states[::-1]


def _with_regular_steps(graph: Graph, states: Sequence[Node]) -> _Found | None:
    """Matches a recurrence, which leaves out any odd steps at its ends."""
    middle = len(states) // 2
    if len(states) <= LEAST_STEPS or not _match(graph, states[middle - 2 : middle + 2]):
        return None
    for early, late in sorted(itertools.product(range(_ODD_STEPS + 1), repeat=2), key=sum):
        regular = states[early : len(states) - late]
        if len(regular) > LEAST_STEPS and (found := _match(graph, regular)):
            return found if _pays(graph, found) else None
    return None


def _match(graph: Graph, states: Sequence[Node]) -> _Found | None:
    """Builds the recurrence that goes from the first of these states through the others, if all its steps are alike."""
    before, after = tuple(states[:-1]), tuple(states[1:])
    inside = _between(graph, before[-1], after[-1])
    computed: dict[Column, None] = {}  # each after its operands
    items: dict[Column, Node] = {}
    stacker = Stacker()

    def visit(column: Column) -> bool:
        if column == before or column in computed or column in items:
            return True
        if column[-1] not in inside:
            if sequence := stacker.stacked(column):
                items[column] = sequence
            return sequence is not None
        if not all((node.op, node.type) == (column[-1].op, column[-1].type) for node in column):
            return False
        is_alike = all(map(visit, _operands(column)))
        computed[column] = None
        return is_alike

    if not inside or any(map(_needs_every_digit, inside)) or not visit(after) or not items:
        return None
    if any(graph.positions[source] >= graph.positions[after[0]] for source in stacker.sources):
        return None  # it may depend on a state
    numbers = {column: number for number, column in enumerate([before, *items, *computed])}
    step = tuple(
        Instruction(op, tuple(numbers[operand] for operand in _operands(column)))
        for column in computed
        if isinstance(op := column[0].op, ops.Pointwise | ops.Cast)
    )
    members = [node for column in computed for node in column]
    node = Node(Recurrence(step, Keeps.STATES), [before[0], *items.values()], joined_origin(members))
    return _Found(node, after, set(members))


def _operands(column: Column) -> list[Column]:
    return list(zip(*(node.inputs for node in column), strict=True))


def _between(graph: Graph, state: Node, following: Node) -> set[Node]:
    """Returns the pointwise ops that lead from one state to the next, or none if they are too many for a kernel."""

    def operands(node: Node) -> list[Node]:
        return [x for x in node.inputs if _is_pointwise(x) and graph.positions[x] > graph.positions[state]]

    reached = {state}
    for node in sorted(upstream([following], operands), key=graph.positions.__getitem__):
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    inside = reached - {state}
    fits = len(inside) <= MAX_GROUP_NODES and sum(map(instructions.of_node, inside)) <= MAX_GROUP_INSTRUCTIONS
    return inside if fits else set()


def _needs_every_digit(node: Node) -> bool:
    """Returns whether the node takes an angle or decides on more than a sign, which passes must be able to see."""
    compared = deciding_operands(node)
    return bool(angle_operands(node) or (compared and all(build.uniform_value(x) != 0 for x in compared)))


def _pays(graph: Graph, found: _Found) -> bool:
    """Returns whether the unrolled steps would take many kernels. A polynomial, for example, fuses into one."""
    shown = sum(state in graph.results or not found.members.issuperset(graph.users[state]) for state in found.states)
    has_sequence = any(_varies_with_the_step(x) for x in found.node.inputs[1:])
    return 2 * shown >= len(found.states) or (has_sequence and len(found.members) > MAX_GROUP_NODES)


def _varies_with_the_step(sequence: Node) -> bool:
    """Returns whether a sequence is computed, and not the same for all steps."""
    is_repeated = isinstance(sequence.op, views.Broadcast) and sequence.inputs[0].shape[0] == 1
    return bool(sequence.inputs) and not is_repeated
