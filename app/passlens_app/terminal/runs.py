"""Prints a profile as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from passlens.descriptions.stages import stage_name
from passlens.profile.analysis import kernels, passes, tradeoff
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Origin, Profile, Run, RunState, Verdict
from passlens.profile.text import facts, side_by_side, tradeoff_advice, units
from passlens.profile.text.findings import findings
from passlens_app.presentation.figures import Bars
from passlens_app.presentation.headline import distinct_kernels
from passlens_app.presentation.kernels import launches_cell
from passlens_app.presentation.passes import build_by_stage
from passlens_app.presentation.variants import VARIANTS
from passlens_app.terminal.segments import segments_table
from passlens_app.terminal.text import add_row, bar, plain, table

_KERNEL_ROWS = 12
_PASS_SHARE_SHOWN = 0.005
_VERDICT_STYLES = {
    Verdict.PASSED: "green",
    Verdict.FAILED: "bold red",
    Verdict.NOT_RUN: "yellow",
    Verdict.INCONCLUSIVE: "yellow",
}


def print_profile(out: Console, profile: Profile, everything: bool = False) -> None:
    for run, name in zip(profile.runs, run_names(profile.runs), strict=True):
        print_heading(out, run, name)
        out.print(_headline(run), "")
        out.print(_findings(run, profile.runs), "")
        if run.segments:
            out.print(segments_table(run.segments))
        out.print(_passes(run, everything))
        if (stages := build_by_stage(run)).bars:
            out.print(_building(stages))
        if run.problems:
            out.print(_kernels(run, everything))
        if run.variants:
            out.print(_variants(run))
        if kernels.skipped(run):
            out.print(_every_skip(run) if everything else _skips(run))
    workloads = tradeoff.workloads(profile.runs)
    for runs in workloads:
        if len(runs) > 1:
            out.print(_tradeoff(runs, among_others=len(workloads) > 1))
            for note in side_by_side.notes(runs):
                out.print(plain(note, "yellow"))


def print_heading(out: Console, run: Run, name: str) -> None:
    parts = dict.fromkeys(filter(None, [run.model_name, *name.split(" · "), run.target]))
    out.rule(plain(" · ".join(parts), "bold"), align="left")


def _findings(run: Run, runs: Sequence[Run]) -> Table:
    """Returns a run's findings, except those that compare modes: the final table covers them."""
    grid = Table.grid(padding=(0, 1))
    for finding in findings(run, runs):
        if finding.evidence != "Tradeoff":
            add_row(grid, "•", plain(finding.text, "red" if finding.alarming else ""))
    return grid


def _headline(run: Run) -> Table:
    grid = Table.grid(padding=(0, 2))
    if run.source:
        add_row(grid, "Source", plain(run.source, "yellow"))
    if run.hardware:
        chosen = " (chosen by auto)" if run.options.get("target") == "auto" else ""
        precision = f", {run.precision} precision" if run.precision else ""
        add_row(grid, "Device", f"{facts.device(run)}{chosen}{precision}")
    if run.engine_label:
        add_row(grid, "Compiler", facts.compiler(run))
    if sizes := facts.sizes(run):
        add_row(grid, "Sizes", sizes)
    if run.note:
        add_row(grid, "Note", run.note)
    if run.state is not RunState.FINISHED:
        add_row(grid, "State", plain(run.state, "yellow"))
    cache = "" if run.origin is Origin.LOG else f" ({run.cache} cache)"
    add_row(grid, "Compile time", plain(units.seconds(run.compile_s) + cache, "bold"))
    add_row(grid, "Latency", plain(facts.latency(run.latency), "bold"))
    add_row(grid, "Verification", plain(facts.verification(run), _verdict_style(run)))
    if rate := facts.rate(run):
        add_row(grid, "Serving", ", ".join(filter(None, [rate, facts.serving(run)])))
    if before := facts.before_compile(run):
        add_row(grid, "Before the compile", before)
    if after := passes.after_compile(run):
        steps = ", ".join(f"{name} {units.seconds(seconds)}" for name, seconds in after.items())
        add_row(grid, "After the compile", f"{units.seconds(sum(after.values()))}: {steps}")
    candidates = units.counted(kernels.candidate_count(run), "candidate")
    if run.reports_tuning or kernels.candidate_count(run):
        add_row(grid, "Tuning", f"{distinct_kernels(run)}, {candidates}, {len(kernels.skipped(run)):,} skipped")
    if run.reference_latency:
        add_row(grid, "For reference", f"ONNX Runtime on the CPU takes {facts.latency(run.reference_latency)}")
    return grid


def _variants(run: Run) -> Table:
    result = table("Variants of the model", *(f">{each.title}" if each.show else each.title for each in VARIANTS))
    for variant in run.variants:
        add_row(result, *(column.text(variant) for column in VARIANTS))
    return result


