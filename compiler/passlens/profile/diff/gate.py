"""The limits of `--fail-on`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from passlens.errors import OptionError, ProfileError
from passlens.profile.diff.causes import count
from passlens.profile.diff.comparison import Comparison, Shift
from passlens.profile.record import Outcome, Run, RunState
from passlens.profile.text import units

_SCALES = {"%": 0.01, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
_NEGLIGIBLE = 0.1  # of a baseline's figure, lost to a disturbance
_FORMS = "Use compile-time=20%, compile-time=30s, latency=5%, latency=0.1ms or skipped=N."


@dataclass(frozen=True)
class Limit:
    """How much a figure may rise."""

    text: str
    figure: str
    amount: float
    relative: bool = False

    @classmethod
    def parse(cls, text: str) -> Limit:
        figure, _, value = (part.strip() for part in text.lower().replace("_", "-").partition("="))
        if figure == "skipped" and re.fullmatch(r"\+?\d+", value):
            return cls(text, figure, int(value))
        found = re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)\s*(%|[muµ]?s)", value)
        if figure not in ("compile-time", "latency") or not found:
            raise OptionError(f"'{text}' is not a limit for --fail-on. {_FORMS}")
        return cls(text, figure, float(found[1]) * _SCALES[found[2]], found[2] == "%")

    def breach(self, comparison: Comparison) -> str | None:
        """What surely went over the limit, if anything did. A limit that cannot be checked is an error, no pass."""
        runs = {"baseline": comparison.base, "new run": comparison.new}
        for name, run in runs.items():
            if run.state is not RunState.FINISHED and run.compile_s is None:
                raise ProfileError(f"Cannot check {self.text}: the {name} did not finish. Record it again.")
        if self.figure == "skipped":
            if silent := next((run for run in runs.values() if not run.reports_tuning), None):
                why = silent.unknown["tuning problems"]
                raise ProfileError(f"Cannot check {self.text}: the tuning of a run is unknown ({why}).")
            before, after = map(skips, runs.values())
            over = after - before > self.amount
            return f"skipped configs rose from {before:,} to {after:,}, over {self.text}" if over else None
        shift = self._shift(comparison)
        if shift.significant and self._is_over(shift.least, shift.before):
            return f"{self._what} rose {_figures(shift)}, over {self.text}"
        return None

    def doubt(self, comparison: Comparison) -> str | None:
        """Why neither a breach nor a pass is certain, with the remedy."""
        if self.figure == "skipped" or self.breach(comparison):
            return None
        shift = self._shift(comparison)
        went = f"{self.text} is inconclusive: {self._what} went {_figures(shift)}"
        if self._is_over(shift.delta, shift.before):
            if shift.significant or shift.inconclusive:
                return f"{went}, but the new run was disturbed. Record it again on a quiet machine."
            noise = units.seconds(shift.noise)
            return f"{went}, inside the {noise} allowed for noise. Record both again, or raise the limit."
        base_lost = shift.most - shift.delta
        if base_lost > _NEGLIGIBLE * shift.before and self._is_over(shift.most, shift.before - base_lost):
            return f"{went}, but the baseline was disturbed, which can hide a rise. Record it again on a quiet machine."
        return None

    @property
    def _what(self) -> str:
        return self.figure.replace("-", " ")

    def _shift(self, comparison: Comparison) -> Shift:
        shift = comparison.latency if self.figure == "latency" else comparison.compile_time
        if shift is None:
            remedy = (comparison.new.unknown | comparison.base.unknown).get(self._what, "drop that limit")
            raise ProfileError(f"Cannot check {self.text}: {self._what} was not measured in both runs; {remedy}.")
        return shift

    def _is_over(self, rise: float, start: float) -> bool:
        return rise > (self.amount * start if self.relative else self.amount)


def _figures(shift: Shift) -> str:
    return f"from {units.seconds(shift.before)} to {units.seconds(shift.after)} ({shift.fraction:+.1%})"


def skips(run: Run) -> int:
    """Without those over budget, whose number varies from run to run."""
    return count(run, lambda candidate: candidate.outcome.skipped and candidate.outcome is not Outcome.OVER_BUDGET)
