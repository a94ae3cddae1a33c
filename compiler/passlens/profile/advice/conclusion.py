"""Writes the one or two sentences that a run comes to."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.profile.advice import wording
from passlens.profile.advice.action import Action
from passlens.profile.record import Metric, Origin, Run, RunState, Verdict

_BOTH_SIDES = 3  # the second sentence comes from one of this many best actions
_WRONG = "The results are wrong, and no option is known to fix them."


def conclusion(run: Run, actions: Sequence[Action], over_limit: Sequence[Metric] = ()) -> str:
    """Returns the reason for the best action, and then that for the best one on another figure.

    With no action, it says why there is none. `over_limit` are the figures that break the user's limits.
    """
    if not actions:
        return _no_action(run, over_limit)
    best = actions[0]
    if run.verification.status is Verdict.FAILED and best.metric is not Metric.ERROR:
        return _WRONG
    if best.metric is Metric.ERROR or ". " in best.why.text:
        return best.why.text
    others = (each for each in actions[1:_BOTH_SIDES] if each.metric is not best.metric and ". " not in each.why.text)
    return " ".join(each.why.text for each in (best, next(others, None)) if each)


def _no_action(run: Run, over_limit: Sequence[Metric]) -> str:
    if run.state is RunState.FAILED:
        return "The run failed, so there is nothing to advise yet."
    if run.state is RunState.CANCELLED:
        return "The run was cancelled, so there is nothing to advise yet."
    if run.verification.status is Verdict.FAILED:
        return _WRONG
    if over_limit:
        figures = " and ".join(wording.NOUNS[metric] for metric in over_limit)
        return f"No option is known to bring the {figures} of this run within your limits."
    if run.verification.empty or run.verification.status is Verdict.INCONCLUSIVE:
        return "The results are not verified, so settle that before you rely on these figures."
    if run.latency is None and run.origin is Origin.LIVE:
        return "Nothing in this compile is worth changing. The model was not timed, so its latency may have room."
    if run.compile_s is None and run.latency is None:
        return "This log has neither a compile time nor a latency, so there is nothing to advise on."
    if run.origin is Origin.LOG:
        missing = "compile time" if run.compile_s is None else "latency" if run.latency is None else ""
        return "This log shows nothing that is worth changing." + (missing and f" It has no {missing} to advise on.")
    return "Nothing in this run is worth changing."
