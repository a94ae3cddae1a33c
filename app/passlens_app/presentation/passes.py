"""Builds the Passes view's charts and table, which show where the compile time went."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

from passlens.descriptions.spans import BUILD_STEP_TITLES, BUILD_STEPS
from passlens.descriptions.stages import STAGE_TEXTS, stage_name
from passlens.profile.analysis import kernels, passes
from passlens.profile.record import (
    MAIN_LANE,
    MEASURE_LANE,
    Candidate,
    Origin,
    Problem,
    Run,
    RunState,
    Span,
    Stage,
)
from passlens.profile.text import facts, units
from passlens_app.presentation import colours
from passlens_app.presentation.configs import field_lines
from passlens_app.presentation.figures import (
    Bar,
    Bars,
    Shares,
    Swatch,
    lines_of,
    time_bars,
)
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.meanings import field_meanings, span_meaning
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row

WORKER_TIME = "Worker time is summed over parallel processes, so it can exceed the compile time."
KERNEL_SPANS = "compile_kernels", "benchmark_kernels"
_AFTER = Selection(), "after"  # the key of the row that holds the spans after the compile
_DOMINANT = 0.8  # if one bar has this share, the chart tells nothing
_LEAST_REST = 0.01  # unattributed time gets its own bar above this share of the total
_OUTSIDE = Swatch("outside any pass", colours.MUTED)
_STEPS = BUILD_STEPS | {"other": "Time outside these steps, such as in builds that failed."}


def stage_swatch(stage: Stage) -> Swatch:
    return Swatch(stage_name(stage), colours.STAGES[stage])


def _share_bar(key: Hashable, name: str, seconds: float, swatch: Swatch, total: float, of: str, *more: str) -> Bar:
    time, share = units.seconds(seconds), units.percent(seconds / total)
    return Bar(key, name, seconds, swatch, f"{time} · {share}", tip=lines_of(name, f"{time} · {share} of {of}", *more))


def passes_summary(run: Run) -> str:
    total = passes.elapsed(run)
    if run.origin is Origin.LOG or "time outside passes" in run.unknown:
        return f"The passes add up to {units.seconds(total - passes.remainder(run))}."
    text = f"The {run.label} compile {'has taken' if run.compile_s is None else 'took'} {units.seconds(total)} "
    text += (
        f"with a {run.cache} cache. Passes account for {units.percent(1 - passes.remainder(run) / (total or 1))} of it."
    )
    if export_s := facts.export_s(run):
        text += f" The ONNX export took {units.seconds(export_s)} before it."
    if after := sum(passes.after_compile(run).values()):
        text += f" Timing and verifying took {units.seconds(after)} more."
    return text


def stage_shares(run: Run) -> Shares:
    total, whole, parts = passes.elapsed(run) or 1, facts.what_elapsed(run), []
    for part in passes.stage_parts(run):
        stage, names = part.stage, list(part.passes)
        name, description = STAGE_TEXTS[stage]
        longest = f"Passes: {', '.join(names[:3])}{', …' if len(names) > 3 else ''}"
        main = part.main_pass[0]
        meaning = span_meaning(run, main)
        more = description, longest, meaning and f"{main.name}: {meaning}"
        bar = _share_bar(Selection(main.id), name, part.seconds, stage_swatch(stage), total, whole, *more)
        parts.append(replace(bar, caption=units.seconds(part.seconds)))
    if parts and (rest := passes.remainder(run)) > _LEAST_REST * total:  # so that each part's width is its share
        bar = _share_bar(None, _OUTSIDE.meaning, rest, _OUTSIDE, total, whole)
        parts.append(replace(bar, caption=units.seconds(rest)))
    return Shares("Compile time by stage (wall time)", parts, notice="" if parts else _why_no_passes(run))


def graph_passes(run: Run) -> Bars:
    """Returns bars for the graph passes. They have their own chart, since kernel building would dwarf them."""
    spans = [node.span for node in passes.pass_tree(run) if node.span.seconds]
    title, whole = "Compile time by pass", "all passes"
    stages = set(Stage) - {Stage.BUILD, Stage.BENCHMARK} if run.capabilities.back_end_passes else passes.GRAPH_STAGES
    if 0 < len(graph := [span for span in spans if span.stage in stages]) < len(spans):
        spans, title, whole = graph, "Compile time by pass: graph passes", "the graph passes"
    total, bars = passes.total_seconds(spans) or 1, []
    for name, alike in passes.by_name(spans).items():
        longest, seconds = alike[0], passes.total_seconds(alike)
        label = f"{name} ×{len(alike)}" if len(alike) > 1 else name
        swatch, meaning = stage_swatch(longest.stage), span_meaning(run, longest)
        bars.append(_share_bar(Selection(longest.id), label, seconds, swatch, total, whole, meaning))
    caption = f"Wall time of each pass, and its share of {whole} ({units.seconds(total)})."
    return time_bars(title, "wall time", bars, _why_no_passes(run), caption)


def step_name(step: str) -> str:
    """Returns the name of a step of building a kernel, with plain words before a tool's own term."""
    return f"{BUILD_STEP_TITLES[step]} ({step})" if step in BUILD_STEP_TITLES else step


