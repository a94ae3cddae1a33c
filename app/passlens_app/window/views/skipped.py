"""What was thrown away, why, and at what cost?"""

from __future__ import annotations

from collections import Counter

from PySide6.QtCore import Qt

from passlens.profile import kernels, units
from passlens.profile.record import Run
from passlens_app.window import theme
from passlens_app.window.document import Document, Selection
from passlens_app.window.views.base import View, split
from passlens_app.window.widgets.charts import Bar, BarChart
from passlens_app.window.widgets.table import Table
from passlens_app.window.widgets.table_model import Column, Row

_COLUMNS = (
    Column("Problem", lambda pair: pair[0].name, 22),
    Column("Config", lambda pair: pair[1].config, 26),
    Column("Outcome", lambda pair: pair[1].outcome.value, 11),
    Column("Cost", lambda pair: pair[1].cost_s, 6, units.seconds),
    Column("Reason", lambda pair: pair[1].reason),
)


class SkippedView(View):
    title = "Skipped"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.outcomes, self.problems = BarChart(), BarChart()
        self.table = Table(_COLUMNS, "Filter by problem, config, outcome or reason")
        self.arrange(split(Qt.Orientation.Horizontal, self.outcomes, self.problems), self.table)
        self.table.picked.connect(document.select)
        self.problems.picked.connect(document.select)
        self.outcomes.picked.connect(self.table.filter.setText)

    def why_empty(self, run: Run) -> str | None:
        if kernels.skipped(run):
            return None
        tried = units.counted(sum(len(problem.candidates) for problem in run.problems), "candidate")
        hint = "" if run.mode == "max" else " Max mode goes through the whole space, and prunes what cannot win."
        return f"This {run.mode} run skipped none of its {tried}.{hint}"

    def show_run(self, run: Run) -> None:
        skips, by_outcome = kernels.skipped(run), kernels.skips_by_outcome(run)
        tried, lost = (
            sum(len(problem.candidates) for problem in run.problems),
            sum(cost for _, cost in by_outcome.values()),
        )
        self.summary.setText(
            f"{len(skips):,} of {units.counted(tried, 'candidate')} were skipped, at a cost of {units.seconds(lost)} "
            "of worker time. A pruned config is never built, so it costs nothing."
        )
        bars = [
            Bar(outcome.value, outcome.value, count, theme.OUTCOMES[outcome], f"{count:,} · {units.seconds(cost)}")
            for outcome, (count, cost) in by_outcome.items()
        ]
        self.outcomes.set_bars("By outcome", "configs", sorted(bars, key=lambda bar: -bar.value))
        counts, problems = (
            Counter(problem.id for problem, _ in skips),
            {problem.id: problem for problem in run.problems},
        )
        bars = [
            Bar(
                Selection(problem=key),
                problems[key].name,
                count,
                theme.GREY,
                f"{count} of {len(problems[key].candidates)}",
            )
            for key, count in counts.most_common()
        ]
        self.problems.set_bars("By problem", "configs", bars)
        skips.sort(key=lambda pair: -pair[1].cost_s)
        self.table.set_rows([Row(Selection(None, pair[0].id, pair[1].config), pair) for pair in skips])

    def show_selection(self, run: Run) -> None:
        self.table.show_key(self.document.selection)
        self.problems.show_key(Selection(problem=self.document.selection.problem))
