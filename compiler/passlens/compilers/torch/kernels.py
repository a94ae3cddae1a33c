"""Builds a run's problems and launches from Inductor's generated code, its autotuning and the profiler's times."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from passlens.compilers.log_runs import MAX_RECORDS
from passlens.compilers.torch.output_code import Call, Definition, is_matmul
from passlens.compilers.torch.profiler import Executed
from passlens.compilers.torch.tuning import KernelInfo, Timed, Tuning, distinct, timed_choices, triton_configs
from passlens.profile.record import Candidate, Launch, Problem

_LONGEST_NAME = 200  # a library's kernel is named with its template arguments
_CALL_SHAPES = 3

# Returns the model's nodes that some nodes of a frame's graph stand for.
NodesOf = Callable[[str, list[str]], list[str]]


@dataclass
class Graph:
    """The code that was compiled for one graph."""

    frame: str  # its compile id
    is_backward: bool
    calls: list[Call]
    kernels: dict[str, Problem] = field(default_factory=dict)  # the generated ones, by name


class Kernels:
    """The kernels of one process. A kernel that several graphs generate with the same source is one problem."""

    def __init__(self, store: Callable[[str], str | None]) -> None:
        """Takes a function that stores a text, and returns its artifact id if there was room."""
        self.graphs: list[Graph] = []
        self.tunings: list[Tuning] = []
        self.is_full = False
        self._store, self._records = store, 0
        self._generated: dict[tuple[str, int], Problem] = {}  # by name and the source's hash
        self._sources: dict[str, str | None] = {}  # artifact ids, by problem
        self._names = Counter[str]()
        self._files: dict[str | None, Problem] = {}

    def add_graph(self, frame: str, is_backward: bool, definitions: Sequence[Definition], calls: list[Call]) -> Graph:
        graph = Graph(frame, is_backward, calls)
        if self._has_room(10 * len(definitions) + len(calls) + 1):
            graph.kernels = {each.name: self._problem_of(each) for each in definitions}
            self.graphs.append(graph)
        return graph

    def add_build(self, graph: Graph, name: str, info: KernelInfo) -> None:
        """Adds what the trace says of building a Triton kernel."""
        if (problem := graph.kernels.get(name)) and not _build_s(problem) and self._has_room(info.num_configs):
            _set_candidates(problem, triton_configs(info), (info.compile_time_us or 0.0) / 1e6)

    def add_tuning(self, tuning: Tuning) -> None:
        if self._has_room(len(tuning.candidates) + 1):
            self.tunings.append(tuning)

    def add_timed_configs(self, file: str, configs: Sequence[Timed]) -> None:
        """Replaces the candidates of the Triton kernel in this file with those that a live run saw."""
        if problem := self._files.get(file):
            _set_candidates(problem, distinct(timed_choices(configs)), _build_s(problem))

    def add_timed_choices(self, operator: str, shapes: str, choices: Sequence[Timed]) -> None:
        """Replaces the trace's summary of an autotuning with all the times that a live run saw."""
        fitting = (each for each in self.tunings if (each.operator, each.shapes) == (operator, shapes))
        if tuning := next((each for each in fitting if not each.is_complete), None):
            failed = [candidate for candidate in tuning.candidates if candidate.message]
            tuning.candidates, tuning.is_complete = [*timed_choices(choices), *failed], True

    @property
    def shares_builds(self) -> bool:
        """Whether the build time of some candidate is only a share of its kernel's."""
        return any(len(problem.candidates) > 1 and _build_s(problem) for problem in self._generated.values())

    def assemble(
        self, executed: Sequence[Executed] = (), nodes_of: NodesOf = lambda *_: []
    ) -> tuple[list[Problem], list[Launch]]:
        """Returns the problems, and the launches of the step that the profiler timed."""
        problems = _Problems(self.tunings, self._sources)
        sites: dict[int, tuple[Problem, list[str]]] = {}
        for graph in self.graphs:
            for call in graph.calls:
                sites[id(call)] = problems.use(call, graph, nodes := nodes_of(graph.frame, call.sources)), nodes
        launches: list[Launch] = []
        calls = Counter[str]()
        for each, site in zip(executed, self._calls_of(executed), strict=True):
            if site:
                problem, nodes = sites[id(site)]
            else:
                nodes = nodes_of(each.frame, [each.node]) if each.frame and each.node else []
                problem = problems.use_by_name(each.name, self.graphs, nodes)
            launches += (Launch(name[:_LONGEST_NAME], problem.id, nodes, time_us) for name, time_us in each.kernels)
            calls[problem.id] += 1
        return problems.listed(calls), launches

    def _has_room(self, records: int) -> bool:
        self._records += records
        self.is_full = self._records > MAX_RECORDS
        return not self.is_full

    def _problem_of(self, kernel: Definition) -> Problem:
        key = kernel.name, hash(kernel.source)
        if key not in self._generated:
            self._names[kernel.name] += 1
            name = kernel.name if self._names[kernel.name] == 1 else f"{kernel.name} #{self._names[kernel.name]}"
            problem = Problem(name, name, kernel.family, kernel.name, ops=kernel.ops, candidates=triton_configs(None))
            problem.ir, self._sources[name] = self._store(kernel.comment), self._store(kernel.source)
            self._generated[key] = self._files[kernel.file] = problem
        return self._generated[key]

    def _calls_of(self, executed: Sequence[Executed]) -> Iterator[Call | None]:
        """Yields the place in the code of each executed call, where a frame ran that name as often as it has it."""
        written: dict[tuple[str | None, str], list[Call]] = defaultdict(list)
        for graph in self.graphs:
            for call in graph.calls:
                written[None if graph.is_backward else graph.frame, _plain(call.name)].append(call)
        keys = [(each.frame, _plain(each.name)) for each in executed]
        totals, seen = Counter(keys), Counter[tuple[str | None, str]]()
        for key in keys:
            calls = written.get(key)
            yield calls[seen[key] % len(calls)] if calls and totals[key] % len(calls) == 0 else None
            seen[key] += 1


