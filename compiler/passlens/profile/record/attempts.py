"""What a run records of the action that it tried, so that the prediction stands beside the result."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.figures import Amount, Ratio


class Metric(StrEnum):
    """A figure that an action moves. Less is better. The values are keys of `--json`, and name the unit."""

    COMPILE = "compile_s"
    LATENCY = "latency_ms"
    ERROR = "error"


@dataclass(frozen=True)
class Effect:
    """What an action does to one figure of a run."""

    metric: Metric
    before: Ratio | None = None
    expected: tuple[Ratio, Ratio] | None = None  # None if nothing can be predicted
    work: Amount = 1.0  # a larger batch does this many times the work in one inference

    @property
    def change(self) -> float | None:
        """The expected change for the same work, as a share of the figure. It is that of the range's middle."""
        if self.expected is None or not self.before:
            return None
        return sum(self.expected) / 2 / self.work / self.before - 1

    def holds(self, measured: float) -> bool | None:
        """Returns whether a measured figure lies in the expected range, or None if there is no range."""
        return None if self.expected is None else self.expected[0] <= measured <= self.expected[1]


@dataclass(frozen=True)
class Attempt:
    """The action that a run tried, as it stood before the run began."""

    of_run: str  # the `identity` of the run that the action was for
    kind: str
    text: str
    reason: str = ""
    effects: list[Effect] = field(default_factory=list)  # empty for an experiment that predicts nothing
