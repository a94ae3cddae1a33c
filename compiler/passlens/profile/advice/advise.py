"""Applies the rules to a run, holds their actions against the profile's other runs, and ranks them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passlens.profile.advice import commands, results
from passlens.profile.advice.action import Action, Basis
from passlens.profile.advice.conclusion import conclusion
from passlens.profile.advice.limits import broken, serves
from passlens.profile.advice.rules import (
    batch,
    caching,
    exporting,
    kv_cache,
    less_tuning,
    migraphx,
    more_tuning,
    onnx_runtime,
    pinned_kernels,
    precision,
    real_inputs,
    tensorrt,
    torch_compile,
    variants,
)
from passlens.profile.analysis.deployment import NO_LIMITS, Limits
from passlens.profile.record import Metric, Run, RunState
from passlens.profile.text.findings import Finding

Rule = Callable[[Run, Sequence[Run]], Iterable[Action]]

# Each rule is given a run that has ended, and all the runs of its profile.
RULES: Sequence[Rule] = (
    precision.keep_layers_in_float32,
    precision.widen_the_precision,
    kv_cache.keep_the_kv_cache,
    precision.lower_the_precision,
    precision.name_the_kept_layers,
    less_tuning.tune_less,
    more_tuning.tune_more,
    pinned_kernels.drop_a_bad_pin,
    variants.take_the_variant,
    batch.enlarge_the_batch,
    caching.use_more_builders,
    caching.keep_a_cache,
    exporting.share_kernels,
    exporting.leave_the_host,
    real_inputs.give_real_inputs,
    migraphx.advise_migraphx,
    onnx_runtime.advise_onnx_runtime,
    tensorrt.advise_tensorrt,
    torch_compile.advise_torch,
)
SHOWN = 3
_SHORT_COMPILE_S = 4.0  # a gain on a compile of this length counts for half, and on a shorter one for less


@dataclass(frozen=True)
class Advice:
    """What a run comes to, and what to change."""

    conclusion: str  # one or two sentences; empty while the run goes on
    actions: Sequence[Action]  # the best first

    @property
    def top(self) -> Sequence[Action]:
        """The actions that a view opens with."""
        return self.actions[:SHOWN]


def advise(run: Run, runs: Sequence[Run], limits: Limits = NO_LIMITS) -> Advice:
    """Returns the advice for a run, within the user's limits. `runs` are all the runs of the profile."""
    if run.state is RunState.RUNNING:
        return Advice("", [])
    proposed = [_with_command(action, run) for rule in RULES for action in rule(run, runs)]
    checked = [results.with_result(action, run, runs) for action in proposed]
    checked = [action for action in checked if action.basis is Basis.TRIED or serves(action, run, limits)]
    # An action that was tried keeps its place, so that the result is seen where the prediction was.
    ranked = _ranked([action for action in checked if action.basis is Basis.TRIED or results.stands(action, run)])
    standing = [action for action in ranked if results.stands(action, run)]
    return Advice(conclusion(run, standing, broken(run, limits)), ranked)


def experiment(run: Run, text: str, changes: Mapping[str, Any]) -> Action:
    """Returns an action that the user chose, and that predicts nothing. It has no effects, and so no metric."""
    return _with_command(Action("experiment", text, Finding(""), [], changes), run)


def base_of(run: Run, runs: Sequence[Run]) -> Run | None:
    """Returns the run whose action this run tried, if the profile still has it."""
    return next((other for other in runs if run.attempt and other.identity == run.attempt.of_run), None)


def _with_command(action: Action, run: Run) -> Action:
    if action.command or not action.changes or not (own := commands.command_of(run)):
        return action
    return dataclasses.replace(action, command=commands.with_changes(own, action.changes))


def _ranked(actions: Sequence[Action]) -> list[Action]:
    """Puts wrong results first, and the rest by gain. A metric's further actions count for less and less."""
    ranked: list[Action] = []
    waiting = list(actions)

    def rank(action: Action) -> tuple[bool, float]:
        change = action.effects[0].change
        gain = action.weight * (1.0 if change is None else -change)
        if action.metric is Metric.COMPILE and (before := action.effects[0].before):
            gain *= before / (before + _SHORT_COMPILE_S)
        return action.metric is Metric.ERROR, gain / (1 + sum(each.metric is action.metric for each in ranked))

    while waiting:
        ranked.append(best := max(waiting, key=rank))
        waiting.remove(best)
    return ranked
