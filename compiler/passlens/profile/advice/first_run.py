"""Chooses the run that the window and a report open on."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.profile.analysis import deployment, tradeoff
from passlens.profile.record import Run
from passlens.profile.text import facts


def first_run(runs: Sequence[Run], limits: deployment.Limits = deployment.NO_LIMITS) -> Run:
    """Returns the run to deploy, or the closest to the limits, if the runs offer that choice.

    Otherwise it is the usual run of the compiler that Tradeoff recommends. The recommended run itself may be in eager
    mode, which has no tuning to show.
    """
    usual = facts.usual_run(runs)
    choosing = deployment.around(usual, runs, limits)
    if choosing.has_choices and choosing.closest:
        return choosing.closest.point.run
    alike = tradeoff.comparable(usual, runs)
    best = tradeoff.fastest(tradeoff.points(alike))
    return facts.usual_run([run for run in alike if run.engine == best.run.engine]) if best else usual
