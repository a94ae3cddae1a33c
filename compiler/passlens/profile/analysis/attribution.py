"""Which ONNX nodes a kernel's cost goes to."""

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
    """The kinds of operator. In a kernel, the highest kind does nearly all the work."""

    VIEW = 0
    POINTWISE = 1
    REDUCTION = 2
    MATMUL = 3


# An attention goes by its softmax.
_FAMILIES = {"matmul": Work.MATMUL, "reduce": Work.REDUCTION, "attention": Work.REDUCTION}


@functools.lru_cache(maxsize=1024)
def work_of(operator: str) -> Work:
    if _MATMUL.search(operator):
        return Work.MATMUL
    if _REDUCTION.search(operator) and operator != "BatchNormalization":
        return Work.REDUCTION
    return Work.VIEW if _VIEW.fullmatch(operator) else Work.POINTWISE


@dataclass
class Use:
    """One use of a kernel, which may take several launches."""

    problem: Problem | None
    launches: range  # their places in the run; none for a problem that was built and not launched
    nodes: list[int]  # the places in the graph of all that it computes
    shares: dict[int, float]  # of its cost, by node. They add up to 1, unless it names no node


def graph_of(run: Run) -> ModelGraph:
    """Where none is recorded, the nodes that the kernels name, in the order of their launches and without edges."""
    if run.graph:
        return run.graph
    kernels: list[Launch | Problem] = [*run.launches, *run.problems]
    names = list(dict.fromkeys(name for kernel in kernels for name in kernel.onnx_nodes))
    paths = module_paths.with_gaps_filled([module_paths.path_in_name(name) for name in names])
    return ModelGraph.of([GraphNode(name, module_paths.operator_in_name(name)) for name in names], paths)


def uses_of(run: Run, graph: ModelGraph) -> list[Use]:
    """In the order of the launches."""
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
    start = 0
    for _, group in itertools.groupby(launches, lambda launch: (launch.problem, launch.onnx_nodes)):
        end = start + len(list(group))
        yield range(start, end), launches[start]
        start = end


class _Sharer:
    def __init__(self, nodes: Sequence[GraphNode]) -> None:
        self._nodes = nodes
        self._places = {node.name: place for place, node in enumerate(nodes)}
        self._work = [work_of(node.operator) for node in nodes]
        self._anchored: set[int] = set()

    def places(self, names: Sequence[str]) -> list[int]:
        return [self._places[name] for name in names if name in self._places]

    def likely_anchors(self, nodes: list[int], problem: Problem | None) -> list[int]:
        """Where a launch does not say. A kernel that only reshapes an earlier one's result names that node too."""
        fitting = self.of_family(nodes, problem)
        return [place for place in fitting if place not in self._anchored] or fitting

    def of_family(self, nodes: list[int], problem: Problem | None) -> list[int]:
        """Those that do the kind of work that the kernel is built around, where that is known."""
        wanted = _FAMILIES.get(problem.family) if problem else None
        return [place for place in nodes if self._work[place] is wanted] or nodes

    def share(self, anchors: list[int]) -> dict[int, float]:
        """Products that were merged read one input, so the work of each is in proportion to its weights."""
        running = [place for place in anchors if not self._nodes[place].constant] or anchors
        highest = max((self._work[place] for place in running), default=Work.VIEW)
        work = {place: self._nodes[place].weights for place in running if self._work[place] is highest}
        if highest is not Work.MATMUL or not all(work.values()):
            work = dict.fromkeys(work, 1)
        self._anchored.update(work)
        total = sum(work.values())
        return {place: amount / total for place, amount in work.items()}
