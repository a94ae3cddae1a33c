"""Tunes all problems of a graph. Candidates are built in parallel, and benchmarked one at a time."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from passlens.codegen.artifacts import Executable
from passlens.ir.graph import Node
from passlens.kernels.problems import KernelProblem
from passlens.linking.linker import Linker
from passlens.options import Mode
from passlens.platforms import back_end_of
from passlens.profile.record import Stage
from passlens.runtime.device import Resources
from passlens.runtime.loader import Loader
from passlens.tuning import candidate_builds, runners_up, winners
from passlens.tuning.bench import Bench
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.candidate_builds import Build, build_cost
from passlens.tuning.candidate_timer import CandidateTimer
from passlens.tuning.candidates import Candidates, TuningContext
from passlens.tuning.head_start import HeadStart
from passlens.tuning.plan import check_pins, pinned_config
from passlens.tuning.quick_tune_lists import read_list
from passlens.tuning.search import Search
from passlens.tuning.trials import Trials

_DISPATCH_S = 0.25
_GIL_SWITCH_S = 0.0002
_TRIAL_SHARES = {Mode.BALANCED: 0.08, Mode.MAX: 0.5}  # a round of trials may add this share of the time so far
_TRIALS_IN_A_BUDGET = 0.1


class Tuner:
    """Builds and times the candidates of all problems, and selects the winners.

    Without a bench nothing is timed, and each problem's winner is its first config that builds.
    """

    def __init__(
        self,
        problems: Sequence[KernelProblem],
        context: TuningContext,
        builders: BuilderPool,
        bench: Bench | None,
        head_start: HeadStart | None = None,
    ) -> None:
        check_pins([problem.id for problem in problems], context.options)
        for problem in problems:  # a bad pin is refused before any work is done or reported
            pinned_config(problem, context.target.arch, context.options)
        if context.options.tune_list:  # so is a bad list, though eager mode, a pin or a cache would not read it
            read_list(context.options.tune_list, context.target.arch)
        self._context, self._recorder, self._builders, self._bench = context, context.recorder, builders, bench
        self._head_start = head_start
        self._times_while_building = not back_end_of(context.target.arch).shares_host_cores
        plans = head_start.plans if head_start else {}
        self._problems = [Candidates(problem, context, plans.get(problem.id)) for problem in problems]
        self._undecided = self._problems  # problems whose winner is not in the tuning cache
        self._benchmarks: dict[Candidates, Future[None]] = {}
        self._firsts: dict[Candidates, Future[None]] = {}
        self._queueing = threading.Lock()
        self._budget_end: float | None = None
        self._device_thread = ThreadPoolExecutor(1)

    @property
    def is_decided(self) -> bool:
        """Whether the tuning cache had every winner."""
        return not self._undecided

    @property
    def cache_state(self) -> str:
        """How much of the work came from the caches: "cold", "partly warm" or "warm"."""
        if not any(candidates.used_cache for candidates in self._problems):
            return "cold"
        worked = (self._bench and self._undecided) or any(candidates.used_builder for candidates in self._problems)
        return "partly warm" if worked else "warm"

    def read_caches(self) -> None:
        """Takes winners and binaries from the caches, and starts the helper processes that are still needed."""
        self._undecided = [
            candidates for candidates in self._problems if not (self._bench and winners.recall(candidates))
        ]
        if self._bench and self._undecided:
            self._device_thread.submit(self._bench.start)
        for candidates in self._problems:
            # A build with a head start may have just filled the cache, and must not count as a hit.
            is_started = self._head_start and self._head_start.has(candidates.problem)
            if not (is_started or candidate_builds.take_from_cache(candidates)):
                self._builders.start()

    def build(
        self, first_only: bool, while_waiting: Callable[[], None], once_planned: Callable[[], object] = lambda: None
    ) -> None:
        """Builds each problem's candidates, or only its first with `first_only`.

        A GPU meanwhile times the problems that are ready. The CPU does not, since the builds would disturb its
        timing. `once_planned` is called when all builds are queued, and `while_waiting` once they are under way.
        """
        jobs: dict[Candidates, list[Future[None]]] = {}
        total, counter = 0, itertools.count(1)

        def queue_if_built(candidates: Candidates) -> None:
            if self._times_while_building and candidates.usable():
                if first_only:
                    self._queue_first(candidates)
                elif not candidates.unbuilt():
                    self._queue(candidates)

        def build_one(
            candidates: Candidates, config: str, build: Build | None = None, started: Future[None] | None = None
        ) -> None:
            build = build or Build(candidates.problem, config, self._context)
            if started:
                started.result()
            else:
                build.compile(self._builders)
            build.record(candidates)
            queue_if_built(candidates)  # from this thread, since the main one may still be planning
            self._recorder.progress(f"building {candidates.problem.name}", next(counter), total)

        # With one build for each problem and builders to spare, the compile waits for the longest build alone.
        shares_builds = self._context.options.mode is Mode.EAGER and len(self._problems) < 2 * self._builders.count

        def dispatch(candidates: Candidates, first: str, *others: str) -> list[Future[None]]:
            # Generate the source here. Under the GIL, another thread would barely run until all problems were ranked.
            taken = self._head_start.take(candidates.problem, first) if self._head_start else None
            generated, started = taken or (Build(candidates.problem, first, self._context), None)
            futures = [threads.submit(build_one, candidates, first, generated, started)]
            if shares_builds and generated.side_steps and not started:
                futures.append(threads.submit(generated.run_side_steps, self._builders))
            return futures + [threads.submit(build_one, candidates, config) for config in others]

        threads = ThreadPoolExecutor(self._builders.count)
        try:
            # The longest builds go first, so that no builder is still on one when the others have finished.
            with _quick_gil_switches():
                for candidates in sorted(self._problems, key=lambda x: build_cost(x.problem), reverse=True):
                    wanted = [x for x in candidates.unbuilt() if not first_only or x == candidates.plan.configs[0]]
                    total += len(wanted)
                    jobs[candidates] = dispatch(candidates, *wanted) if wanted else []
            once_planned()
            # Wait a moment first, or `while_waiting` would hold the GIL against the threads that send the first builds.
            wait([future for futures in jobs.values() for future in futures], _DISPATCH_S, FIRST_COMPLETED)
            while_waiting()
            self._recorder.flush()
            for candidates, futures in jobs.items():
                for future in futures:
                    future.result()
                candidate_builds.build_fallback(candidates, self._builders)
                queue_if_built(candidates)
            for future in self._firsts.values():
                future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def benchmark(self) -> None:
        """Times the candidates of all undecided problems, and waits for their winners."""
        for candidates in self._undecided:
            self._queue(candidates)
        total, done = sum(len(candidates.plan.configs) for candidates in self._undecided), 0
        for candidates, future in self._benchmarks.items():
            self._recorder.progress(f"benchmarking {candidates.problem.name}", done, total)
            future.result()
            done += len(candidates.plan.configs)
        self._conclude()

    @property
    def stops_early(self) -> bool:
        """Whether the search leaves out unpromising configs. A CPU's speed drifts too much to tell which they are."""
        options = self._context.options
        is_timed_steadily = self._bench is not None and self._times_while_building
        return options.mode is Mode.MAX and not options.exhaustive and is_timed_steadily

    def search(self, seconds: float = math.inf) -> None:
        """Builds further candidates and times them coarsely, the most promising first."""
        search = Search(self._undecided, self._bench, self._recorder, seconds, self.stops_early)
        search.run(self._builders, self._times_while_building)

    def spend(self, seconds: float) -> None:
        """Builds and times further candidates for at most this many seconds."""
        self._budget_end = time.monotonic() + seconds
        has_trials = self._bench is not None and self._times_while_building
        self.search(seconds * (1 - _TRIALS_IN_A_BUDGET) if has_trials else seconds)
        if self._bench:
            for candidates in self._undecided:
                winners.remember(candidates)
        self._conclude()

    def try_in_model(self, linker: Linker, loader: Loader) -> None:
        """Runs the trials, which time close runners-up against their winners inside the whole model."""
        assert self._bench
        mode, trials = self._context.options.mode, Trials(self._problems, linker, loader, self._bench)
        end = self._budget_end
        seconds = _TRIAL_SHARES[mode] * self._recorder.now() if end is None else end - time.monotonic()
        trials.run(runners_up.close_swaps(trials.chosen, mode), seconds)
        if mode is Mode.MAX and end is None and (configs := runners_up.pdl_configs(trials.chosen)):
            self._add_late(configs, self._bench)
            trials.run(runners_up.pdl_swaps(trials.chosen, configs), seconds)
        self._bench.release()

    def _add_late(self, configs: Mapping[Candidates, Sequence[str]], bench: Bench) -> None:
        """Builds further configs for trials.

        Each is first timed alone in the device process, where a fault does no harm.
        """
        with self._recorder.span("compile_kernels", Stage.BUILD), ThreadPoolExecutor(self._builders.count) as threads:
            jobs = []
            for candidates, listed in configs.items():
                candidates.late_configs = [config for config in listed if config not in candidates.reported]
                jobs += [
                    threads.submit(candidate_builds.build, candidates, x, self._builders)
                    for x in candidates.late_configs
                ]
            for job in jobs:
                job.result()
        for candidates in configs:
            CandidateTimer(candidates, bench).time_coarsely(math.inf)

    @property
    def wants_trials(self) -> bool:
        """Whether trials are worthwhile. They are not on the CPU, whose speed drifts by more than candidates differ."""
        is_tuned = self._bench is not None and bool(self._undecided)
        if self._budget_end is not None:  # a short budget may have left nothing to compare
            is_tuned = any(len(candidates.timed()) > 1 for candidates in self._undecided)
        return is_tuned and self._times_while_building and all(candidates.usable() for candidates in self._problems)

    def select(self, resources: Resources | None) -> dict[Node, Executable]:
        """Returns the winner's executable for each fused node. See `winners.select`."""
        chosen = {candidates: winners.select(candidates, self._builders, resources) for candidates in self._problems}
        return {node: executable for candidates, executable in chosen.items() for node in candidates.problem.nodes}

    def close(self) -> None:
        self._device_thread.shutdown(wait=False, cancel_futures=True)

    def _queue(self, candidates: Candidates) -> None:
        """Queues a problem for benchmarking on the device thread, unless it is queued or decided."""
        with self._queueing:
            if self._bench and candidates in self._undecided and candidates not in self._benchmarks:
                self._benchmarks[candidates] = self._device_thread.submit(_benchmark, candidates, self._bench)

    def _queue_first(self, candidates: Candidates) -> None:
        """Queues the coarse timing of a problem's first config, against which a search measures the others."""
        with self._queueing:
            if self._bench and candidates in self._undecided and candidates not in self._firsts:
                timer = CandidateTimer(candidates, self._bench)
                self._firsts[candidates] = self._device_thread.submit(timer.time_coarsely, math.inf)

    def _conclude(self) -> None:
        """Builds and times fallbacks for problems whose candidates all failed, then frees the device's memory."""
        if self._bench:
            for candidates in self._undecided:
                while candidate_builds.build_fallback(candidates, self._builders):
                    _benchmark(candidates, self._bench)
            self._bench.release()


def _benchmark(candidates: Candidates, bench: Bench) -> None:
    CandidateTimer(candidates, bench).benchmark()
    winners.remember(candidates)  # at once, so that a compile which is cancelled keeps what it has found


@contextlib.contextmanager
def _quick_gil_switches() -> Iterator[None]:
    """Shortens Python's thread switch interval for the block.

    By default, a thread waits 5 ms for the GIL after each system call while another thread computes.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_GIL_SWITCH_S)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
