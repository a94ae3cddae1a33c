"""The limits of `--fail-on`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from passlens.errors import OptionError, ProfileError
from passlens.profile import units
from passlens.profile.diff.causes import count
from passlens.profile.diff.comparison import Comparison
from passlens.profile.record import Outcome, Run, RunState

_SCALES = {"%": 0.01, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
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
        """What went over the limit, if anything did. A limit that cannot be checked is an error, never a pass."""
        runs = {"baseline": comparison.base, "new run": comparison.new}
        for name, run in runs.items():
            if run.state is not RunState.FINISHED and run.compile_s is None:
                raise ProfileError(f"Cannot check {self.text}: the {name} did not finish. Record it again.")
        if self.figure == "skipped":
            before, after = map(skips, runs.values())
            over = after - before > self.amount
            return f"skipped configs rose from {before:,} to {after:,}, over {self.text}" if over else None
        what = self.figure.replace("-", " ")
        shift = comparison.latency if self.figure == "latency" else comparison.compile_time
        if shift is None:
            remedy = next((run.unknown[what] for run in runs.values() if what in run.unknown), "drop that limit")
            raise ProfileError(f"Cannot check {self.text}: {what} was not measured in both runs; {remedy}.")
        if shift.significant and (shift.fraction if self.relative else shift.delta) > self.amount:
            figures = f"from {units.seconds(shift.before)} to {units.seconds(shift.after)} ({shift.fraction:+.1%})"
            return f"{what} rose {figures}, over {self.text}"
        return None


def skips(run: Run) -> int:
    """Without those over budget, whose number varies from run to run."""
    return count(run, lambda candidate: candidate.outcome.skipped and candidate.outcome is not Outcome.OVER_BUDGET)
