"""Where did compile time go?"""

from __future__ import annotations

from dataclasses import dataclass

from PySide6.QtCore import Qt

from passlens.profile import passes, units
from passlens.profile.record import Run, Stage
from passlens_app.window import theme
from passlens_app.window.document import Document, Selection
from passlens_app.window.views.base import View, split
from passlens_app.window.widgets.charts import Bar, BarChart
from passlens_app.window.widgets.table import Table
from passlens_app.window.widgets.table_model import Column, Row


@dataclass(frozen=True)
class _Item:
    """Wall time and worker time have a column each, since they do not add up to each other."""

    name: str
    stage: Stage | None
    share: float | None = None
    wall: float | None = None
    own: float | None = None
    worker: float | None = None
    nodes: tuple[int, int] | None = None


def _bar(item: _Item) -> tuple[float, str]:
    return item.share or 0, theme.STAGES[item.stage] if item.stage else theme.GREY


_COLUMNS = (
    Column("Pass", lambda item: item.name),
    Column("Stage", lambda item: item.stage, 9),
    Column(
        "Wall time", lambda item: item.wall, 12, units.seconds, lambda item: None if item.wall is None else _bar(item)
    ),
    Column("Self", lambda item: item.own, 7, units.seconds),
    Column(
        "Worker time",
        lambda item: item.worker,
        11,
        units.seconds,
        lambda item: _bar(item) if item.wall is None else None,
    ),
    Column("Nodes", lambda item: item.nodes, 12, lambda nodes: f"{nodes[0]:,} → {nodes[1]:,}"),
)


class PassesView(View):
    title = "Passes"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.stages, self.longest = BarChart(), BarChart()
        self.table = Table(_COLUMNS, "Filter passes, problems and configs", tree=True)
        self.arrange(split(Qt.Orientation.Horizontal, self.stages, self.longest), self.table)
        self.table.picked.connect(lambda key: document.select(key[0]))
        self.longest.picked.connect(document.select)

    def why_empty(self, run: Run) -> str | None:
        return None if run.spans else "No pass has run yet."

    def show_run(self, run: Run) -> None:
        top, total = passes.pass_tree(run), passes.elapsed(run) or 1
        self.summary.setText(
            f"The {run.mode} compile {'took' if run.compile_s else 'has taken'} {units.seconds(passes.elapsed(run))} "
            f"from a {run.cache} cache. Passes account for {units.percent(1 - passes.remainder(run) / total)} of it."
        )

        def bar(key: object, name: str, stage: Stage, seconds: float) -> Bar:
            return Bar(
                key, name, seconds, theme.STAGES[stage], f"{units.seconds(seconds)} · {units.percent(seconds / total)}"
            )

        by_stage = passes.stage_seconds(top)
        self.stages.set_bars(
            "Stages", "wall time (s)", [bar(stage, stage, stage, time) for stage, time in by_stage.items()]
        )
        spans = sorted((node.span for node in top), key=lambda span: -span.seconds)
        self.longest.set_bars(
            "Longest passes", "wall time (s)", [bar(Selection(s.id), s.name, s.stage, s.seconds) for s in spans]
        )
        rest = _Item("outside any pass", None, passes.remainder(run) / total, passes.remainder(run))
        self.table.set_rows([*(_pass_row(run, node, total) for node in top), Row((Selection(), "rest"), rest)])

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        self.longest.show_key(selection)
        if selection.span is not None:
            self.table.show_key((selection,))


def _pass_row(run: Run, node: passes.PassNode, total: float) -> Row:
    span = node.span
    children = [_pass_row(run, child, total) for child in node.children] or _problem_rows(run, span.stage)
    worker = sum(row.item.worker or 0 for row in children) or None
    nodes = None if span.nodes_before is None or span.nodes_after is None else (span.nodes_before, span.nodes_after)
    item = _Item(span.name, span.stage, span.seconds / total, span.seconds, node.self_seconds, worker, nodes)
    return Row((Selection(span.id),), item, children)


def _problem_rows(run: Run, stage: Stage) -> list[Row]:
    """Building and benchmarking open into problems, candidates and the back end's stages."""
    if stage not in (Stage.BUILD, Stage.BENCHMARK):
        return []
    building = stage is Stage.BUILD
    costs = {
        problem.id: [
            (candidate, cost)
            for candidate in problem.candidates
            if (cost := candidate.compile_s if building else candidate.benchmark_s)
        ]
        for problem in run.problems
    }
    largest = max((sum(cost for _, cost in pairs) for pairs in costs.values()), default=0) or 1

    def row(selection: Selection, name: str, seconds: float, children: list[Row]) -> Row:
        children.sort(key=lambda child: -child.item.worker)
        return Row((selection, stage, name), _Item(name, stage, seconds / largest, worker=seconds), children)

    rows = []
    for problem in run.problems:
        candidates = []
        for candidate, cost in costs[problem.id]:
            selection = Selection(None, problem.id, candidate.config)
            steps = (
                [row(selection, name, seconds, []) for name, seconds in candidate.stages.items()] if building else []
            )
            candidates.append(row(selection, candidate.config, cost, steps))
        if candidates:
            rows.append(
                row(Selection(problem=problem.id), problem.name, sum(c.item.worker for c in candidates), candidates)
            )
    return sorted(rows, key=lambda entry: -entry.item.worker)
