"""Runs the contests of all problems: builds in parallel, benchmarks in series."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from passlens.codegen.artifacts import Executable
from passlens.ir.graph import Node
from passlens.kernels.problems import KernelProblem
from passlens.options import Options
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import Target
from passlens.tuning.bench import Bench
from passlens.tuning.builders import Builders
from passlens.tuning.contest import Contest
from passlens.tuning.plan import check_pins


class Tuner:
    """With no bench, each problem's first config that builds is its winner."""

    def __init__(
        self, problems: Sequence[KernelProblem], target: Target, options: Options, recorder: Recorder, weight_bytes: int
    ) -> None:
        check_pins(problems, options)
        self._target, self._recorder, self._weight_bytes = target, recorder, weight_bytes
        self._contests = [Contest(problem, target, options, recorder) for problem in problems]
        self._benchmarks: dict[Contest, Future[None]] = {}
        self._device_thread = ThreadPoolExecutor(1)

    def build(self, builders: Builders, bench: Bench | None) -> None:
        """Builds every candidate. A GPU is meanwhile benchmarking those that are ready; a CPU would be disturbed."""
        total, counter = sum(len(contest.plan.configs) for contest in self._contests), itertools.count(1)

        def build_one(contest: Contest, config: str) -> None:
            contest.build(config, builders)
            self._recorder.progress(f"building {contest.problem.name}", next(counter), total)

        threads = ThreadPoolExecutor(builders.count)
        try:
            # The longest builds go first, so that no builder is still on one when the others have finished.
            order = sorted(self._contests, key=lambda contest: -contest.problem.kernel.work)
            jobs = {
                contest: [threads.submit(build_one, contest, config) for config in contest.plan.configs]
                for contest in order
            }
            self._recorder.flush()
            for contest, futures in jobs.items():
                for future in futures:
                    future.result()
                contest.build_fallback(builders)
                if bench and self._target.arch.is_gpu:
                    self._queue(contest, bench)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def benchmark(self, bench: Bench) -> None:
        for contest in self._contests:
            self._queue(contest, bench)
        total, done = sum(len(contest.plan.configs) for contest in self._contests), 0
        for contest, future in self._benchmarks.items():
            self._recorder.progress(f"benchmarking {contest.problem.name}", done, total)
            future.result()
            done += len(contest.plan.configs)
        bench.rest()

    def winners(self) -> dict[Node, Executable]:
        return {node: executable for c in self._contests for executable in [c.finish()] for node in c.problem.nodes}

    def close(self) -> None:
        self._device_thread.shutdown(wait=False, cancel_futures=True)

    def _queue(self, contest: Contest, bench: Bench) -> None:
        if contest not in self._benchmarks:
            self._benchmarks[contest] = self._device_thread.submit(contest.benchmark, bench, self._weight_bytes)