class _Problems:
    """Finds the problem of each call: its autotuning, or else its generated kernel, or else its library operator."""

    def __init__(self, tunings: Iterable[Tuning], sources: Mapping[str, str | None]) -> None:
        self._sources = sources
        self._used: dict[str, Problem] = {}
        self._tuned: dict[tuple[str, ...], list[Problem]] = defaultdict(list)  # by the last two operands
        names = Counter[str]()
        for tuning in tunings:
            names[tuning.name] += 1
            name = tuning.name if names[tuning.name] == 1 else f"{tuning.name} #{names[tuning.name]}"
            problem = self._used[name] = _operator_problem(name, tuning.operator, tuning.dtype)
            problem.candidates = distinct(tuning.candidates)
            self._tuned[tuning.operands[-2:]].append(problem)

    def use(self, call: Call, graph: Graph, nodes: list[str]) -> Problem:
        kernel = graph.kernels.get(call.name)
        if (not kernel or kernel.family == "matmul") and (problem := self._tuning_of(call)):
            if kernel:
                self._merge_template(kernel, problem)
        elif kernel:
            problem = kernel
        else:
            name = " ".join(filter(None, [call.name, ", ".join(call.operands[:_CALL_SHAPES]), call.dtype]))
            problem = _operator_problem(name, call.name, call.dtype)
        return self._count(problem, nodes)

    def use_by_name(self, name: str, graphs: Sequence[Graph], nodes: list[str]) -> Problem:
        """Returns the problem of a call whose place in the code is not known."""
        kernels = {id(kernel): kernel for graph in graphs if (kernel := graph.kernels.get(name))}
        if len(kernels) == 1:
            return self._used.setdefault(*next((kernel.id, kernel) for kernel in kernels.values()))
        label = f"{name}, in one of several graphs" if kernels else name[:_LONGEST_NAME]
        return self._count(_operator_problem(label, name[:_LONGEST_NAME], None), nodes)

    def listed(self, calls: Mapping[str, int]) -> list[Problem]:
        """Returns the problems. The uses of one that ran are its `calls`, since a step may run only some graphs."""
        for problem in self._used.values():
            problem.uses = calls.get(problem.id) or max(problem.uses, 1)
            if source := self._sources.get(problem.id):
                _shown(problem).artifacts["source"] = source
        return list(self._used.values())

    def _count(self, problem: Problem, nodes: list[str]) -> Problem:
        if problem.id not in self._used:
            problem.uses, problem.onnx_nodes = 0, []
        known = self._used.setdefault(problem.id, problem)
        known.uses += 1
        known.onnx_nodes += nodes
        return known

    def _tuning_of(self, call: Call) -> Problem | None:
        fitting = self._tuned.get(call.operands[-2:], []) if call.operands else []
        fitting = [problem for problem in fitting if problem.kernel == call.operator] or fitting
        return fitting[0] if len(fitting) == 1 and is_matmul(call.operator or "") else None

    def _merge_template(self, kernel: Problem, tuned: Problem) -> None:
        """Shows the first kernel that was made from a template as the winner's source."""
        if (source := self._sources.get(kernel.id)) and tuned.candidates:
            _shown(tuned).artifacts.setdefault("source", source)
        tuned.ir = tuned.ir or kernel.ir


def _build_s(problem: Problem) -> float:
    return sum(candidate.compile_s or 0.0 for candidate in problem.candidates)


def _set_candidates(problem: Problem, candidates: list[Candidate], build_s: float) -> None:
    """Sets a Triton kernel's configs. PyTorch times their builds together, so each gets an equal share."""
    problem.candidates = candidates
    for candidate in candidates:
        candidate.compile_s = build_s / len(candidates) or None


def _shown(problem: Problem) -> Candidate:
    return problem.winner or problem.candidates[0]


def _operator_problem(name: str, operator: str, dtype: str | None) -> Problem:
    if "attention" in operator:
        return Problem(name, name, "attention", operator, uses=0, ops=[operator], operands=dtype)
    if is_matmul(operator) and not re.match("(triton_(?!tem)|cpp_)", operator):
        return Problem(name, name, "matmul", operator, uses=0, ops=[operator], operands=dtype)
    return Problem(name, name, "other", operator, uses=0, ops=[operator])


def _plain(name: str) -> str:
    """Returns an operator's name without the underscore that marks it as working in place."""
    return name.rstrip("_")
