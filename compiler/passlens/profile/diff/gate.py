"""Parses and checks the limits of `--fail-on`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto

from passlens.errors import OptionError, ProfileError
from passlens.profile.diff.causes import count
from passlens.profile.diff.comparison import Comparison, Shift
from passlens.profile.record import Run, RunState

_SCALES = {"%": 0.01, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
_NEGLIGIBLE = 0.1  # a baseline that lost less than this share to a disturbance counts as undisturbed
_FORMS = "Use compile-time=20%, compile-time=30s, latency=5%, latency=0.1ms, first-token=5% or skipped=N."


class Result(Enum):
    """The result of checking one limit. The last three are inconclusive."""

    PASSED = auto()
    EXCEEDED = auto()
    WITHIN_NOISE = auto()  # the rise is over the limit, but not over the noise
    NEW_RUN_DISTURBED = auto()  # the rise is over the limit, but a busy machine could explain that
    BASELINE_DISTURBED = auto()  # a baseline that is too slow could hide a rise


@dataclass(frozen=True)
class Limit:
    """A limit on how much a figure may rise."""

    text: str
    figure: str
    amount: float
    relative: bool = False

    @classmethod
    def parse(cls, text: str) -> Limit:
        """Parses a limit such as `latency=5%`."""
        figure, _, value = (part.strip() for part in text.lower().replace("_", "-").partition("="))
        if figure == "skipped" and re.fullmatch(r"\+?\d+", value):
            return cls(text, figure, int(value))
        found = re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)\s*(%|[muµ]?s)", value)
        if figure not in ("compile-time", "latency", "first-token") or not found:
            raise OptionError(f"'{text}' is not a limit for --fail-on. {_FORMS}")
        return cls(text, figure, float(found[1]) * _SCALES[found[2]], found[2] == "%")

    def check(self, comparison: Comparison) -> Result:
        """Compares the rise of the figure with the limit. A limit that cannot be checked raises a ProfileError."""
        runs = {"baseline": comparison.base, "new run": comparison.new}
        for name, run in runs.items():
            if run.state is not RunState.FINISHED and run.compile_s is None:
                raise ProfileError(f"Cannot check {self.text}: the {name} did not finish. Record it again.")
        if self.figure == "skipped":
            if silent := next((run for run in runs.values() if not run.reports_tuning), None):
                why = silent.unknown["tuning problems"]
                raise ProfileError(f"Cannot check {self.text}: the tuning of a run is unknown ({why}).")
            return Result.EXCEEDED if skips(comparison.new) - skips(comparison.base) > self.amount else Result.PASSED
        shift = self.shift(comparison)
        if shift.significant and self._is_over(shift.least, shift.before):
            return Result.EXCEEDED
        if self._is_over(shift.delta, shift.before):
            return Result.NEW_RUN_DISTURBED if shift.significant or shift.inconclusive else Result.WITHIN_NOISE
        base_lost = shift.most - shift.delta
        if base_lost > _NEGLIGIBLE * shift.before and self._is_over(shift.most, shift.before - base_lost):
            return Result.BASELINE_DISTURBED
        return Result.PASSED

    @property
    def figure_name(self) -> str:
        return "time to first token" if self.figure == "first-token" else self.figure.replace("-", " ")

    def shift(self, comparison: Comparison) -> Shift:
        """Returns the change in the limited time. Raises ProfileError unless both runs measured it."""
        shifts = {"latency": comparison.latency, "first-token": comparison.first_token}
        if (shift := shifts.get(self.figure, comparison.compile_time)) is None:
            base, new = comparison.base, comparison.new
            remedy = (new.unknown | base.unknown).get(self.figure_name, "drop that limit")
            if self.figure in shifts and (base.compile_only or new.compile_only):
                remedy = "record both without --compile-only"
            elif self.figure == "first-token":
                remedy = "record both with --kv-cache"
            raise ProfileError(f"Cannot check {self.text}: {self.figure_name} was not measured in both runs; {remedy}.")
        return shift

    def _is_over(self, rise: float, start: float) -> bool:
        return rise > (self.amount * start if self.relative else self.amount)


def skips(run: Run) -> int:
    """Counts the skipped configs. Those that a search left out do not count, since their number varies between runs."""
    return count(run, lambda candidate: candidate.outcome.skipped and not candidate.outcome.left_out)
