"""Runs the contests of all problems: builds in parallel, benchmarks in series."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from passlens.codegen.artifacts import Executable
from passlens.ir.graph import Node
from passlens.kernels.problems import KernelProblem
from passlens.platforms import back_end_of
from passlens.runtime.device import Holdings
from passlens.tuning.bench import Bench
from passlens.tuning.budget import Budget
from passlens.tuning.builders import Builders
from passlens.tuning.contest import Contest, Setting
from passlens.tuning.plan import check_pins


class Tuner:
    """With no bench, each problem's first config that builds is its winner."""

    def __init__(
        self, problems: Sequence[KernelProblem], setting: Setting, builders: Builders, bench: Bench | None
    ) -> None:
        check_pins(problems, setting.options)
        self._setting, self._recorder, self._builders, self._bench = setting, setting.recorder, builders, bench
        self._overlaps = not back_end_of(setting.target.arch).shares_host_cores  # timing with building
        self._contests = [Contest(problem, setting) for problem in problems]
        self._open = self._contests  # those whose winner is not known from the cache
        self._benchmarks: dict[Contest, Future[None]] = {}
        self._device_thread = ThreadPoolExecutor(1)

    @property
    def is_decided(self) -> bool:
        """Whether the tuning cache knew every winner."""
        return not self._open

    @property
    def warmth(self) -> str:
        """How much the caches answered."""
        if not any(contest.used_cache for contest in self._contests):
            return "cold"
        worked = (self._bench and self._open) or any(contest.used_builder for contest in self._contests)
        return "partly warm" if worked else "warm"

    def read_caches(self) -> None:
        self._open = [contest for contest in self._contests if not (self._bench and contest.recall_winner())]
        if self._bench and self._open:
            self._device_thread.submit(self._bench.start)
        for contest in self._contests:
            if not contest.recall_binaries():
                self._builders.start()

    def build(self, first_only: bool) -> None:
        """A GPU is meanwhile benchmarking the problems that are ready; a CPU would be disturbed."""
        # The longest builds go first, so that no builder is still on one when the others have finished.
        order = sorted(self._contests, key=lambda contest: -contest.problem.kernel.work)
        wanted = {c: [x for x in c.unbuilt() if not first_only or x == c.plan.configs[0]] for c in order}
        total, counter = sum(map(len, wanted.values())), itertools.count(1)

        def build_one(contest: Contest, config: str) -> None:
            contest.build(config, self._builders)
            self._recorder.progress(f"building {contest.problem.name}", next(counter), total)

        threads = ThreadPoolExecutor(self._builders.count)
        try:
            jobs = {c: [threads.submit(build_one, c, config) for config in configs] for c, configs in wanted.items()}
            self._recorder.flush()
            for contest, futures in jobs.items():
                for future in futures:
                    future.result()
                contest.build_fallback(self._builders)
                if self._overlaps and not first_only:
                    self._queue(contest)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def benchmark(self) -> None:
        for contest in self._open:
            self._queue(contest)
        total, done = sum(len(contest.plan.configs) for contest in self._open), 0
        for contest, future in self._benchmarks.items():
            self._recorder.progress(f"benchmarking {contest.problem.name}", done, total)
            future.result()
            done += len(contest.plan.configs)
        self._conclude()

    def spend(self, seconds: float) -> None:
        Budget(seconds, self._open, self._bench, self._recorder).spend(self._builders, self._overlaps)
        if self._bench:
            for contest in self._open:
                contest.remember()
        self._conclude()

    def winners(self, holdings: Holdings | None) -> dict[Node, Executable]:
        """Loads each on the device, if there is one. Where that fails, the next config steps in."""
        chosen = {contest: contest.finish(self._builders, holdings) for contest in self._contests}
        return {node: executable for contest, executable in chosen.items() for node in contest.problem.nodes}

    def close(self) -> None:
        self._device_thread.shutdown(wait=False, cancel_futures=True)

    def _queue(self, contest: Contest) -> None:
        if self._bench and contest in self._open and contest not in self._benchmarks:
            self._benchmarks[contest] = self._device_thread.submit(contest.benchmark, self._bench)

    def _conclude(self) -> None:
        """Where every candidate failed on the device, fallbacks get a round of their own, after the loop."""
        if self._bench:
            for contest in self._open:
                while contest.build_fallback(self._builders):
                    contest.benchmark(self._bench)
            self._bench.rest()