def is_builder(lane: str) -> bool:
    return lane.startswith("builder")


def _summed(run: Run) -> str:
    """Returns the end of a title that says why build times can exceed the compile time."""
    builders = sum(map(is_builder, {span.lane for span in run.spans}))
    return f", summed over {builders} parallel builders" if builders > 1 else ""


def build_by_stage(run: Run, problem: Problem | None = None) -> Bars:
    """Returns build time by step, the longest first, for one problem or for all. A bar's key is its step's name."""
    seconds: dict[str, float] = defaultdict(float)
    built = [
        each for source in ([problem] if problem else run.problems) for each in source.candidates if each.compile_s
    ]
    for candidate in built:
        for name, time in candidate.stages.items():
            seconds[name] += time
    total = sum(candidate.compile_s or 0 for candidate in built)
    if seconds and (rest := total - sum(seconds.values())) > _LEAST_REST * total:
        seconds["other"] = rest
    swatch, count = Swatch("", colours.STAGES[Stage.BUILD]), units.counted(len(built), "candidate")
    bars = [
        _share_bar(
            name if name != "other" else None,
            step_name(name),
            time,
            swatch,
            total,
            f"building {count}",
            _STEPS.get(name, ""),
        )
        for name, time in sorted(seconds.items(), key=lambda entry: -entry[1])
    ]
    title = f"Building {kernels.problem_labels(run)[problem.id]}" if problem else f"Build steps{_summed(run)}"
    caption = f"The steps of building a kernel, summed over {count}. {WORKER_TIME}"
    return time_bars(title, "summed worker time", bars, _why_no_builds(run), caption)


def build_by_problem(run: Run, stage: str | None = None) -> Bars:
    """Returns build time by problem, for one build step or for all."""

    def seconds(candidate: Candidate) -> float:
        return (candidate.compile_s or 0) if stage is None else candidate.stages.get(stage, 0)

    costs = [(sum(map(seconds, problem.candidates)), problem) for problem in run.problems]
    total, labels, bars = sum(cost for cost, _ in costs), kernels.problem_labels(run), []
    for cost, problem in sorted(costs, key=lambda pair: -pair[0]):
        if cost:
            count = units.counted(sum(bool(each.compile_s) for each in problem.candidates), "candidate")
            key, swatch = Selection(problem=problem.id), Swatch("", colours.STAGES[Stage.BUILD])
            bars.append(_share_bar(key, labels[problem.id], cost, swatch, total, stage or "building", count))
    caption = f"The time spent building each distinct kernel's candidates, and its share of all building. {WORKER_TIME}"
    return time_bars(
        f"Kernel builds{f': {stage}' if stage else ''}{_summed(run)}",
        "summed worker time",
        bars,
        _why_no_builds(run),
        caption,
    )


def build_breakdown(run: Run) -> Bars:
    """Returns build time by build step, or by problem if one stage dominates, as Clang does for the CPU."""
    stages = build_by_stage(run)
    lengths = [bar.value for bar in stages.bars]
    return stages if lengths and max(lengths) < _DOMINANT * sum(lengths) else build_by_problem(run)


def main_compile_figure(run: Run) -> Bars:
    """Returns the most informative chart of the compile, for a place that has room for only one."""
    building = build_by_problem(run)
    # An untimed run already shows its build times by problem, instead of its kernel times.
    return graph_passes(run) if kernels.kernel_sum_us(run) is None or len(building.bars) < 2 else building


def _why_no_passes(run: Run) -> str:
    return "No pass has ended yet." if run.state is RunState.RUNNING else "No pass was recorded."


def _why_no_builds(run: Run) -> str:
    if not run.capabilities.candidate_costs:
        return "This compiler does not report where its kernel builds spend their time."
    return "Nothing is built yet." if run.state is RunState.RUNNING else "Nothing was built in this run."


@dataclass(frozen=True)
class PassItem:
    """A row of the Passes table. Wall time and worker time have separate columns, since they must not be mixed."""

    name: str
    stage: Stage | None
    share: float
    wall: float | None = None
    own: float | None = None
    worker: float | None = None
    nodes: tuple[int, int] | None = None
    meaning: str = ""

    def stage_text(self) -> str:
        return stage_name(self.stage) if self.stage else ""

    def bar(self, wall: bool) -> tuple[float, str] | None:
        colour = colours.STAGES[self.stage] if self.stage else colours.GREY
        own_column = self.wall is not None if wall else self.wall is None
        return (self.share, colour) if own_column else None


