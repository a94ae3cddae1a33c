"""Finds the knee of the estimated tuning curve, beyond which more tuning buys little."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile.analysis import tradeoff
from passlens.profile.record import Run

_KEPT = 0.8  # at the knee, tuning has found this share of all that it will gain
_LEAST_BUDGET_S = 1.0  # a shorter budget ends before its first builds do
_AROUND = (0.5, 1.0, 2.0, 4.0)
_SAME_BUDGET = 1.3  # budgets that differ by less than this factor measure the same point
_POINTS = 3


@dataclass(frozen=True)
class Knee:
    """An estimated point of a run's tuning."""

    budget_s: float
    whole_s: float  # the budget that the whole search would need
    loss: float  # how much slower the model is there than after the whole search, as a share
    untuned_loss: float  # the same, with no tuning


def knee_of(run: Run) -> Knee | None:
    """Returns the knee of a run's own curve, or None if tuning gained nothing or the model was not timed."""
    curve = tradeoff.estimated_curve(tradeoff.points([run]))
    if not (curve and run.latency_us):
        return None
    (start, first), end = curve[0], curve[-1][0]
    last = run.latency_us / (run.variants_ratio or 1.0)
    seconds = next((at for at, latency in curve if latency <= first - _KEPT * (first - last)), end) - start
    budget = _rounded(max(seconds, _LEAST_BUDGET_S))
    reached = min(latency for at, latency in curve if at - start <= max(budget, seconds))
    return Knee(budget, end - start, max(reached / last - 1, 0.0), first / last - 1)


def budgets_to_try(run: Run, runs: Sequence[Run]) -> list[float]:
    """Returns up to three tuning budgets that would measure the curve around the knee of a max run's search.

    It leaves out those that the profile has measured. With no knee, they are spread over the search's time.
    """
    if not (run.capabilities.search_space and run.mode == "max" and run.compile_s) or run.options.get("tuning_budget"):
        return []
    knee = knee_of(run)
    middle, whole = (knee.budget_s, knee.whole_s) if knee else (run.compile_s / 4, run.compile_s)
    nearest_first = sorted(_AROUND, key=lambda factor: max(factor, 1 / factor))
    budgets = [_rounded(middle * factor) for factor in nearest_first]
    fitting = [budget for budget in budgets if _LEAST_BUDGET_S <= budget < whole / _SAME_BUDGET][:_POINTS]
    others = [other for other in tradeoff.comparable(run, runs) if other.latency and other.precision == run.precision]
    measured = [budget for other in others if (budget := other.options.get("tuning_budget"))]
    return sorted(x for x in fitting if all(max(x / each, each / x) >= _SAME_BUDGET for each in measured))


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.2g}")
