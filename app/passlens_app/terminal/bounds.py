"""Prints what bounds a run's kernels, their counters, and why their winners won."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from passlens.profile.analysis.bounds import KernelBound, by_saving, kernel_bounds
from passlens.profile.record import Run
from passlens.profile.text import units
from passlens.profile.text.bounds import sentence
from passlens_app.presentation import bounds, wins
from passlens_app.terminal.text import plain, print_hanging, table_of

_FIRST_ROWS, _MAIN_ROWS = 3, 8


def print_worst_kernels(out: Console, run: Run, runs: Sequence[Run]) -> None:
    """Prints the few kernels that could save the most time, if the user asked for the run's counters."""
    if not any(launch.counters for launch in run.launches):
        return
    worst = by_saving(kernel_bounds(run, runs))[:_FIRST_ROWS]
    for bound in worst:
        print_hanging(out, "• ", Text.assemble(plain(_heading(bound), "bold"), " ", plain(sentence(bound))))
    out.print("", table_of(bounds.COUNTERS_TITLE, bounds.COUNTERS, bounds.with_counters(worst)), sep="\n")


def _heading(bound: KernelBound) -> str:
    saving = f" could save up to {units.microseconds(bound.saving_us)}" if bound.saving_us else ""
    return f"{bound.kernel.label}{saving}."


def print_bounds(out: Console, run: Run, runs: Sequence[Run], everything: bool) -> None:
    """Prints the tables, from the kernel that could save the most time down."""
    rows = None if everything else _MAIN_ROWS
    judged = by_saving(kernel_bounds(run, runs))[:rows]
    win_columns = [column for column in wins.WINS if everything or column.title in ("Kernel", "Why")]
    for title, columns, items in (
        (bounds.BOUNDS_TITLE, bounds.BOUNDS, judged),
        (bounds.COUNTERS_TITLE, bounds.COUNTERS, bounds.with_counters(judged)),
        (wins.WINNERS_TITLE, win_columns, wins.wins_of(run)[:rows]),
    ):
        if items:
            out.print(table_of(title, columns, items))
