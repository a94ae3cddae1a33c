"""The columns of each table, shared by the views and the reports."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from passlens.profile import kernels, passes, tradeoff, units
from passlens.profile.record import MAIN_LANE, Candidate, Problem, Run, Stage
from passlens_app.window import theme
from passlens_app.window.document import Selection
from passlens_app.window.figures.catalogue import marks, short_config
from passlens_app.window.widgets.table_model import Column, Row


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
        colour = theme.STAGES[self.stage] if self.stage else theme.GREY
        return (self.share, colour) if wall == (self.wall is not None) else None


PASSES = (
    Column("Pass", lambda item: item.name),
    Column("Stage", lambda item: item.stage, 9),
    Column("Wall time", lambda item: item.wall, 12, units.seconds, lambda item: item.bar(wall=True)),
    Column("Self", lambda item: item.own, 7, units.seconds),
    Column("Worker time", lambda item: item.worker, 11, units.seconds, lambda item: item.bar(wall=False)),
    Column("Nodes", lambda item: item.nodes, 12, lambda nodes: f"{nodes[0]:,} → {nodes[1]:,}"),
)
KERNELS = (
    Column("Problem", lambda row: row.problem.name),
    Column("Kernel", lambda row: row.problem.kernel, 15),
    Column("Launches", lambda row: row.launches, 8, str),
    Column("Time", lambda row: row.time_us, 11, units.microseconds, missing=units.NOT_MEASURED),
    Column("Share", lambda row: row.share, 7, units.percent, lambda row: (row.share or 0, theme.BLUE)),
    Column("Configs", lambda row: len(row.problem.candidates), 7, str),
    Column("Tuning", lambda row: row.tuning_s or None, 7, units.seconds),
    Column("Gain", lambda row: row.gain_us, 7, units.microseconds),
)
CANDIDATES = (
    Column("Config", lambda c: c.config, brief=short_config),
    Column("Outcome", lambda c: ", ".join(marks(c)) or c.outcome.replace("_", " "), 16),
    Column("Time", lambda c: c.time_us, 7, units.microseconds),
    Column("Noise", lambda c: c.timing and c.timing.noise, 7, units.microseconds),
    Column("Build", lambda c: c.compile_s or None, 7, units.seconds),
    Column("Registers", lambda c: c.registers, 8, str),
    Column("Shared", lambda c: c.shared_bytes, 7, units.size),
    Column("Spills", lambda c: c.spill_bytes, 6, units.size),
)
SKIPS = (
    Column("Problem", lambda pair: pair[0].name, 24),
    Column("Config", lambda pair: pair[1].config, 24, brief=short_config),
    Column("Outcome", lambda pair: pair[1].outcome.replace("_", " "), 11),
    Column("Cost", lambda pair: None if pair[1].compile_s is None else pair[1].cost_s, 6, units.seconds),
    Column("Reason", lambda pair: pair[1].reason),
)


@dataclass(frozen=True)
class PointItem:
    point: tradeoff.Point
    worth: str
    total_s: float


POINTS = (
    Column("Mode", lambda item: item.point.name + f" ×{len(item.point.runs)}" * (len(item.point.runs) > 1), 18),
    Column("Compile", lambda item: item.point.compile_s, 8, units.seconds),
    Column("Latency", lambda item: item.point.latency_us, 8, units.microseconds),
    Column("Noise", lambda item: item.point.noise_us or None, 7, units.microseconds),
    Column("Total", lambda item: item.total_s, 8, units.seconds),
    Column("Verified", lambda item: item.point.verdict.replace("_", " "), 7),
    Column("Worth it", lambda item: item.worth),
)


def point_rows(measured: Sequence[tradeoff.Point], inferences: float) -> list[Row]:
    return [
        Row(number, PointItem(point, worth, point.total_s(inferences)))
        for number, (point, worth) in enumerate(tradeoff.worth(measured).items())
    ]


def kernel_rows(run: Run) -> list[Row]:
    return [Row(Selection(problem=row.problem.id), row) for row in kernels.kernel_summaries(run)]


def candidate_rows(problem: Problem) -> list[Row]:
    return [Row(Selection(None, problem.id, c.config), c) for c in kernels.ranked_candidates(problem)]


def skip_rows(run: Run) -> list[Row]:
    """The costliest first."""
    skips = sorted(kernels.skipped(run), key=lambda pair: -pair[1].cost_s)
    return [Row(Selection(None, pair[0].id, pair[1].config), pair) for pair in skips]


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
