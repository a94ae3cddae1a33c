"""Where a compile's time went: its figures and its table."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from passlens.profile import passes, units
from passlens.profile.record import (
    MAIN_LANE,
    Candidate,
    Problem,
    Run,
    Span,
    Stage,
)
from passlens_app.presentation import colours
from passlens_app.presentation.figures import (
    Bar,
    Bars,
    time_bars,
)
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row


def _wall_bar(total: float, key: object, name: str, stage: Stage, seconds: float) -> Bar:
    return Bar(
        key, name, seconds, colours.STAGES[stage], f"{units.seconds(seconds)} · {units.percent(seconds / total)}"
    )


def stages(run: Run) -> Bars:
    top, total = passes.pass_tree(run), passes.elapsed(run) or 1
    longest = {node.span.stage: node.span.id for node in sorted(top, key=lambda node: node.span.seconds)}
    by_stage = passes.stage_seconds(top)
    bars = [_wall_bar(total, Selection(longest[stage]), stage, stage, time) for stage, time in by_stage.items()]
    return time_bars("Compile time by stage", "wall time", bars, "No pass was recorded.")


def longest_passes(run: Run) -> Bars:
    by_name: dict[str, list[Span]] = {}
    for span in sorted((node.span for node in passes.pass_tree(run)), key=lambda span: -span.seconds):
        by_name.setdefault(span.name, []).append(span)
    total, bars = passes.elapsed(run) or 1, []
    for name, spans in by_name.items():
        times, seconds = f" ×{len(spans)}" * (len(spans) > 1), sum(span.seconds for span in spans)
        bars.append(_wall_bar(total, Selection(spans[0].id), name + times, spans[0].stage, seconds))
    bars.sort(key=lambda bar: -bar.value)
    caption = "Wall time of each pass, and its share of the compile. A colour is a stage."
    return time_bars("Compile time by pass", "wall time", bars, "No pass was recorded.", caption)


@dataclass(frozen=True)
class PassItem:
    """Wall time and worker time have a column each, since they do not add up to each other."""

    name: str
    stage: Stage | None
    share: float
    wall: float | None = None
    own: float | None = None
    worker: float | None = None
    nodes: tuple[int, int] | None = None

    def bar(self, wall: bool) -> tuple[float, str] | None:
        colour = colours.STAGES[self.stage] if self.stage else colours.GREY
        return (self.share, colour) if wall == (self.wall is not None) else None


PASSES = (
    Column("Pass", lambda item: item.name),
    Column("Stage", lambda item: item.stage, 9),
    Column("Wall time", lambda item: item.wall, 12, units.seconds, lambda item: item.bar(wall=True)),
    Column("Self", lambda item: item.own, 7, units.seconds),
    Column("Worker time", lambda item: item.worker, 11, units.seconds, lambda item: item.bar(wall=False)),
    Column("Nodes", lambda item: item.nodes, 12, lambda nodes: f"{nodes[0]:,} → {nodes[1]:,}"),
)


def pass_rows(run: Run) -> list[Row]:
    """A key is a tuple that starts with what the row selects."""
    total, rest = passes.elapsed(run) or 1, passes.remainder(run)
    top = passes.pass_tree(run)
    # Building and benchmarking open into problems, candidates and the back end's stages.
    longest = {node.span.stage: node for node in sorted(top, key=lambda node: node.span.seconds)}

    def row(node: passes.PassNode) -> Row:
        span, children = node.span, [row(child) for child in node.children]
        if span.stage in (Stage.BUILD, Stage.BENCHMARK) and longest.get(span.stage) is node:
            children += _problem_rows(run, span.stage)
        worker = sum(child.item.worker or 0 for child in children) or None
        nodes = None if span.nodes_before is None or span.nodes_after is None else (span.nodes_before, span.nodes_after)
        item = PassItem(span.name, span.stage, span.seconds / total, span.seconds, node.self_seconds, worker, nodes)
        return Row((Selection(span.id),), item, children)

    return [*map(row, top), Row((Selection(), "rest"), PassItem("outside any pass", None, rest / total, rest))]


def _problem_rows(run: Run, stage: Stage) -> list[Row]:
    def cost(candidate: Candidate) -> float:
        return (candidate.compile_s if stage is Stage.BUILD else candidate.benchmark_s) or 0.0

    totals = [(total, problem) for problem in run.problems if (total := sum(map(cost, problem.candidates)))]
    totals.sort(key=lambda pair: -pair[0])

    def item(name: str, seconds: float) -> PassItem:
        return PassItem(name, stage, seconds / totals[0][0], worker=seconds)

    def candidate_row(problem: Problem, candidate: Candidate) -> Row:
        key = Selection(None, problem.id, candidate.config), stage
        steps = candidate.stages.items() if stage is Stage.BUILD else ()
        children = [Row((*key, name), item(name, seconds)) for name, seconds in steps]
        return Row(key, item(candidate.config, cost(candidate)), children)

    def problem_row(total: float, problem: Problem) -> Row:
        def later() -> list[Row]:
            return [candidate_row(problem, c) for c in sorted(problem.candidates, key=cost, reverse=True) if cost(c)]

        return Row((Selection(problem=problem.id), stage), item(problem.name, total), later=later)

    return [problem_row(*pair) for pair in totals]


def pass_path(run: Run, selection: Selection) -> list[Hashable]:
    """The keys of the rows from the top of the tree down to what is selected."""
    spans = {span.id: span for span in run.spans if span.lane == MAIN_LANE}
    if selection.problem:
        builds = [span for span in spans.values() if span.stage is Stage.BUILD and span.parent is None]
        path: list[Hashable] = [(Selection(span.id),) for span in sorted(builds, key=lambda span: span.seconds)[-1:]]
        return path + [(each, Stage.BUILD) for each in dict.fromkeys([Selection(problem=selection.problem), selection])]
    path, at = [], selection.span
    while at in spans:
        path.insert(0, (Selection(at),))
        at = spans.pop(at).parent
    return path
