"""Builds the charts, tables and report of a comparison between two runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from passlens.profile.diff.changes import Change
from passlens.profile.diff.comparison import Comparison, Shift
from passlens.profile.diff.layer_errors import error_changes
from passlens.profile.record import Run
from passlens.profile.text import diff_tables, units
from passlens.profile.text.cause_rows import cause_rows, main_causes
from passlens.profile.text.change_notes import change_note
from passlens.profile.text.differences import differences
from passlens.profile.text.findings import Finding, alarms, failures
from passlens.profile.text.verdict import verdict
from passlens_app.presentation import colours, layer_errors
from passlens_app.presentation.advice import Opening, tried_actions
from passlens_app.presentation.figures import Bar, Bars, Figure, Swatch, Tile, time_bars
from passlens_app.presentation.report import PRINTED_ROWS, Report
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Listing

CHANGES = (
    Column("Name", lambda change: change.name, 30),
    Column("Baseline", lambda change: change.before, 9, units.seconds),
    Column("New", lambda change: change.after, 9, units.seconds),
    Column("Change", lambda change: change.delta or None, 9, diff_tables.signed),
    Column("What changed", change_note),
)
DIFFERENCES = (
    Column("Name", lambda entry: entry[0], 24),
    Column("Baseline", lambda entry: entry[1][0]),
    Column("New", lambda entry: entry[1][1]),
)


def _swatch(change: float) -> Swatch:
    return Swatch("slower", colours.RED) if change > 0 else Swatch("faster", colours.GREEN)


def headline_tiles(comparison: Comparison) -> list[Tile]:
    known = comparison.base.capabilities.known_noise and comparison.new.capabilities.known_noise
    noise = "the noise" if known else "assumed noise"

    def tile(row: tuple[str, str, str, str], shift: Shift | None) -> Tile:
        name, before, after, change = row
        value = before if before == after else f"{before} → {after}"
        if shift is None:
            return Tile(name, value, change)
        judgement = f"{'beyond' if shift.significant else 'within'} {noise}"
        note = f"{shift.fraction:+.1%}, {'inconclusive' if shift.inconclusive else judgement}"
        return Tile(name, value, note, _swatch(shift.delta).colour if shift.significant else "")

    *times, _, candidates, skipped = diff_tables.headline(comparison)
    shifts = comparison.compile_time, comparison.latency, comparison.first_token
    return [*map(tile, times, shifts), tile(candidates, None), tile(skipped, None)]


def both_alarms(comparison: Comparison) -> list[Finding]:
    """Returns the warnings of both runs, each prefixed with Baseline or New."""
    return _by_side(comparison, lambda run: alarms(run, [comparison.base, comparison.new]))


def _by_side(comparison: Comparison, listed: Callable[[Run], Sequence[Finding]]) -> list[Finding]:
    return [
        dataclasses.replace(finding, text=f"{side}: {finding.text}")
        for side, run in (("Baseline", comparison.base), ("New", comparison.new))
        for finding in listed(run)
    ]


def causes_figure(comparison: Comparison) -> Figure:
    if not comparison.causes:
        why = "Both compiles took equally long." if comparison.compile_time else "A run's compile time is unknown."
        why = "The logs hold no pass times. Set MIGRAPHX_TIME_PASSES=1." if comparison.whole_command else why
        return Figure("Causes of the change in compile time", notice=why)
    bars = [
        Bar(None, cause.title, cause.seconds, _swatch(cause.seconds), caption, tip=f"{caption}\n{cause.detail}".strip())
        for cause in main_causes(cause_rows(comparison))
        for caption in [diff_tables.amount(cause)]
    ]
    total = diff_tables.signed(sum(bar.value for bar in bars))
    return Bars(
        f"Causes of the change in compile time ({total})", axis="change in wall time (s)", bars=bars, are_parts=False
    )


def key_of(change: Change) -> Selection | None:
    """Returns what a click on the change selects."""
    return Selection(None, change.problem, change.config, change.layer) if change.problem or change.layer else None


def changes_figure(title: str, changes: Sequence[Change]) -> Figure:
    bars = [Bar(key_of(c), c.name, c.delta, _swatch(c.delta), diff_tables.signed(c.delta)) for c in changes if c.delta]
    why_empty = "The times are equal, were not measured, or come from different compilers."
    return time_bars(title, "change", bars, why_empty, are_parts=False)


def comparison_report(comparisons: Sequence[Comparison]) -> Report:
    """Builds the report on one or more pairs of runs, with the largest rise in compile time first."""
    if len(comparisons) == 1:
        return _report(comparisons[0])
    ordered = sorted(comparisons, key=lambda each: -each.compile_time.delta if each.compile_time else 0)
    runs = [each.new for each in comparisons]
    parts = [(diff_tables.name_of(each.new, runs), causes_figure(each), _report(each)) for each in ordered]
    verdicts = [f"{name}: {report.opening.conclusion}" for name, _, report in parts]

    def named(listed: Callable[[Opening], Sequence[Finding]]) -> list[Finding]:
        return [Finding(f"{name}: {x.text}", alarming=True) for name, _, each in parts for x in listed(each.opening)]

    return Report(
        f"Comparison of {len(parts)} pairs of runs",
        "Sorted by the rise in compile time, largest first",
        [],
        Opening(verdicts[0], failures=named(lambda each: each.failures), warnings=named(lambda each: each.warnings)),
        [dataclasses.replace(figure, title=name) for name, figure, _ in parts if not figure.notice],
        [dataclasses.replace(each, title=f"{name}: {each.title}") for name, _, r in parts for each in r.listings],
        [(name, text) for (name, _, _), each in zip(parts, ordered, strict=True) for text in diff_tables.caveats(each)],
        verdicts[1:],
    )


def _report(comparison: Comparison) -> Report:
    base, new, listings = comparison.base, comparison.new, diff_tables.listings(comparison)
    caveats = diff_tables.caveats(comparison, with_warnings=False)  # the opening has the warnings
    serious = _by_side(comparison, failures)
    tried = [dataclasses.replace(each, text=f"Tried: {each.text}") for each in tried_actions(base, new)]
    figures = [causes_figure(comparison), *(changes_figure(title, changes) for title, changes in listings.items())]
    tables = [Listing(title, CHANGES, changes, PRINTED_ROWS) for title, changes in listings.items() if changes]
    if errors := error_changes(base, new):
        figures.insert(1, layer_errors.error_changes_figure(errors))
        tables.insert(0, Listing(layer_errors.CHANGES_TITLE, layer_errors.ERROR_CHANGES, errors, PRINTED_ROWS))
        caveats += layer_errors.comparison_notes(base, new)
    return Report(
        f"Comparison: {new.model.name}" if new.model else "Comparison",
        diff_tables.title(comparison, [base, new]),
        headline_tiles(comparison),
        Opening(verdict(comparison), tried, serious, [each for each in both_alarms(comparison) if each not in serious]),
        [figure for figure in figures if not figure.notice],
        tables,
        [(name, f"{before} → {after}") for name, (before, after) in differences(comparison).items()],
        caveats,
    )
