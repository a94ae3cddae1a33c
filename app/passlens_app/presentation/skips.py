"""Builds the charts and the table of skipped configs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from passlens.descriptions.outcomes import SKIP_KINDS
from passlens.profile.analysis import kernels
from passlens.profile.analysis.run_names import run_names
from passlens.profile.private_names import without_own_folders
from passlens.profile.record import Candidate, Outcome, Problem, Run
from passlens.profile.text import units
from passlens_app.presentation import colours
from passlens_app.presentation.configs import CONFIG, CandidateItem, outcome_text, outcome_tip
from passlens_app.presentation.figures import Bar, Bars, Swatch, lines_of
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.meanings import field_meanings
from passlens_app.presentation.passes import WORKER_TIME
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row

_NONE = "No config was skipped."
_BY_REASON = "Skipped configs by reason"
SKIPS = (
    Column("Kernel", lambda tried: tried.label, csv_title="Problem"),
    CONFIG,
    Column("Outcome", lambda tried: outcome_text(tried.candidate.outcome), 11, tip=outcome_tip),
    Column(
        "Cost",
        lambda tried: tried.candidate.cost_s if tried.candidate.compile_s is not None else None,
        6,
        units.seconds,
        meaning=f"Time spent on the config before it was skipped. {WORKER_TIME}",
    ),
    Column("Reason", lambda tried: (reason := tried.candidate.reason) and without_own_folders(reason)),
    Column("Kind", lambda tried: tried.candidate.skip_kind, on_screen=False),
)


def skip_rows(run: Run) -> list[Row]:
    """Returns a row for each skipped config, costliest first."""
    skips, labels = sorted(kernels.skipped(run), key=lambda pair: -pair[1].cost_s), kernels.problem_labels(run)
    aliases = Layers.of(run).aliases
    return [
        Row(
            Selection(problem=problem.id, config=candidate.config),
            CandidateItem(labels[problem.id], candidate, field_meanings(run, problem)),
            aliases=aliases[problem.id],
            words=_words(labels[problem.id], candidate),
        )
        for problem, candidate in skips
    ]


def _words(label: str, skip: Candidate) -> str:
    """Returns the text that a filter searches. Deriving it from the columns is too slow for thousands of rows."""
    return f"{label}\n{skip.config}\n{outcome_text(skip.outcome)}\n{skip.reason or ''}\n{skip.skip_kind}".casefold()


def skips_summary(run: Run) -> str:
    by_outcome = kernels.skips_by_outcome(run)
    count, cost = (sum(column) for column in zip(*by_outcome.values(), strict=True))
    text = f"Skipped: {count:,} of {units.counted(kernels.candidate_count(run), 'candidate')}"
    if cost:
        text += f", at a cost of {units.seconds(cost)} of worker time"
    if Outcome.PRUNED in by_outcome:
        text += ". A pruned config is never built, so it costs nothing"
    return f"{text}."


def _by_outcome(skips: Sequence[Candidate]) -> list[tuple[Swatch, float]]:
    """Returns the colour and the count of each outcome, in an order that is the same for every bar."""
    counts = Counter(candidate.outcome for candidate in skips)
    return [(Swatch(outcome_text(each), colours.OUTCOMES[each]), counts[each]) for each in Outcome if counts[each]]


def _with_cost(count: str, skips: Sequence[Candidate]) -> str:
    cost = sum(candidate.cost_s for candidate in skips)
    return f"{count} · {units.seconds(cost)}" if cost else count


def _kind_bar(kind: str, pairs: Sequence[tuple[Problem, Candidate]], swatch: Swatch | None = None) -> Bar:
    skips = [candidate for _, candidate in pairs]
    caption, (problem, first) = _with_cost(f"{len(skips):,}", skips), pairs[0]
    tip = lines_of(
        kind, SKIP_KINDS.get(kind), caption, first.reason and f"For example, in {problem.name}: {first.reason}"
    )
    stack = [(swatch, float(len(skips)))] if swatch else _by_outcome(skips)
    return Bar(str(kind), kind, len(skips), stack[0][0], caption, tip=tip, stack=stack)


def skips_by_reason(run: Run) -> Bars:
    """Returns bars of skipped configs by reason. A bar's key is the filter text that finds its configs."""
    bars = [_kind_bar(kind, pairs) for kind, pairs in kernels.skips_by_kind(run).items()]
    caption = "Skipped configs, and the worker time that they cost. A pruned config is never built."
    return Bars(_BY_REASON, "configs", bars, notice="" if bars else _NONE, caption=caption)


def skips_of_sweep(runs: Sequence[Run]) -> Bars:
    """Returns bars of skipped configs by reason for each run of a sweep, since each mode skips different ones."""
    bars = [
        _kind_bar(kind, pairs, Swatch(name, colours.of_run(run)))
        for run, name in zip(runs, run_names(runs), strict=True)
        for kind, pairs in kernels.skips_by_kind(run).items()
    ]
    bars.sort(key=lambda bar: -bar.value)
    caption = "The configs that each run of the sweep skipped, and the worker time that they cost."
    return Bars(_BY_REASON, "configs", bars, notice="" if bars else _NONE, caption=caption)


def skips_by_problem(run: Run) -> Bars:
    bars, labels = [], kernels.problem_labels(run)
    for problem in run.problems:
        if skips := [candidate for candidate in problem.candidates if candidate.outcome.skipped]:
            caption = _with_cost(f"{len(skips)} of {len(problem.candidates)}", skips)
            key, name, stack = Selection(problem=problem.id), labels[problem.id], _by_outcome(skips)
            tip = lines_of(name, caption, *(f"{count:,} {swatch.meaning}" for swatch, count in stack))
            bars.append(Bar(key, name, len(skips), stack[0][0], caption, tip=tip, stack=stack))
    bars.sort(key=lambda bar: -bar.value)
    caption = "How many of each distinct kernel's candidates were skipped."
    return Bars("Skipped configs by kernel", "configs", bars, notice="" if bars else _NONE, caption=caption)
