"""Finds the pointwise recurrences among a graph's unrolled steps, and makes one op of each."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from passlens.ir import build, instructions, views
from passlens.ir.graph import Graph, Node
from passlens.ir.recurrence import states_and_sequences
from passlens.ir.sensitivity import angle_operands, deciding_operands
from passlens.passes.base import Context
from passlens.passes.fusion.groups import MAX_GROUP_INSTRUCTIONS, MAX_GROUP_NODES
from passlens.passes.loops.stacking import Column, regular_runs
from passlens.passes.loops.steps import is_pointwise, step_between
from passlens.passes.rebuild import Rebuilder

LEAST_STEPS = 8
_SEARCHED_NODES = 48  # the most that are visited on the way from a state back to the one before

_Path = tuple[int, ...]  # operand numbers


class _Found(Struct, frozen=True):
    """A recurrence that is built on the old graph's nodes, with the old nodes that it computes."""

    scans: dict[Column, Node]  # one for each of its states, of which those that nothing else reads are dropped
    states: Sequence[Node]  # the values of the state by which it was found
    members: set[Node]


def roll_recurrences(graph: Graph, context: Context) -> Graph:
    """Replaces the states of recurrences by slices of one op. One that would be too large may fit in a later call."""
    found = {each.states[0]: each for each in _recurrences(graph)}
    if not found:
        return graph
    context.rewrites["recurrence"] += len(found)
    new = Rebuilder(graph)
    for first in new.walk(found):
        for states, old_scan in found[first].scans.items():
            scan = new.adopt(new.rebased(old_scan), old_scan.origin or ())
            for step, state in enumerate(states):
                if state not in new.replaced:
                    row = build.reshape(build.slice_axis(scan, 0, step, 1), state.shape)
                    new.replace(state, row, state.origin or ())
    return new.graph().without_dead_nodes()


def _recurrences(graph: Graph) -> Iterator[_Found]:
    taken: set[Node] = set()
    # The longest go first, since a filter of the second order also has a chain that skips every other step.
    for states in sorted(_chains(graph), key=len, reverse=True):
        is_new = states[len(states) // 2] not in taken
        if is_new and (found := _with_regular_steps(graph, states)) and taken.isdisjoint(found.states):
            taken |= found.members
            yield found


def _chains(graph: Graph) -> Iterator[list[Node]]:
    """Yields the long runs of like nodes, in which the same ops lead from each to the next."""
    depths: dict[Node, int] = {}  # the most pointwise ops in a row that end at each node
    for node in filter(is_pointwise, graph.nodes):
        depths[node] = 1 + max(depths.get(operand, 0) for operand in node.inputs)
    followed: defaultdict[_Path, set[Node]] = defaultdict(set)
    for last in reversed([node for node, depth in depths.items() if depth >= LEAST_STEPS and node.dtype.is_float]):
        for path in _paths_to_like_nodes(last):
            states = _states(last, path, followed[path])
            followed[path].update(states[1:])  # the earliest may end another chain
            if len(states) > LEAST_STEPS:
                yield states


def _paths_to_like_nodes(start: Node) -> Iterator[_Path]:
    """Yields the paths through pointwise ops to each node that could be the state a step earlier, nearest first."""
    paths: dict[Node, _Path] = {start: ()}
    pending = [start]
    for node in itertools.islice(pending, _SEARCHED_NODES):
        for number, operand in enumerate(node.inputs):
            if operand not in paths and is_pointwise(operand):
                paths[operand] = (*paths[node], number)
                pending.append(operand)
                if (operand.op, operand.dtype) == (start.op, start.dtype):
                    yield paths[operand]


def _states(last: Node, path: _Path, ends: set[Node]) -> list[Node]:
    """Follows a path for as long as it passes the same ops, and at most to one of the `ends`.

    Returns the nodes that it reaches, earliest first.
    """
    states, passed = [last], []
    node = last
    for number in path:
        passed.append(node.op)
        node = node.inputs[number]
    while node.type == last.type and states[-1] not in ends:
        states.append(node)
        for number, op in zip(path, passed, strict=True):
            if node.op != op:
                return states[::-1]
            node = node.inputs[number]
    return states[::-1]


def _with_regular_steps(graph: Graph, states: Sequence[Node]) -> _Found | None:
    """Matches a recurrence, which leaves out any odd steps at its ends."""
    middle = len(states) // 2
    if not _match(graph, states[middle - 2 : middle + 2]):
        return None
    for early, end in regular_runs(len(states)):
        regular = states[early:end]
        if len(regular) > LEAST_STEPS and (found := _match(graph, regular)):
            return found if _pays(graph, found) else None
    return None


def _match(graph: Graph, states: Sequence[Node]) -> _Found | None:
    """Builds the recurrence that goes from the first of these states through the others, if all its steps are alike."""
    step, start = step_between(states), graph.positions[states[1]]
    if step is None or not (scan := step.scan(tuple(states[:-1]))):
        return None
    one_step = [column[-1] for column in step.computed]
    if len(one_step) > MAX_GROUP_NODES or sum(map(instructions.of_node, one_step)) > MAX_GROUP_INSTRUCTIONS:
        return None
    if any(map(_needs_every_digit, one_step)):
        return None
    if any(graph.positions[x] >= start for x in (*step.sources, *(state[0] for state in step.states))):
        return None  # it may depend on a state
    scans = {tuple(states[1:]): scan}
    for state, following in step.states.items():
        if following not in scans and following in step.computed and (other := step.scan(state)):
            scans[following] = other
    return _Found(scans, states[1:], {node for column in step.computed for node in column})


def _needs_every_digit(node: Node) -> bool:
    """Returns whether the node takes an angle or decides on more than a sign, which passes must be able to see."""
    compared = deciding_operands(node)
    return bool(angle_operands(node) or (compared and all(build.uniform_value(x) != 0 for x in compared)))


def _pays(graph: Graph, found: _Found) -> bool:
    """Returns whether the unrolled steps would take many kernels. A polynomial, for example, fuses into one."""
    shown = sum(state in graph.results or not found.members.issuperset(graph.users[state]) for state in found.states)
    _, sequences = states_and_sequences(found.scans[tuple(found.states)].inputs)
    has_sequence = any(map(_varies_with_the_step, sequences))
    return 2 * shown >= len(found.states) or (has_sequence and len(found.members) > MAX_GROUP_NODES)


def _varies_with_the_step(sequence: Node) -> bool:
    """Returns whether a sequence is computed, and not the same for all steps."""
    is_repeated = isinstance(sequence.op, views.Broadcast) and sequence.inputs[0].shape[0] == 1
    return bool(sequence.inputs) and not is_repeated
