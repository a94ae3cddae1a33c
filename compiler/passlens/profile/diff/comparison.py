"""The comparison of a new run with a baseline, and the pairing of two profiles' runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

from passlens.profile.analysis import noise
from passlens.profile.analysis.noise import Allowance
from passlens.profile.analysis.prompt import prompt_of
from passlens.profile.diff import changes
from passlens.profile.diff.causes import STRUCTURAL, Cause, Kind, Unexplained, attribute
from passlens.profile.diff.layers import layer_changes
from passlens.profile.record import Run


@dataclass(frozen=True)
class Shift:
    """The change in one figure, in seconds, judged against the noise."""

    before: float
    after: float
    noise: float
    significant: bool
    # The bounds of the change that two undisturbed runs would have shown.
    least: float
    most: float
    inconclusive: bool  # only a disturbance keeps it from being significant

    @classmethod
    def between(cls, before: float, after: float, allowance: Allowance, proven: float = 0.0) -> Shift:
        """Judges a change. `proven` is the part of it that is known not to depend on the machine's speed."""
        delta = after - before
        significant = abs(delta) > allowance.against(delta) or proven != 0
        least, most = delta - allowance.new_lost, delta + allowance.base_lost
        if proven > 0:
            least = max(least, min(proven, delta))
        inconclusive = not significant and abs(delta) > allowance.usual
        return cls(before, after, allowance.against(delta), significant, least, most, inconclusive)

    @property
    def delta(self) -> float:
        return self.after - self.before

    @property
    def fraction(self) -> float:
        return self.delta / self.before


@dataclass(eq=False)
class Comparison:
    """A baseline and a new run, with the changes between them."""

    base: Run
    new: Run

    @property
    def other_work(self) -> list[str]:
        """The known differences between the runs' workloads."""
        return self.base.workload.differences(self.new.workload)

    @cached_property
    def causes(self) -> list[Cause]:
        """The causes of the change in compile time.

        If a disturbance can explain the change, no pass or candidate is blamed for being slower.
        """
        shift = self.compile_time
        if shift is None or not shift.inconclusive:
            return self._attributed
        certain = [cause for cause in self._attributed if cause.kind in STRUCTURAL]
        rest = shift.delta - sum(cause.seconds for cause in certain)
        return [Cause(Kind.OTHER, rest, unexplained=Unexplained.DISTURBED), *certain]

    @cached_property
    def _attributed(self) -> list[Cause]:
        return attribute(self.base, self.new)

    @property
    def whole_command(self) -> bool:
        """Whether the compared times are of whole commands, which is all that a log without pass times gives."""
        return not (self.base.compile_s and self.new.compile_s) and bool(self.base.command_s and self.new.command_s)

    @cached_property
    def compile_time(self) -> Shift | None:
        before, after = (run.command_s if self.whole_command else run.compile_s for run in (self.base, self.new))
        if not before or not after:
            return None
        allowance, delta = noise.compile_allowance(self.base, self.new, min(before, after)), after - before
        # Work that only one run did is not noise, however small a part of the whole it is.
        structural = sum(cause.seconds for cause in self._attributed if cause.kind in STRUCTURAL)
        explained = min(abs(structural), abs(delta)) > noise.START_JITTER_S and structural / delta > 0.5
        return Shift.between(before, after, allowance, structural if explained else 0.0)

    @cached_property
    def latency(self) -> Shift | None:
        before, after = self.base.latency_us, self.new.latency_us
        allowance = noise.latency_allowance(self.base, self.new)
        if not before or not after or not allowance:
            return None
        return Shift.between(before / 1e6, after / 1e6, Allowance(*(us / 1e6 for us in astuple(allowance))))

    @cached_property
    def layers(self) -> list[changes.Change]:
        return layer_changes(self.base, self.new)

    @cached_property
    def prompt(self) -> Comparison | None:
        """The comparison of the two prompts, if both runs have a KV cache."""
        base, new = prompt_of(self.base), prompt_of(self.new)
        return Comparison(base, new) if base and new else None

    @property
    def first_token(self) -> Shift | None:
        return self.prompt.latency if self.prompt else None


def pair_runs(base: Sequence[Run], new: Sequence[Run]) -> list[Comparison]:
    """Pairs each new run with the most similar baseline run. Two single runs always make a pair."""
    if len(base) == len(new) == 1:
        return [Comparison(base[0], new[0])]
    keys: list[Callable[[Run], object]] = [
        lambda run: (run.workload.key, _mode_and_budget(run), run.engine, run.target, run.precision),
        lambda run: (run.workload.model, _mode_and_budget(run), run.engine, run.target, run.precision, run.shapes),
        lambda run: (run.workload.model, _mode_and_budget(run), run.engine, run.target, run.precision),
        lambda run: (run.workload.model, _mode_and_budget(run), run.engine, run.shapes),
        lambda run: (run.workload.model, _mode_and_budget(run), run.engine),
        lambda run: (run.workload.model, _mode_and_budget(run), run.shapes),
        lambda run: (run.workload.model, _mode_and_budget(run)),
    ]
    if all(len({run.workload.model for run in runs}) == 1 for runs in (base, new)):
        keys.append(_mode_and_budget)
    partners: dict[int, int] = {}
    for key in keys:
        for number, run in enumerate(new):
            alike = (n for n, other in enumerate(base) if n not in partners.values() and key(other) == key(run))
            if number not in partners and (partner := next(alike, None)) is not None:
                partners[number] = partner
    return [Comparison(base[partners[number]], new[number]) for number in sorted(partners)]


def _mode_and_budget(run: Run) -> object:
    return run.mode, run.options.get("tuning_budget")
