"""Attributes each kernel's cost to ONNX nodes."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from passlens.profile.analysis import module_paths
from passlens.profile.record import Launch, Problem, Run
from passlens.profile.record.model_graph import GraphNode, ModelGraph

_MATMUL = re.compile(r"conv|gemm|matmul|einsum|attention|lstm|gru|rnn|^linear$|addmm", re.IGNORECASE)
_REDUCTION = re.compile(r"norm|softmax|pool|reduce|topk|argm|cumsum", re.IGNORECASE)
_VIEW = re.compile(r"Reshape|Transpose|Flatten|(Uns|S)queeze|Slice|Split|Expand|Identity|Cast|Dropout|Constant")


class Work(IntEnum):
    """The kinds of operator, cheapest first. In a fused kernel, the costliest kind does nearly all the work."""

    VIEW = 0
    POINTWISE = 1
    REDUCTION = 2
    MATMUL = 3


# An attention kernel is attributed to its softmax.
_FAMILIES = {"matmul": Work.MATMUL, "reduce": Work.REDUCTION, "attention": Work.REDUCTION}


@functools.lru_cache(maxsize=1024)
def work_of(operator: str) -> Work:
    """Returns the kind of work that an operator does. Convolutions and recurrent layers count as matmuls."""
    if _MATMUL.search(operator):
        return Work.MATMUL
    if _REDUCTION.search(operator) and operator != "BatchNormalization":
        return Work.REDUCTION
    return Work.VIEW if _VIEW.fullmatch(operator) else Work.POINTWISE


@dataclass
class Use:
    """One use of a kernel, which may take several launches."""

    problem: Problem | None
    launches: range  # indices into the run's launches; empty if the problem was built but not launched
    nodes: list[int]  # the graph indices of all the nodes that it computes
    shares: dict[int, float]  # each node's share of the cost; they add up to 1, unless the kernel names no node


def graph_of(run: Run) -> ModelGraph:
    """Returns the run's graph. If it has none, builds one without edges from the nodes that its kernels name."""
    if run.graph:
        return run.graph
    kernels: list[Launch | Problem] = [*run.launches, *run.problems]
    names = list(dict.fromkeys(name for kernel in kernels for name in kernel.onnx_nodes))
    paths = module_paths.with_gaps_filled([module_paths.path_in_name(name) for name in names])
    return ModelGraph.of([GraphNode(name, module_paths.operator_in_name(name)) for name in names], paths)


def uses_of(run: Run, graph: ModelGraph) -> list[Use]:
    """Returns every use of a kernel in launch order, followed by the problems that were never launched."""
    problems, sharer, uses = {problem.id: problem for problem in run.problems}, _Sharer(graph.nodes), []
    for places, launch in _grouped(run.launches):
        problem, nodes = problems.get(launch.problem or ""), sharer.places(launch.onnx_nodes)
        anchors = sharer.places(launch.anchors) or sharer.likely_anchors(nodes, problem)
        uses.append(Use(problem, places, nodes, sharer.share(anchors)))
    launched = {launch.problem for launch in run.launches}
    for problem in run.problems:
        if problem.id not in launched:
            nodes = sharer.places(problem.onnx_nodes)
            uses.append(Use(problem, range(0), nodes, sharer.share(sharer.of_family(nodes, problem))))
    return uses


def _grouped(launches: Sequence[Launch]) -> Iterator[tuple[range, Launch]]:
    """Yields each run of consecutive launches that belong to one use, with the first of them."""
    start = 0
    for _, group in itertools.groupby(launches, lambda launch: (launch.problem, launch.onnx_nodes)):
        end = start + len(list(group))
        yield range(start, end), launches[start]
        start = end


class _Sharer:
    """Divides the costs of kernels among the nodes of a graph."""

    def __init__(self, nodes: Sequence[GraphNode]) -> None:
        self._nodes = nodes
        self._places = {node.name: place for place, node in enumerate(nodes)}
        self._work = [work_of(node.operator) for node in nodes]
        self._anchored: set[int] = set()

    def places(self, names: Sequence[str]) -> list[int]:
        return [self._places[name] for name in names if name in self._places]

    def likely_anchors(self, nodes: list[int], problem: Problem | None) -> list[int]:
        """Guesses which nodes do the main work of a launch that does not say.

        A kernel that only reshapes an earlier kernel's result names that kernel's node too, so nodes that already have
        a kernel are passed over.
        """
        fitting = self.of_family(nodes, problem)
        return [place for place in fitting if place not in self._anchored] or fitting

    def of_family(self, nodes: list[int], problem: Problem | None) -> list[int]:
        """Returns the nodes that do the kernel's main kind of work, or all nodes if none is known to."""
        wanted = _FAMILIES.get(problem.family) if problem else None
        return [place for place in nodes if self._work[place] is wanted] or nodes

    def share(self, anchors: list[int]) -> dict[int, float]:
        """Returns each anchor's share of the cost. Merged matmuls read one input, so they share by weight count."""
        running = [place for place in anchors if not self._nodes[place].constant] or anchors
        highest = max((self._work[place] for place in running), default=Work.VIEW)
        work = {place: self._nodes[place].weights for place in running if self._work[place] is highest}
        if highest is not Work.MATMUL or not all(work.values()):
            work = dict.fromkeys(work, 1)
        self._anchored.update(work)
        total = sum(work.values())
        return {place: amount / total for place, amount in work.items()}
