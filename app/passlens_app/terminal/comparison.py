"""Prints comparisons of runs as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table

from passlens.profile.diff import changes
from passlens.profile.diff.comparison import Comparison
from passlens.profile.diff.layer_errors import error_changes
from passlens.profile.text import diff_tables, units
from passlens.profile.text.cause_rows import cause_rows, main_causes
from passlens.profile.text.change_notes import change_note
from passlens.profile.text.differences import differences
from passlens.profile.text.verdict import verdict
from passlens_app.presentation import layer_errors
from passlens_app.terminal.advice import print_tried
from passlens_app.terminal.text import add_left_out, add_row, bar, plain, table, table_of

_ROWS = 6


def print_comparisons(out: Console, comparisons: Sequence[Comparison], everything: bool) -> None:
    runs = diff_tables.runs_of(comparisons)
    for comparison in comparisons:
        out.rule(plain(diff_tables.title(comparison, runs), "bold"), align="left")
        _print_comparison(out, comparison, everything)


def _print_comparison(out: Console, comparison: Comparison, everything: bool) -> None:
    out.print(plain(verdict(comparison), "bold"), soft_wrap=True)
    print_tried(out, comparison.base, comparison.new)
    for caveat in diff_tables.caveats(comparison):
        out.print(plain(caveat, "yellow"))
    figures = table("", "", ">Baseline", ">New", "Change")
    for row in diff_tables.headline(comparison):
        add_row(figures, *row)
    out.print(figures)
    if comparison.causes:
        out.print(_causes(comparison, everything))
    if differences(comparison):
        settings = table("What else differs", "", "Baseline", "New")
        for name, values in differences(comparison).items():
            add_row(settings, name, *values)
        out.print(settings)
    for title, found in diff_tables.listings(comparison).items():
        if everything or any(change.delta for change in found):
            out.print(_changes(title, found, everything))
    if errors := error_changes(comparison.base, comparison.new):
        shown = errors if everything else errors[:_ROWS]
        result = table_of(layer_errors.CHANGES_TITLE, layer_errors.ERROR_CHANGES, shown)
        add_left_out(result, len(errors) - len(shown))
        out.print(result, *map(plain, layer_errors.comparison_notes(comparison.base, comparison.new)), sep="\n")


def _causes(comparison: Comparison, everything: bool) -> Table:
    causes = cause_rows(comparison) if everything else main_causes(cause_rows(comparison))
    result = table("Where the change in compile time comes from (wall time)", "Cause", ">Time", "", "")
    largest = max(abs(cause.seconds) for cause in causes) or 1
    for cause in causes:
        add_row(result, cause.title, diff_tables.amount(cause), bar(abs(cause.seconds) / largest), cause.detail)
    add_row(result, plain("total", "bold"), plain(diff_tables.signed(sum(cause.seconds for cause in causes)), "bold"))
    return result


def _changes(title: str, found: Sequence[changes.Change], everything: bool) -> Table:
    def walk(level: Sequence[changes.Change], depth: int) -> Iterator[tuple[int, changes.Change]]:
        for change in level if everything else [each for each in level if each.delta][:_ROWS]:
            yield depth, change
            yield from walk(change.children if everything else (), depth + 1)

    result, rows = table(title, "", ">Baseline", ">New", ">Change", ""), list(walk(found, 0))
    for depth, change in rows:
        before, after = ("" if value is None else units.seconds(value) for value in (change.before, change.after))
        delta = diff_tables.signed(change.delta) if change.delta else ""
        add_row(result, "  " * depth + change.name, before, after, delta, change_note(change))
    add_left_out(result, len(found) - len(rows))
    return result
