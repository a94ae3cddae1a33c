"""Writes the one or two sentences that a run comes to."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.profile.advice.action import Action
from passlens.profile.record import Metric, Origin, Run, RunState, Verdict

_BOTH_SIDES = 3  # the second sentence comes from one of this many best actions


def conclusion(run: Run, actions: Sequence[Action]) -> str:
    """Returns the reason for the best action, and then that for the best one on another figure.

    With no action, it says why there is none.
    """
    if not actions:
        return _no_action(run)
    best = actions[0]
    if best.metric is Metric.ERROR or ". " in best.why.text:
        return best.why.text
    others = (each for each in actions[1:_BOTH_SIDES] if each.metric is not best.metric and ". " not in each.why.text)
    return " ".join(each.why.text for each in (best, next(others, None)) if each)


def _no_action(run: Run) -> str:
    if run.state is RunState.FAILED:
        return "The run failed, so there is nothing to advise yet."
    if run.state is RunState.CANCELLED:
        return "The run was cancelled, so there is nothing to advise yet."
    if run.verification.status is Verdict.FAILED:
        return "The results are wrong, and no option is known to fix them."
    if run.latency is None and run.origin is Origin.LIVE:
        return "Nothing in this compile is worth changing. The model was not timed, so its latency may have room."
    if run.compile_s is None and run.latency is None:
        return "This log has neither a compile time nor a latency, so there is nothing to advise on."
    if run.origin is Origin.LOG:
        return "This log shows nothing that is worth changing."
    return "Nothing in this run is worth changing."