PASSES = (
    Column("Pass", lambda item: item.name, tip=lambda item: lines_of(item.name, item.meaning)),
    Column(
        "Stage",
        lambda item: item.stage,
        16,
        screen=PassItem.stage_text,
        printed=PassItem.stage_text,
        tip=lambda item: STAGE_TEXTS[item.stage].description if item.stage else "",
    ),
    Column("Wall time", lambda item: item.wall, 12, units.seconds, lambda item: item.bar(wall=True)),
    Column("Self", lambda item: item.own, 7, units.seconds, meaning="Wall time outside the pass's own steps."),
    Column(
        "Worker time",
        lambda item: item.worker,
        11,
        units.seconds,
        lambda item: item.bar(wall=False),
        meaning=WORKER_TIME,
    ),
    Column(
        "Nodes",
        lambda item: item.nodes,
        12,
        lambda nodes: f"{nodes[0]:,} → {nodes[1]:,}",
        meaning="Graph nodes before and after the pass.",
    ),
)


def pass_rows(run: Run) -> list[Row]:
    """Returns the Passes table's rows. Each key is a tuple that starts with what the row selects."""
    total, rest = passes.elapsed(run) or 1, passes.remainder(run)
    top = passes.pass_tree(run)
    # The building and benchmarking rows expand into problems, candidates and build steps.
    opening = {node.span.stage: node for node in sorted(top, key=lambda node: _priority_for_kernels(node.span))}

    def row(node: passes.PassNode) -> Row:
        span, children = node.span, [row(child) for child in node.children]
        if span.stage in (Stage.BUILD, Stage.BENCHMARK) and opening.get(span.stage) is node:
            children += _problem_rows(run, span.stage)
        worker = sum(child.item.worker or 0 for child in children) or None
        nodes = None if span.nodes_before is None or span.nodes_after is None else (span.nodes_before, span.nodes_after)
        share, meaning = span.seconds / total, span_meaning(run, span)
        item = PassItem(span.name, span.stage, share, span.seconds, node.self_seconds, worker, nodes, meaning)
        return Row((Selection(span.id),), item, children)

    rows = [*map(row, top), Row((Selection(), "rest"), PassItem(_OUTSIDE.meaning, None, rest / total, rest))]
    if after := passes.pass_tree(run, MEASURE_LANE):
        seconds = sum(node.span.seconds for node in after)
        item = PassItem("after the compile", Stage.MEASURE, 0, seconds)
        rows.append(Row(_AFTER, item, [row(node) for node in after]))
    return rows


def _priority_for_kernels(span: Span) -> tuple[bool, float]:
    """Ranks a stage's spans for listing the kernels. The kernels' own span wins, even if a trial took longer."""
    return span.name in KERNEL_SPANS, span.seconds


def _problem_rows(run: Run, stage: Stage) -> list[Row]:
    def cost(candidate: Candidate) -> float:
        return (candidate.compile_s if stage is Stage.BUILD else candidate.benchmark_s) or 0.0

    totals = [(total, problem) for problem in run.problems if (total := sum(map(cost, problem.candidates)))]
    totals.sort(key=lambda pair: -pair[0])
    labels, aliases = kernels.problem_labels(run), Layers.of(run).aliases

    def item(name: str, seconds: float, meaning: str = "") -> PassItem:
        return PassItem(name, stage, seconds / totals[0][0], worker=seconds, meaning=meaning)

    def candidate_row(problem: Problem, candidate: Candidate) -> Row:
        key = Selection(None, problem.id, candidate.config), stage
        steps = candidate.stages.items() if stage is Stage.BUILD else ()
        children = [Row((*key, name), item(step_name(name), seconds, _STEPS.get(name, ""))) for name, seconds in steps]
        fields = lines_of(*field_lines(candidate.config, field_meanings(run, problem)))
        return Row(key, item(candidate.config, cost(candidate), fields), children)

    def problem_row(total: float, problem: Problem) -> Row:
        def later() -> list[Row]:
            return [candidate_row(problem, c) for c in sorted(problem.candidates, key=cost, reverse=True) if cost(c)]

        return Row(
            (Selection(problem=problem.id), stage),
            item(labels[problem.id], total),
            later=later,
            aliases=aliases[problem.id],
        )

    return [problem_row(*pair) for pair in totals]


def pass_path(run: Run, selection: Selection) -> list[Hashable]:
    """Returns the keys of the rows from the top of the tree down to the selection."""
    spans = {span.id: span for span in run.spans if span.lane in (MAIN_LANE, MEASURE_LANE)}
    if selection.problem:
        builds = [span for span in spans.values() if span.stage is Stage.BUILD and span.parent is None]
        path: list[Hashable] = [(Selection(span.id),) for span in sorted(builds, key=_priority_for_kernels)[-1:]]
        return path + [
            (each, Stage.BUILD)
            for each in dict.fromkeys([Selection(problem=selection.problem), selection._replace(layer=None)])
        ]
    path, at = [], selection.span
    while at in spans:
        path.insert(0, (Selection(at),))
        span = spans.pop(at)
        at = span.parent
        if at is None and span.lane == MEASURE_LANE:
            path.insert(0, _AFTER)
    return path
