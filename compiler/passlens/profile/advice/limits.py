"""Holds actions against the user's limits on latency and error."""

from __future__ import annotations

import math

from passlens.profile.advice import commands
from passlens.profile.advice.action import Action, figure
from passlens.profile.analysis.deployment import Limits
from passlens.profile.record import Effect, Metric, Run

_LEAST_HALF_ERROR = 1e-4  # rounding to fp16 leaves a relative error above this


def broken(run: Run, limits: Limits) -> list[Metric]:
    """Returns the figures of a run that are over their limits."""
    return [metric for metric, limit in _by_metric(limits).items() if (figure(run, metric) or 0.0) > limit]


def serves(action: Action, run: Run, limits: Limits) -> bool:
    """Returns whether an action is expected to break no limit, and to help with one that the run breaks, if any."""
    if action.metric is Metric.ERROR:  # wrong results come before any limit
        return True
    most, over = _by_metric(limits), broken(run, limits)
    for tolerance in commands.values_of(run, "--tolerance"):  # the new run keeps it, and would fail beyond it
        most[Metric.ERROR] = min(float(tolerance), most.get(Metric.ERROR, math.inf))
    if any(_rises_above(effect, most[effect.metric]) for effect in action.effects if effect.metric in most):
        return False
    return not over or action.metric in over


def _by_metric(limits: Limits) -> dict[Metric, float]:
    """Returns the limits that are set, each in its metric's unit."""
    latency_ms = None if limits.max_latency is None else limits.max_latency * 1000
    named = {Metric.LATENCY: latency_ms, Metric.ERROR: limits.max_error}
    return {metric: limit for metric, limit in named.items() if limit is not None}


def _rises_above(effect: Effect, limit: float) -> bool:
    if effect.expected is None:  # only a lower precision has an effect on the error that is not predicted
        return effect.metric is Metric.ERROR and limit <= _LEAST_HALF_ERROR
    return effect.expected[0] > limit and sum(effect.expected) / 2 > (effect.before or 0.0)
