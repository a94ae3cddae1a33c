"""The last round of tuning: a winner's closest rivals take its place in the linked model, and the whole is timed.

Alone, a kernel has the caches to itself and no launch to overlap with, so a config that wins there can lose here.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

from passlens.errors import DeviceError
from passlens.linking.linker import Linker
from passlens.options import Mode
from passlens.profile.record import BENCHMARK_LANE, Stage, Trial
from passlens.runtime.loader import LoadedImage, Loader
from passlens.tuning import races, winners
from passlens.tuning.bench import Bench
from passlens.tuning.candidates import Built, Candidates
from passlens.tuning.timing import Timer

# The share of the compile so far that the round may add, and how much slower alone a rival may be.
_TIME_SHARES = {Mode.BALANCED: 0.08, Mode.MAX: 0.25}
_MARGINS = {Mode.BALANCED: 1.1, Mode.MAX: 1.25}
_FURTHER_RIVALS = {Mode.BALANCED: 1, Mode.MAX: 4}
_LEAST_SHARE = 0.01  # of all kernels' time, for a problem to be worth a trial


class Trials:
    def __init__(self, problems: Sequence[Candidates], linker: Linker, loader: Loader, bench: Bench) -> None:
        self._problems, self._linker, self._loader, self._bench = problems, linker, loader, bench
        self._chosen = {candidates: candidates.winner or candidates.usable()[0] for candidates in problems}

    def run(self, mode: Mode, seconds_so_far: float) -> None:
        rivals = self._rivals(mode)
        if not rivals:
            return
        with contextlib.ExitStack() as cleanup, contextlib.suppress(DeviceError):  # no room for a second arena
            best = self._load(self._chosen)
            cleanup.callback(lambda: best.close())
            races.fill_inputs(best)
            deadline = time.monotonic() + _TIME_SHARES[mode] * seconds_so_far
            for candidates, rival in rivals:
                if time.monotonic() >= deadline:
                    break
                if rival is not self._chosen[candidates] and (better := self._try(candidates, rival, best)):
                    best.close()
                    best = better

    def _rivals(self, mode: Mode) -> list[tuple[Candidates, Built]]:
        """First what a shorter mode would have picked, so that a longer one is no slower. Dear problems go first."""
        costs = {candidates: built.time * len(candidates.problem.nodes) for candidates, built in self._chosen.items()}
        least = _LEAST_SHARE * sum(costs.values())
        of_shorter_modes, others = [], []
        for candidates in sorted(costs, key=costs.__getitem__, reverse=True):
            winner = candidates.winner
            if winner is None or costs[candidates] < least:
                continue
            timed = sorted(candidates.timed(), key=lambda built: built.time)
            quick = [built for built in timed if built.candidate.config in candidates.plan.quick]
            picks = [*(built for built in timed if built.candidate.heuristic), *quick[:1]]
            close = [built for built in timed if built is not winner and built.time <= _MARGINS[mode] * winner.time]
            of_shorter_modes += [(candidates, built) for built in close if any(built is pick for pick in picks)]
            rest = [built for built in close if all(built is not pick for pick in picks)]
            others += [(rank, candidates, built) for rank, built in enumerate(rest[: _FURTHER_RIVALS[mode]])]
        others.sort(key=lambda other: other[0])
        return of_shorter_modes + [(candidates, built) for _, candidates, built in others]

    def _try(self, candidates: Candidates, rival: Built, best: LoadedImage) -> LoadedImage | None:
        """The model with the rival in it, if that is faster and right."""
        with contextlib.ExitStack() as cleanup:
            with self._recorded(candidates, rival):
                other = self._load(self._chosen | {candidates: rival})
                cleanup.callback(other.close)
                races.copy_inputs(best, other)
                race = races.race(best, other)
            against = self._chosen[candidates].candidate.config
            rival.candidate.trial = Trial(against, race.before_us, race.after_us)
            candidates.report(rival.candidate)
            if not race.is_won or not Timer(candidates, self._bench).prefer(rival):
                return None
            self._chosen[candidates] = rival
            winners.remember(candidates)
            cleanup.pop_all()
            return other

    @contextlib.contextmanager
    def _recorded(self, candidates: Candidates, rival: Built) -> Iterator[None]:
        problem, candidate = candidates.problem, rival.candidate
        name = f"{problem.name}, in the model"
        with candidates.recorder.span(
            name, Stage.BENCHMARK, BENCHMARK_LANE, problem=problem.id, config=candidate.config
        ) as span:
            yield
        candidate.benchmark_s = round((candidate.benchmark_s or 0.0) + span.seconds, 6)

    def _load(self, chosen: dict[Candidates, Built]) -> LoadedImage:
        executables = {node: built.executable for each, built in chosen.items() for node in each.problem.nodes}
        return LoadedImage(self._linker.link(executables), self._loader)
