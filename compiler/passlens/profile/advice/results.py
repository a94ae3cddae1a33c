"""Finds the run that has an action's change, and judges the action by it. A measurement outranks an estimate."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from passlens.profile.advice import commands
from passlens.profile.advice.action import Action, Basis, figure
from passlens.profile.analysis import noise
from passlens.profile.analysis.disturbance import latency_lost_us
from passlens.profile.diff.comparison import Comparison, Shift
from passlens.profile.record import Effect, Metric, Run, RunState, Verdict
from passlens.profile.text.findings import Finding

_ENDED = (RunState.FINISHED, RunState.FAILED)


def with_result(action: Action, run: Run, runs: Sequence[Run]) -> Action:
    """Returns the action with the last run that tried it, or else with the last that happens to have its change."""
    ended = [other for other in runs if other is not run and other.state in _ENDED]
    for other in reversed(ended):
        if (tried := other.attempt) and (tried.of_run, tried.kind) == (run.identity, action.kind):
            return _as_tried(action, run, other)
    if twin := next((other for other in reversed(ended) if _has_change(other, action, run)), None):
        effects = [_as_measured(effect, twin) for effect in action.effects]
        return dataclasses.replace(action, effects=effects, basis=Basis.MEASURED, result=twin)
    return action


def attempted(base: Run, new: Run) -> Action | None:
    """Returns the action of `base` that `new` records having tried, whether or not a rule still proposes it."""
    tried = new.attempt
    if not (tried and tried.effects and tried.of_run == base.identity and new.state in _ENDED):
        return None
    return _as_tried(Action(tried.kind, tried.text, Finding(tried.reason), tried.effects), base, new)


def why_incomparable(base: Run, new: Run) -> str | None:
    """Returns, as a phrase, what differs between two runs although their commands do not say so."""
    before, after = base.workload, new.workload
    if before.sha256 and after.sha256 and before.until == after.until and before.sha256 != after.sha256:
        return "the model's file changed between the two runs"
    resized = any((after.shapes or {}).get(name, sizes) != sizes for name, sizes in (before.shapes or {}).items())
    if resized and (path := commands.values_of(base, "--inputs")) and path == commands.values_of(new, "--inputs"):
        return "the shapes in the inputs file changed between the two runs"
    if len({run.versions.get("passlens") for run in (base, new)} - {None}) > 1:
        return "the two runs were made by different versions of Passlens"
    devices = {run.hardware.device for run in (base, new) if run.hardware} - {None}
    return "the two runs had different devices" if len(devices) > 1 else None


def independent_run(run: Run, runs: Sequence[Run], changes: Mapping[str, Any]) -> Run | None:
    """Returns the last finished run that has these changes, other than one that tried an action of this run.

    A rule may prefer its figures to an estimate. Trying an action must not change what the rule said.
    """
    if not (own := commands.command_of(run)):
        return None
    wanted = commands.with_changes(own, changes)
    others = (other for other in reversed(runs) if not (other.attempt and other.attempt.of_run == run.identity))
    return next((x for x in others if x.state is RunState.FINISHED and _answers(x, wanted, run)), None)


def stands(action: Action, run: Run) -> bool:
    """Returns whether no run speaks against the action: by failing, by gaining nothing, or by costing too much."""
    if (result := action.result) is None or action.incomparable:
        return True
    if result.state is RunState.FAILED or result.verification.status is Verdict.FAILED:
        return False
    first, *costs = action.effects
    return gained(first, run, result) is not False and not any(_overran(cost, run, result) for cost in costs)


def gained(effect: Effect, run: Run, result: Run) -> bool | None:
    """Returns whether a figure fell by more than the noise, or None if a run lacks it or was too disturbed to tell."""
    before, after = figure(run, effect.metric), figure(result, effect.metric)
    if before is None or after is None:
        return None
    if before - after / effect.work > allowance(effect.metric, run, result) / effect.work:
        return True
    if effect.work == 1 and after < before and (change := shift(effect.metric, run, result)):
        return None if change.inconclusive else change.significant
    if effect.work != 1 and after / effect.work < before and (latency_lost_us(run) or latency_lost_us(result)):
        return None
    return False


def shift(metric: Metric, run: Run, other: Run) -> Shift | None:
    """Returns the change in a time between two runs, as a comparison of them judges it."""
    if metric is Metric.ERROR:
        return None
    comparison = Comparison(run, other)
    return comparison.compile_time if metric is Metric.COMPILE else comparison.latency


def allowance(metric: Metric, run: Run, other: Run) -> float:
    """Returns by how much a figure may differ between two runs by chance, in the metric's unit."""
    if metric is Metric.COMPILE:
        first, second = run.compile_s or 0.0, other.compile_s or 0.0
        return noise.compile_allowance(run, other, min(first, second)).against(second - first)
    return (noise.latency_noise(run, other) or 0.0) / 1000 if metric is Metric.LATENCY else 0.0


def _overran(cost: Effect, run: Run, result: Run) -> bool:
    """Returns whether a figure came out above its expected range, and rose by more than the noise."""
    after, change = figure(result, cost.metric), shift(cost.metric, run, result)
    if not (cost.expected and after and change):
        return False
    return after > max(cost.expected[1], cost.before or 0.0) and change.significant


def _as_tried(action: Action, run: Run, result: Run) -> Action:
    assert result.attempt
    return dataclasses.replace(
        action,
        text=result.attempt.text,
        effects=result.attempt.effects,
        basis=Basis.TRIED,
        result=result,
        incomparable=why_incomparable(run, result),
    )


def _has_change(other: Run, action: Action, run: Run) -> bool:
    if not (action.changes and action.command and _answers(other, action.command, run)):
        return False
    return action.times == 1 or other.cache == "warm"


def _answers(other: Run, command: Sequence[str], run: Run) -> bool:
    """Returns whether `other` is what this command gives for the model and the device of `run`."""
    theirs = commands.command_of(other)
    devices = {each.hardware and each.hardware.device for each in (run, other)}
    ours, its = run.workload, other.workload
    # A model that --until cuts has a hash of its own.
    same_model = ours.key[0] == its.key[0] if ours.until == its.until else ours.model == its.model
    if not (theirs and commands.same_request(command, theirs)):
        return False
    return same_model and len(devices) == 1 and why_incomparable(run, other) is None


def _as_measured(effect: Effect, twin: Run) -> Effect:
    if (value := figure(twin, effect.metric)) is None:
        return effect
    spread = value / 4 if effect.metric is Metric.ERROR else min(2 * allowance(effect.metric, twin, twin), 0.3 * value)
    return dataclasses.replace(effect, expected=(value - spread, value + spread))
