"""Plans the budgeted runs that measure the tradeoff curve between balanced and max mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile.advice import Action, budgets_to_try, experiment
from passlens.profile.advice.action import effect_on
from passlens.profile.analysis import tradeoff
from passlens.profile.record import Metric, Run

KIND = "curve"  # the kind of attempt that these runs record


@dataclass(frozen=True)
class CurveRuns:
    """The runs that would fill the gap in the curve. Each repeats `base` with a tuning budget."""

    base: Run
    actions: Sequence[Action]
    text: str  # what would be run, or why nothing would


def curve_runs(runs: Sequence[Run]) -> CurveRuns | None:
    """Returns the plan for runs that do the same work, or None if none of them was tuned and timed by Passlens."""
    measured = [point for point in tradeoff.points(runs) if point.run.capabilities.search_space]
    if not measured:
        return None
    base = tradeoff.most_tuned(measured).run
    if base.mode != "max" or base.options.get("tuning_budget"):
        return CurveRuns(base, [], "The budgets are chosen from a run in max mode with no budget. Press Sweep first.")
    if not (budgets := budgets_to_try(base, runs)):
        return CurveRuns(base, [], "No other tuning budget is likely to add to the curve.")
    listed = ", ".join(f"{seconds:g} s" for seconds in budgets)
    text = f"Compile, verify and time the model with each of these tuning budgets: {listed}."
    return CurveRuns(base, [_budgeted(base, seconds) for seconds in budgets], text)


def _budgeted(base: Run, seconds: float) -> Action:
    # A cache would hold the full search's winners, and leave the budget nothing to do.
    action = experiment(base, f"Tune for {seconds:g} s", {"tuning_budget": seconds, "cache": None})
    effects = [effect_on(base, Metric.COMPILE), effect_on(base, Metric.LATENCY)]
    return dataclasses.replace(action, kind=KIND, effects=effects)
