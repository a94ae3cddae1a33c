"""Starts the builds of a graph's kernels before its tuner exists, so that several graphs are built side by side."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from passlens.kernels.problems import KernelProblem
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.candidate_builds import Build, build_cost
from passlens.tuning.candidates import BuildContext
from passlens.tuning.plan import plan


class HeadStart:
    """The builds of the config that each problem tries first. A problem's tuner takes its build over and records it.

    In eager mode one graph has fewer kernels than a large machine has builders, and would leave most of them idle.
    """

    def __init__(self, builders: BuilderPool) -> None:
        self._builders, self._threads = builders, ThreadPoolExecutor(builders.count)
        self._builds: dict[str, tuple[Build, Future[None]]] = {}

    def start(self, problems: Sequence[KernelProblem], context: BuildContext) -> None:
        for problem in sorted(problems, key=build_cost, reverse=True):
            if problem.id not in self._builds:
                build = Build(problem, plan(problem, context.target.arch, context.options).configs[0], context)
                self._builds[problem.id] = build, self._threads.submit(build.compile, self._builders)

    def has(self, problem: KernelProblem) -> bool:
        return problem.id in self._builds

    def take(self, problem: KernelProblem, config: str) -> tuple[Build, Future[None]] | None:
        """Hands over a problem's build, with the future of its end, if it is for this config."""
        started = self._builds.pop(problem.id, None)
        return started if started and started[0].config == config else None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
