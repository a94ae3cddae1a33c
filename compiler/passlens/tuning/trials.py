"""Trials, the last round of tuning: runners-up replace their winners in the linked model, which is then A/B timed.

Alone, a kernel has the caches to itself and no neighbouring launch to overlap with. So a config that wins alone can
lose inside the model.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

from passlens.errors import DeviceError
from passlens.linking.linker import Linker
from passlens.profile.record import BENCHMARK_LANE, Stage, Trial
from passlens.runtime.linked_program import LinkedProgram
from passlens.runtime.loader import LoadedProgram, Loader
from passlens.tuning import ab_timing, winners
from passlens.tuning.bench import Bench
from passlens.tuning.candidate_timer import CandidateTimer
from passlens.tuning.candidates import Candidates
from passlens.tuning.runners_up import Chosen

_SPARE_BYTES = 64 << 20  # for the workspaces of runners-up


class Trials:
    """Runs trials, and keeps the best candidate so far for each problem in `chosen`."""

    def __init__(self, problems: Sequence[Candidates], linker: Linker, loader: Loader, bench: Bench) -> None:
        self._linker, self._loader, self._bench = linker, loader, bench
        self.chosen = {candidates: candidates.winner or candidates.usable()[0] for candidates in problems}

    def run(self, swaps: Sequence[Chosen], seconds: float) -> None:
        """Tries the swaps in order, for about this many seconds. A swap changes one problem's kernel, or several."""
        if not any(swaps):
            return
        with contextlib.ExitStack() as cleanup, contextlib.suppress(DeviceError):  # no room for a second arena
            # All programs share one arena and its inputs, since an arena's address changes the latency by up to 1%.
            linked, device = self._link(self.chosen), self._loader.device
            room = linked.arena_bytes + _SPARE_BYTES
            arena = device.allocate(room)
            cleanup.callback(device.free, arena)
            best = LoadedProgram(linked, self._loader, arena)
            cleanup.callback(lambda: best.close())
            ab_timing.fill_inputs(best)
            deadline = time.monotonic() + seconds
            for swap in swaps:
                changes = {each: built for each, built in swap.items() if built is not self.chosen[each]}
                if not changes or (linked := self._link({**self.chosen, **changes})).arena_bytes > room:
                    continue
                if better := self._try(changes, linked, best):
                    best.close()
                    best = better
                if time.monotonic() >= deadline:
                    break

    def _try(self, swap: Chosen, linked: LinkedProgram, best: LoadedProgram) -> LoadedProgram | None:
        """Returns the loaded program with this swap if it is faster and its new kernels are right, or else None."""
        with contextlib.ExitStack() as cleanup:
            with self._recorded(swap):
                other = LoadedProgram(linked, self._loader, best.arena)
                cleanup.callback(other.close)
                result = ab_timing.compare(best, other)
            for candidates, runner_up in swap.items():
                against = self.chosen[candidates].candidate.config
                runner_up.candidate.trial = Trial(against, result.before_us, result.after_us, len(swap) - 1)
                candidates.report(runner_up.candidate)
            checks = (CandidateTimer(each, self._bench).is_right(built) for each, built in swap.items())
            if not result.is_faster or not all(checks):
                return None
            for candidates, runner_up in swap.items():
                self.chosen[candidates] = candidates.winner = runner_up
                winners.remember(candidates)
            cleanup.pop_all()
            return other

    @contextlib.contextmanager
    def _recorded(self, swap: Chosen) -> Iterator[None]:
        """Records the block as a span, and divides its time among the swapped candidates."""
        candidates, runner_up = next(iter(swap.items()))
        name, details = f"{len(swap)} kernels", {}
        if len(swap) == 1:
            name = candidates.problem.name
            details = {"problem": candidates.problem.id, "config": runner_up.candidate.config}
        with candidates.recorder.span(f"{name}, in the model", Stage.BENCHMARK, BENCHMARK_LANE, **details) as span:
            yield
        for candidate in (built.candidate for built in swap.values()):
            candidate.benchmark_s = round((candidate.benchmark_s or 0.0) + span.seconds / len(swap), 6)

    def _link(self, chosen: Chosen) -> LinkedProgram:
        return self._linker.link(
            {node: built.executable for each, built in chosen.items() for node in each.problem.nodes}
        )
