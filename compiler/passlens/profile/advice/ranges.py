"""Turns an estimate into an expected range. No range's top is more than twice its bottom."""

from __future__ import annotations

from passlens.profile.advice.action import effect_on
from passlens.profile.record import Effect, Metric, Run

# Ratios of a result to its estimate. A shorter compile's builds compete less for the cores, and so end early.
_COMPILE, _ROOFLINE = (0.68, 1.35), (0.7, 1.4)
_GPU_DRIFT, _CPU_DRIFT = (0.96, 1.05), (0.8, 1.3)  # between two runs of one program
_WIDEST = 2.0
# The tuner times kernels alone, and favours a lucky one. A gain inside the model is this much of what it measured.
_IN_MODEL = (0.2, 1.5)


def compile_near(run: Run, seconds: float) -> Effect:
    """Returns the effect of a change after which the compile should take about this long."""
    return effect_on(run, Metric.COMPILE, _limited(seconds * _COMPILE[0], seconds * _COMPILE[1]))


def latency_between(run: Run, least: float, most: float) -> Effect:
    """Returns the effect of a change that multiplies the latency by a factor between these two."""
    if run.latency_us is None:
        return effect_on(run, Metric.LATENCY)
    low, high = _CPU_DRIFT if run.on_cpu or run.segments else _GPU_DRIFT
    now = run.latency_us / 1000
    return effect_on(run, Metric.LATENCY, _limited(now * least * low, now * most * high))


def latency_after_loss(run: Run, loss: float) -> Effect:
    """Returns the effect of giving up this share of the latency, as the tuner measured it."""
    return latency_between(run, 1 + _IN_MODEL[0] * loss, 1 + _IN_MODEL[1] * loss)


def latency_near(run: Run, microseconds: float, work: float = 1.0) -> Effect:
    """Returns the effect of a change that gives the model other kernels, whose time the roofline estimates."""
    low, high = (microseconds / 1000 * ratio for ratio in _ROOFLINE)
    return Effect(Metric.LATENCY, effect_on(run, Metric.LATENCY).before, _limited(low, high), work)


def _limited(low: float, high: float) -> tuple[float, float]:
    """Narrows a range that is too wide about its geometric middle."""
    if high <= _WIDEST * low:
        return low, high
    low = (low * high / _WIDEST) ** 0.5
    return low, _WIDEST * low
