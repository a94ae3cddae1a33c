"""Finds the parts of a model that its export makes costly: unrolled loops, and the tail that runs on the host."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from passlens.profile.analysis.attribution import Work, work_of
from passlens.profile.analysis.layers import Layer, LayerTree
from passlens.profile.analysis.module_paths import common_path
from passlens.profile.record import Problem
from passlens.profile.record.model_graph import GraphNode

_LEAST_STEPS = 12
# The layers of a network also differ only in their sizes, but each has weights of its own. A loop's steps share theirs.
_STEPS_PER_WEIGHT = 4
_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class UnrolledLoop:
    """A part of a model in which each step has kernels of its own, though all steps do the same operations."""

    series: Sequence[Sequence[Problem]]  # each holds the problems that have the same operations
    places: Sequence[int]  # the graph indices of its nodes, in order
    layer: Layer  # the one node that was unrolled, or else the innermost module around the steps; it may be the root

    @property
    def problems(self) -> list[Problem]:
        return [problem for alike in self.series for problem in alike]

    @property
    def sizes_differ(self) -> bool:
        """Whether most steps have sizes of their own. Otherwise they differ in offsets or constants."""
        return 2 * len({problem.name for problem in self.problems}) > len(self.problems)


def unrolled_loops(tree: LayerTree) -> list[UnrolledLoop]:
    """Returns the unrolled loops of a run's model, whether the exporter or the compiler unrolled them."""
    problems = tree.run.problems if tree.run else []
    same_sizes = Counter((problem.kernel, problem.name) for problem in problems)
    by_operations: dict[tuple[str, str, str], list[Problem]] = defaultdict(list)
    for problem in problems:
        # Steps of one size are a series of their own, apart from the model's other kernels with those operations.
        sizes = problem.name if same_sizes[problem.kernel, problem.name] >= _LEAST_STEPS else ""
        by_operations[problem.family, problem.kernel, sizes].append(problem)
    by_layer: dict[Layer, list[tuple[list[Problem], list[int]]]] = defaultdict(list)
    for alike in by_operations.values():
        if len(alike) >= _LEAST_STEPS and (places := _loop_nodes(tree, alike)):
            paths = (tree.leaves[place].path for place in places)
            by_layer[tree.by_path[reduce(common_path, paths)]].append((alike, places))
    return [
        UnrolledLoop([alike for alike, _ in found], sorted({at for _, places in found for at in places}), layer)
        for layer, found in by_layer.items()
    ]


def _loop_nodes(tree: LayerTree, alike: Sequence[Problem]) -> list[int]:
    """Returns the nodes behind a series of problems, or none if they are the layers of a network and not a loop."""
    first_uses = [tree.uses_by_problem[problem.id][0] for problem in alike]
    owners = Counter(place for use in first_uses for place in use.shares)
    if not owners:
        return []
    # A step's kernel may also take in cheap nodes from before the loop, so the last common node is the loop.
    if common := [place for place, count in owners.items() if count >= _NEARLY_ALL * len(alike)]:
        return [max(common)]
    between = tree.graph.nodes[min(owners) : max(owners) + 1]
    weights = {node.weights for node in between if _is_matmul(node) and node.weights}
    return sorted(owners) if len(weights) * _STEPS_PER_WEIGHT <= len(alike) else []


def end_before(nodes: Sequence[GraphNode], tail: Collection[int]) -> GraphNode | None:
    """Returns the node at which `--until` drops the nodes of `tail` and keeps every other matmul, if there is one."""
    dropped = set(tail)
    for place, node in enumerate(nodes):
        if not dropped.isdisjoint(node.sources):
            dropped.add(place)
    matmuls = {place for place, node in enumerate(nodes) if _is_matmul(node)} - set(tail)
    if not matmuls or not matmuls.isdisjoint(dropped):
        return None
    # The fitting nodes are those that every matmul leads to. The last of them keeps the most.
    reached: dict[int, int] = {}
    bits = {place: 1 << number for number, place in enumerate(matmuls)}
    for place, node in enumerate(nodes):
        reached[place] = bits.get(place, 0) | _union(reached.get(source, 0) for source in node.sources)
    fitting = [place for place, found in reached.items() if found.bit_count() == len(bits) and place not in dropped]
    return nodes[fitting[-1]] if fitting else None


def _union(bit_sets: Iterable[int]) -> int:
    return reduce(int.__or__, bit_sets, 0)


def _is_matmul(node: GraphNode) -> bool:
    return work_of(node.operator) is Work.MATMUL and not node.constant
