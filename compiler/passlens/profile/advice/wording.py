"""Words an action's effects, expected and measured, for every view."""

from __future__ import annotations

import math

from passlens.profile.advice.action import Action, Basis
from passlens.profile.record import Effect, Metric, RunState, Verdict
from passlens.profile.text import units

NOUNS = {Metric.COMPILE: "compile", Metric.LATENCY: "latency", Metric.ERROR: "error"}


def amount(metric: Metric, value: float) -> str:
    """Formats a measured figure, which is in the metric's unit."""
    if metric is Metric.ERROR:
        return f"{value:.1e}"
    return units.seconds(value / 1000 if metric is Metric.LATENCY else value)


def span(metric: Metric, expected: tuple[float, float]) -> str:
    """Formats an expected range, such as "14-19 s". It has two digits, or three if it is narrow."""
    low, high = expected
    if metric is Metric.ERROR:
        return f"{low:.1e} to {high:.1e}"
    shown, unit = amount(metric, high).split()
    scale = 10 ** round(math.log10(float(shown.replace(",", "")) / high)) if high else 1
    digits = 2 if high > 1.25 * low else 3
    return "-".join(units.significant(each * scale, digits) for each in expected) + f" {unit}"


def expectation(action: Action) -> str:
    """Returns what an action should do, such as "compile from 50.3 s to about 14-19 s".

    It is empty if the action predicts nothing.
    """
    return ", ".join(filter(None, (_expected(action, effect) for effect in action.effects)))


def outcome(action: Action) -> str:
    """Returns what was measured when the action was tried, such as "compile 16.2 s, as expected". Else it is empty."""
    if action.basis is not Basis.TRIED or (result := action.result) is None:
        return ""
    if result.state is RunState.FAILED:
        return "the run failed"
    parts = [_measured(effect, value) for effect in action.effects if (value := action.measured(effect)) is not None]
    return "; ".join(["it failed verification", *parts] if result.verification.status is Verdict.FAILED else parts)


def throughput(effect: Effect, value: float) -> str:
    """Returns a clause on the throughput that a measured latency gives, or nothing if the work has not changed."""
    if effect.work == 1 or not (effect.before and value):
        return ""
    return f" for {units.significant(effect.before * effect.work / value)} times the throughput"


def _expected(action: Action, effect: Effect) -> str:
    noun = NOUNS[effect.metric]
    measured = action.measured(effect) if action.basis is Basis.MEASURED else None
    if measured is not None:
        after = f"{amount(effect.metric, measured)} (measured)"
    elif effect.expected:
        after = f"about {span(effect.metric, effect.expected)}"
    else:
        return ""
    if effect.work != 1:
        after += f" for {effect.work:g} times the work"
    before = "" if effect.before is None else f" from {amount(effect.metric, effect.before)} to"
    return f"{noun}{before} {after}"


def _measured(effect: Effect, value: float) -> str:
    text = f"{NOUNS[effect.metric]} {amount(effect.metric, value)}{throughput(effect, value)}"
    if effect.expected is None:
        return text
    if effect.holds(value):
        return f"{text}, as expected"
    return f"{text}, {'less' if value < effect.expected[0] else 'more'} than expected"
