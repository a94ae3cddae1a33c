"""Starts the builds of a graph's kernels before its tuner exists, so that several graphs are built side by side."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from passlens.ir.graph import Graph
from passlens.kernels.problems import KernelProblem, find_problems
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.candidate_builds import Build, build_cost
from passlens.tuning.candidates import BuildContext
from passlens.tuning.plan import Plan, plan


class HeadStart:
    """The builds of the config that each problem tries first. A problem's tuner takes its build over and records it.

    In eager mode one graph has fewer kernels than a large machine has builders, and would leave most of them idle.
    """

    def __init__(self, builders: BuilderPool) -> None:
        self._builders, self._threads = builders, ThreadPoolExecutor(builders.count)
        self._builds: dict[str, tuple[Build, Future[None]]] = {}
        # These are kept for the tuners, which would otherwise lower and rank every kernel again.
        self.problems: dict[Graph, Sequence[KernelProblem]] = {}
        self.plans: dict[str, Plan] = {}  # by problem id

    def start(self, graph: Graph, context: BuildContext) -> None:
        self.problems[graph] = find_problems(graph)
        for problem in sorted(self.problems[graph], key=build_cost, reverse=True):
            if problem.id not in self._builds:
                self.plans[problem.id] = plan(problem, context.target.arch, context.options)
                build = Build(problem, self.plans[problem.id].configs[0], context)
                self._builds[problem.id] = build, self._threads.submit(build.compile, self._builders)

    def has(self, problem: KernelProblem) -> bool:
        return problem.id in self._builds

    def take(self, problem: KernelProblem, config: str) -> tuple[Build, Future[None]] | None:
        """Hands over a problem's build, with the future of its end, if it is for this config."""
        started = self._builds.pop(problem.id, None)
        return started if started and started[0].config == config else None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
