"""The configs that were thrown away: their figures and their table."""

from __future__ import annotations

from collections import Counter

from passlens.profile import kernels, units
from passlens.profile.record import (
    Outcome,
    Run,
)
from passlens_app.presentation import colours
from passlens_app.presentation.configs import short_config
from passlens_app.presentation.figures import (
    Bar,
    Bars,
)
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row

SKIPS = (
    Column("Problem", lambda pair: pair[0].name, 24),
    Column("Config", lambda pair: pair[1].config, 24, brief=short_config),
    Column("Outcome", lambda pair: pair[1].outcome.replace("_", " "), 11),
    Column("Cost", lambda pair: None if pair[1].compile_s is None else pair[1].cost_s, 6, units.seconds),
    Column("Reason", lambda pair: pair[1].reason),
)


def skip_rows(run: Run) -> list[Row]:
    """The costliest first."""
    skips = sorted(kernels.skipped(run), key=lambda pair: -pair[1].cost_s)
    return [Row(Selection(None, pair[0].id, pair[1].config), pair) for pair in skips]


def skips_by_reason(run: Run) -> Bars:
    """A bar's key is a text by which to filter for its configs."""
    bars, groups = [], kernels.skips_by_reason(run)
    mixed = any(group.outcome is not Outcome.PRUNED for group in groups)
    for group in groups:
        outcome = group.outcome.replace("_", " ")
        caption = f"{group.count:,}" + " pruned" * (mixed and group.outcome is Outcome.PRUNED)
        caption += f" · {units.seconds(group.seconds)}" if group.seconds else ""
        name = group.reason if group.outcome is Outcome.PRUNED else f"{outcome}: {group.reason}".removesuffix(": ")
        words = max(group.reason.split("…"), key=len).strip() or outcome
        bars.append(Bar(words, name or outcome, group.count, colours.OUTCOMES[group.outcome], caption))
    return Bars(
        "Skipped configs by reason",
        "configs" if mixed else "pruned configs",
        sorted(bars, key=lambda bar: -bar.value),
        notice="" if bars else "No config was skipped.",
        caption="Configs that were thrown away, and the worker time that they cost. A pruned one is never built.",
    )


def skips_by_problem(run: Run) -> Bars:
    bars = []
    for problem in run.problems:
        if skips := [candidate for candidate in problem.candidates if candidate.outcome.skipped]:
            cost, [(usual, _)] = sum(c.cost_s for c in skips), Counter(c.outcome for c in skips).most_common(1)
            caption = f"{len(skips)} of {len(problem.candidates)}" + (f" · {units.seconds(cost)}" if cost else "")
            bars.append(Bar(Selection(problem=problem.id), problem.name, len(skips), colours.OUTCOMES[usual], caption))
    return Bars(
        "Skipped configs by problem",
        "configs",
        sorted(bars, key=lambda bar: -bar.value),
        notice="" if bars else "No config was skipped.",
        caption="Configs that were thrown away, in the colour of each problem's commonest reason.",
    )