def _passes(run: Run, everything: bool) -> Table:
    result, total = (
        table("Passes (wall time)", "Pass", "Stage", ">Time", ">Share", "", ">Nodes"),
        passes.elapsed(run) or 1,
    )

    def add(name: str, stage: str, seconds: float, nodes: str = "") -> None:
        add_row(
            result, name, stage, units.seconds(seconds), units.percent(seconds / total), bar(seconds / total), nodes
        )

    def walk(nodes: Sequence[passes.PassNode], depth: int) -> Iterator[tuple[int, passes.PassNode]]:
        for node in nodes:
            yield depth, node
            yield from walk(node.children, depth + 1)

    small = []
    for depth, node in walk(passes.pass_tree(run), 0):
        span = node.span
        if everything or span.seconds >= total * _PASS_SHARE_SHOWN:
            counts = (
                "" if None in (span.nodes_before, span.nodes_after) else f"{span.nodes_before:,} → {span.nodes_after:,}"
            )
            add("  " * depth + span.name, stage_name(span.stage), span.seconds, counts)
        elif depth == 0:
            small.append(span.seconds)
    if small:
        add(units.counted(len(small), "shorter pass", "shorter passes"), "", sum(small))
    add("outside any pass", "", passes.remainder(run))
    return result


def _building(stages: Bars) -> Table:
    result, total = (
        table("Kernel building (worker time, summed over parallel processes)", "Back-end stage", ">Time", ""),
        sum(each.value for each in stages.bars),
    )
    for stage in stages.bars:
        add_row(result, stage.name, stage.caption, bar(stage.value / total))
    return result


def _kernels(run: Run, everything: bool) -> Table:
    total, summaries = kernels.kernel_sum_us(run), kernels.kernel_summaries(run)
    title = f"Kernels ({units.counted(len(run.launches), 'launch', 'launches')}"
    title += ")" if total is None else f", {units.microseconds(total)} in total)"
    result = table(title, "Kernel", ">Launches", ">Time", ">Share", ">Configs", ">Tuning gain", "Winner")
    for summary in summaries if everything else summaries[:_KERNEL_ROWS]:
        problem, gain = summary.problem, summary.gain_us
        name = f"{summary.label} [{problem.id}]" if everything else summary.label
        figures = units.microseconds(summary.time_us), units.percent(summary.share), len(problem.candidates)
        add_row(
            result,
            name,
            launches_cell(summary),
            *figures,
            units.microseconds(gain) if gain else "",
            problem.winner and problem.winner.config,
        )
    if not everything and len(summaries) > _KERNEL_ROWS:
        add_row(result, f"{len(summaries) - _KERNEL_ROWS} more (--all)")
    return result


def _skips(run: Run) -> Table:
    result = table("Skipped configs", "Reason", "Outcome", ">Count", ">Worker time", "For example")
    for kind, skips in kernels.skips_by_kind(run).items():
        (problem, first), seconds = skips[0], sum(candidate.cost_s for _, candidate in skips)
        outcomes = ", ".join(dict.fromkeys(candidate.outcome for _, candidate in skips))
        add_row(result, kind, outcomes, f"{len(skips):,}", units.seconds(seconds), f"{problem.name}: {first.reason}")
    return result


def _every_skip(run: Run) -> Table:
    result = table("Skipped configs", "Kernel", "Config", "Outcome", ">Worker time", "Reason")
    for problem, candidate in kernels.skipped(run):
        add_row(
            result, problem.name, candidate.config, candidate.outcome, units.seconds(candidate.cost_s), candidate.reason
        )
    return result


def _tradeoff(runs: Sequence[Run], among_others: bool) -> Table:
    work = " · ".join(filter(None, [runs[0].model_name, facts.sizes(runs[0])])) if among_others else ""
    title = f"Compile time against latency: {work}" if work else "Compile time against latency"
    result = table(title, "Mode", ">Compile time", ">Latency", "Verification", ">Error", "When it pays off")
    measured = tradeoff.points(runs)
    for point, worth in tradeoff_advice.worth(measured).items():
        compile_s = units.seconds(point.compile_s)
        if len(point.runs) > 1:
            compile_s += f" ({' to '.join(map(units.seconds, point.compile_range))} in {len(point.runs)} runs)"
        noise = f" ± {units.microseconds(point.noise_us)}" if point.noise_us else ""
        latency, error = units.microseconds(point.latency_us) + noise, point.error and f"{point.error:.2g}"
        add_row(result, point.name, compile_s, latency, _verdict(point.worst_verified), error, worth)
    for run, name in zip(runs, run_names(runs), strict=True):
        if not any(point.holds(run) for point in measured):
            figures = units.seconds(run.compile_s), facts.latency(run.latency)
            add_row(result, name, *figures, _verdict(run))
    return result


def _verdict(run: Run) -> Text:
    return plain(facts.outcome_of_check(run), _verdict_style(run))


def _verdict_style(run: Run) -> str:
    """Returns the style of a run's verdict. A check that could not run looks like a failure."""
    return _VERDICT_STYLES[Verdict.FAILED if run.verification.empty else run.verification.status]
