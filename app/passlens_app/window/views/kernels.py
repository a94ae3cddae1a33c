"""What runs, and what did tuning buy?"""

from __future__ import annotations

from PySide6.QtCore import Qt

from passlens.profile import kernels, units
from passlens.profile.record import Candidate, Problem, Run
from passlens_app.window import theme
from passlens_app.window.document import Document, Selection
from passlens_app.window.views.base import View, split
from passlens_app.window.widgets.charts import Bar, BarChart
from passlens_app.window.widgets.table import Table
from passlens_app.window.widgets.table_model import Column, Row

_COLUMNS = (
    Column("Problem", lambda row: row.problem.name),
    Column("Kernel", lambda row: row.problem.kernel, 14),
    Column("Launches", lambda row: row.launches, 8, str),
    Column("Time", lambda row: row.time_us, 11, units.microseconds, missing=units.NOT_MEASURED),
    Column("Share", lambda row: row.share, 8, units.percent, lambda row: (row.share or 0, theme.BLUE)),
    Column("Configs", lambda row: len(row.problem.candidates), 7, str),
    Column("Tuning", lambda row: row.tuning_s or None, 7, units.seconds),
    Column("Gain", lambda row: row.gain_us, 7, units.microseconds),
)


class KernelsView(View):
    title = "Kernels"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.times, self.candidates = BarChart(), BarChart()
        self.table = Table(_COLUMNS, "Filter kernels")
        self.arrange(split(Qt.Orientation.Horizontal, self.times, self.candidates), self.table)
        for source in (self.table, self.times, self.candidates):
            source.picked.connect(document.select)
        self._costliest: Problem | None = None

    def why_empty(self, run: Run) -> str | None:
        return None if run.problems else "This run has not come to its kernels."

    def show_run(self, run: Run) -> None:
        summaries, total = kernels.kernel_summaries(run), kernels.kernel_sum_us(run)
        self._costliest = summaries[0].problem
        launches = units.counted(sum(row.launches for row in summaries), "launch", "launches")
        text = f"{launches} of {units.counted(len(summaries), 'kernel')}."
        if total is not None and run.latency:
            text += f" Their times add up to {units.microseconds(total)};"
            text += f" a whole inference takes {units.microseconds(run.latency.median)}."
            text += " On a GPU each is timed alone, with its weights in the cache." * (run.target != "cpu")
        self.summary.setText(text)
        bars = [
            Bar(
                Selection(problem=row.problem.id),
                row.problem.name,
                row.time_us,
                theme.BLUE,
                units.microseconds(row.time_us),
            )
            for row in summaries
            if row.time_us is not None
        ]
        self.times.set_bars("Time in one inference", "all launches (µs)", bars, _why_untimed(run))
        self.table.set_rows([Row(Selection(problem=row.problem.id), row) for row in summaries])

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        problem = run.problem(selection.problem) or self._costliest
        assert problem
        for widget in (self.table, self.times):
            widget.show_key(Selection(problem=problem.id))
        bars = [
            _candidate_bar(problem, candidate) for candidate in kernels.ranked_candidates(problem) if candidate.timing
        ]
        eager = run.mode == "eager" and run.latency is not None
        nothing = (
            "Eager mode benchmarks nothing. Compile in balanced mode to compare candidates."
            if eager
            else _why_untimed(run)
        )
        self.candidates.show_key(selection)
        self.candidates.set_bars(f"Candidates of {problem.name}", "one launch (µs)", bars, nothing)


def _candidate_bar(problem: Problem, candidate: Candidate) -> Bar:
    assert candidate.timing
    marks = ["winner"] * candidate.selected + ["eager pick"] * candidate.heuristic
    colour = theme.BLUE if candidate.selected else theme.MODES["eager"] if candidate.heuristic else theme.SKY
    caption = " · ".join([units.microseconds(candidate.time_us), *marks])
    # The table and the details have the whole string; here its numbers have to do.
    name = " ".join(
        part.replace("=", "") if len(part.split("=")[0]) == 1 else part[0] + part.partition("=")[2]
        for part in candidate.config.partition(":")[2].split(",")
    )
    return Bar(
        Selection(None, problem.id, candidate.config),
        name,
        candidate.timing.median,
        colour,
        caption,
        candidate.timing.noise or 0,
    )


def _why_untimed(run: Run) -> str:
    if run.hardware and run.hardware.device is None:
        return f"Not measured: this run was only compiled for {run.target}. Profile on that device to see times."
    if run.target == "interpreter":
        return "Not measured: the interpreter only checks results. Choose a GPU or the CPU to see times."
    return "Not measured yet." if run.state == "running" else f"Not measured: the run was {run.state} before that."
