"""Prints one run's figures and tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from passlens.descriptions.stages import stage_name
from passlens.profile.analysis import kernels, passes
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.analysis.prompt import inference_noun, step_and_prompt
from passlens.profile.analysis.repeated_blocks import costliest_layers
from passlens.profile.record import Origin, Run, RunState, Verdict
from passlens.profile.text import facts, units
from passlens.profile.text.generation import generation_facts, step_text
from passlens.profile.text.precision import kept_layers
from passlens_app.presentation.configs import CandidateItem
from passlens_app.presentation.figures import Bars
from passlens_app.presentation.generation import step_listing
from passlens_app.presentation.headline import distinct_kernels
from passlens_app.presentation.kernels import launches_cell
from passlens_app.presentation.machine_code import MACHINE_CODE, MACHINE_CODE_TITLE, winners_and_eager_picks
from passlens_app.presentation.passes import build_by_stage
from passlens_app.presentation.sizes import SIZE_COLUMNS, SIZES_TITLE
from passlens_app.presentation.tables import Listing
from passlens_app.presentation.variants import VARIANTS
from passlens_app.terminal.bounds import print_bounds
from passlens_app.terminal.frames import frames_table, phases_table
from passlens_app.terminal.segments import segments_table
from passlens_app.terminal.text import add_left_out, add_row, bar, plain, table, table_of

_KERNEL_ROWS = 12
_PARTS_NAMED, _SHARE_NAMED = 2, 0.1
_PASS_SHARE_SHOWN = 0.005
_VERDICT_STYLES = {
    Verdict.PASSED: "green",
    Verdict.FAILED: "bold red",
    Verdict.NOT_RUN: "yellow",
    Verdict.INCONCLUSIVE: "yellow",
}


def print_tables(out: Console, run: Run, runs: Sequence[Run], everything: bool) -> None:
    """Prints a run's segments, passes, kernels, variants and skipped configs."""
    if run.segments:
        out.print(segments_table(run.segments))
    if run.frames:
        out.print(frames_table(run, everything))
    out.print(phases_table(run) if run.frames and not everything else _passes(run, everything))
    if (stages := build_by_stage(run)).bars:
        out.print(_building(stages))
    for each in step_and_prompt(run):
        if each.problems:
            out.print(_kernels(each, everything))
        print_bounds(out, each, runs, everything)
    if built := winners_and_eager_picks(run):
        out.print(_machine_code(built, everything))
    if run.variants:
        out.print(table_of("Variants of the model", VARIANTS, run.variants))
    if kernels.skipped(run):
        out.print(_every_skip(run) if everything else _skips(run))


def print_heading(out: Console, run: Run, name: str) -> None:
    parts = dict.fromkeys(filter(None, [run.model_name, *name.split(" · "), run.target]))
    out.rule(plain(" · ".join(parts), "bold"), align="left")


def figures(run: Run, details: bool) -> Table:
    """Returns what was run and what it measured. Without `details`, it also says where most of the time went."""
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
    if export_s := facts.export_s(run):
        add_row(grid, "ONNX export", f"{units.seconds(export_s)}, apart from the compile time")
    cache = "" if run.origin is Origin.LOG else f" ({run.cache} cache)"
    compile_time = plain(units.seconds(run.compile_s) + cache, "bold")
    add_row(grid, "Compile time", Text.assemble(compile_time, plain("" if details else _longest_stages(run))))
    for name, text in generation_facts(run):
        add_row(grid, name, text)
    latency, slowest = plain(facts.latency(run.latency), "bold"), "" if details else _slowest_parts(run)
    if run.generation and run.latency:
        slowest = f" for {step_text(run.generation)}{slowest}"
    add_row(
        grid,
        "Latency",
        Text.assemble(latency, plain(slowest if run.latency else slowest and f"; kernel time{slowest}")),
    )
    add_row(grid, "Verification", plain(facts.verification(run), verdict_style(run)))
    if kept := kept_layers(run):
        add_row(grid, "Kept in float32", kept)
    for name, text in _more_figures(run) if details else ():
        add_row(grid, name, text)
    return grid


def _more_figures(run: Run) -> Iterator[tuple[str, str]]:
    if rate := facts.rate(run):
        yield "Serving", ", ".join(filter(None, [rate, facts.serving(run)]))
    if before := facts.before_compile(run):
        yield "Before the compile", before
    if after := passes.after_compile(run):
        steps = ", ".join(f"{name} {units.seconds(seconds)}" for name, seconds in after.items())
        yield "After the compile", f"{units.seconds(sum(after.values()))}: {steps}"
    candidates = units.counted(kernels.candidate_count(run), "candidate")
    if run.reports_tuning or kernels.candidate_count(run):
        yield "Tuning", f"{distinct_kernels(run)}, {candidates}, {len(kernels.skipped(run)):,} skipped"
    if run.reference_latency:
        yield "For reference", f"ONNX Runtime on the CPU takes {facts.latency(run.reference_latency)}"


def _longest_stages(run: Run) -> str:
    total = passes.elapsed(run)
    return _shares([(stage_name(part.stage), part.seconds / total) for part in passes.stage_parts(run) if total])


def _slowest_parts(run: Run) -> str:
    """Names the slowest layers, or the slowest kernels of a model that has no modules."""
    tree = layer_tree(run)
    if tree.has_modules or tree.hosted:
        return _shares([(tree.short_name(layer), tree.share(layer) or 0) for layer in costliest_layers(tree)])
    return _shares([(row.label, row.share or 0) for row in kernels.kernel_summaries(run)])


def _shares(parts: Sequence[tuple[str, float]]) -> str:
    largest = sorted((part for part in parts if part[1] >= _SHARE_NAMED), key=lambda part: -part[1])[:_PARTS_NAMED]
    return ": " + ", ".join(f"{name} {share:.0%}" for name, share in largest) if largest else ""


def size_tables(run: Run) -> list[Table]:
    """Returns the table of latency against size, or against position, if the run was timed at several."""
    listings = Listing(SIZES_TITLE, SIZE_COLUMNS, run.by_size), step_listing(run)
    return [table_of(each.title, each.columns, each.items) for each in listings if each.items]


def _machine_code(built: Sequence[CandidateItem], everything: bool) -> Table:
    """Returns the table of the costliest kernels' winners, or of all winners and eager picks."""
    shown = built if everything else [each for each in built if each.candidate.selected][:_KERNEL_ROWS]
    columns = Listing(MACHINE_CODE_TITLE, MACHINE_CODE, shown).used_columns(shown)
    return table_of(MACHINE_CODE_TITLE, [each for each in columns if everything or each.title != "Candidate"], shown)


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
        table("Kernel building (worker time, summed over parallel processes)", "Build step", ">Time", ""),
        sum(each.value for each in stages.bars),
    )
    for stage in stages.bars:
        add_row(result, stage.name, stage.caption, bar(stage.value / total))
    return result


def _kernels(run: Run, everything: bool) -> Table:
    total, summaries = kernels.kernel_sum_us(run), kernels.kernel_summaries(run)
    if run.generation and not everything:
        summaries = [summary for summary in summaries if summary.launches]
    title = f"Kernels of one {inference_noun(run)}" if run.generation else "Kernels"
    title += f" ({units.counted(len(run.launches), 'launch', 'launches')}"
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
    if not everything:
        add_left_out(result, len(summaries) - _KERNEL_ROWS)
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


def verdict_style(run: Run) -> str:
    """Returns the style of a run's verdict. A check that could not run looks like a failure."""
    return _VERDICT_STYLES[Verdict.FAILED if run.verification.empty else run.verification.status]
