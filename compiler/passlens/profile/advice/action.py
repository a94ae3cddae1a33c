"""An action: one change to a run, with its evidence and its expected effect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from passlens.profile.record import Attempt, Effect, Metric, Run
from passlens.profile.text.findings import Finding


class Basis(StrEnum):
    """Where an action's expected ranges come from."""

    ESTIMATED = "estimated"  # from the run's own spans and timings
    MEASURED = "measured"  # from another run of the profile, which has the change
    TRIED = "tried"  # as they stood when the action was tried


@dataclass(frozen=True, eq=False)
class Action:
    """One change to a run. A rule gives the first fields, and `advise` adds those from `basis` on."""

    kind: str
    text: str  # a short imperative with no full stop, such as "Use eager mode"
    why: Finding  # a sentence that can open the advice, and where its evidence lies
    effects: Sequence[Effect]  # first the figure that it improves, and then those that it may cost
    # New values by field of `Options`. Any other flag goes by its name: its value as text, True, or None to drop it.
    changes: Mapping[str, Any] = field(default_factory=dict)
    command: Sequence[str] | None = None  # made from `changes`, unless the rule gives another tool's command
    times: int = 1  # how often to run the command; the effects are those of the last time
    weight: float = 1.0  # multiplies its gain in the ranking; with no prediction, it stands for the gain
    how: str = ""  # a sentence or two on making the change, where no command says it all
    basis: Basis = Basis.ESTIMATED
    result: Run | None = None  # the run that has the change
    incomparable: str | None = None  # why that run says nothing about the change, as a phrase

    @property
    def metric(self) -> Metric:
        return self.effects[0].metric

    @property
    def expected(self) -> tuple[float, float] | None:
        return self.effects[0].expected

    @property
    def can_try(self) -> bool:
        """Whether Passlens can run the action itself."""
        return bool(self.changes) and self.command is not None

    def measured(self, effect: Effect) -> float | None:
        """Returns an effect's figure in the run that has the change, if that run counts."""
        return None if self.result is None or self.incomparable else figure(self.result, effect.metric)

    def attempt(self, run: Run) -> Attempt:
        """Returns the record for a new run that tries this action of `run`."""
        return Attempt(run.identity, self.kind, self.text, self.why.text, list(self.effects))


def figure(run: Run, metric: Metric) -> float | None:
    """Returns a run's measured figure, in the metric's unit."""
    if metric is Metric.COMPILE:
        return run.compile_s
    if metric is Metric.LATENCY:
        return None if run.latency_us is None else run.latency_us / 1000
    return run.verification.error


def effect_on(run: Run, metric: Metric, expected: tuple[float, float] | None = None) -> Effect:
    """Returns an effect that starts from the run's own figure."""
    return Effect(metric, figure(run, metric), expected)
