"""A profile as tables."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from passlens.profile import kernels, passes, tradeoff, units
from passlens.profile.record import Profile, Run, RunState, Timing, Verdict
from passlens_app.terminal.text import add_row, bar, plain, table

_KERNEL_ROWS = 12
_PASS_SHARE_SHOWN = 0.005
_VERDICT_STYLES = {Verdict.PASSED: "green", Verdict.FAILED: "bold red", Verdict.NOT_RUN: "yellow"}


def print_profile(out: Console, profile: Profile, everything: bool = False) -> None:
    for run in profile.runs:
        out.rule(plain(f"{run.model.name + ' · ' if run.model else ''}{run.mode} · {run.target}", "bold"), align="left")
        out.print(_headline(run), "")
        out.print(_passes(run, everything))
        if run.problems:
            out.print(_kernels(run, everything))
        if kernels.skipped(run):
            out.print(_every_skip(run) if everything else _skips(run))
    if len(profile.runs) > 1:
        out.print(_tradeoff(profile.runs))


def _latency(timing: Timing | None) -> str:
    if timing is None:
        return units.NOT_MEASURED
    return units.microseconds(timing.median) + (
        "" if timing.noise is None else f" ± {units.microseconds(timing.noise)}"
    )


def _verdict(run: Run, explained: bool = False) -> Text:
    verification = run.verification
    text = plain(verification.status.replace("_", " "), _VERDICT_STYLES[verification.status])
    errors = [check.relative_l2 for check in verification.outputs if check.relative_l2 is not None]
    if explained and verification.reference:
        text = Text.assemble(text, plain(f" against {verification.reference}"))
    if explained and verification.message:
        return Text.assemble(text, plain(f": {verification.message}"))
    if explained and errors:
        return Text.assemble(text, f", relative L2 error {max(errors):.2g} (limit {verification.outputs[0].limit:g})")
    return text


def _headline(run: Run) -> Table:
    grid = Table.grid(padding=(0, 2))
    if run.hardware:
        chosen = " (chosen by auto)" * (run.options.get("target") == "auto")
        add_row(
            grid,
            "Device",
            f"{run.hardware.device or 'none: compile only'}{chosen}, {run.options.get('precision')} precision",
        )
    if run.state is not RunState.FINISHED:
        add_row(grid, "State", plain(f"{run.state}{': ' + run.error if run.error else ''}", "yellow"))
    add_row(grid, "Compile time", plain(f"{units.seconds(run.compile_s)} ({run.cache} cache)", "bold"))
    add_row(grid, "Latency", plain(_latency(run.latency), "bold"))
    add_row(grid, "Verification", _verdict(run, explained=True))
    candidates = units.counted(sum(len(problem.candidates) for problem in run.problems), "candidate")
    add_row(
        grid,
        "Tuning",
        f"{units.counted(len(run.problems), 'problem')}, {candidates}, {len(kernels.skipped(run)):,} skipped",
    )
    if run.reference_latency:
        add_row(grid, "For reference", f"ONNX Runtime on the CPU takes {_latency(run.reference_latency)}")
    return grid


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
            counts = "" if span.nodes_after is None else f"{span.nodes_before:,} → {span.nodes_after:,}"
            add("  " * depth + span.name, span.stage, span.seconds, counts)
        elif depth == 0:
            small.append(span.seconds)
    if small:
        add(units.counted(len(small), "shorter pass", "shorter passes"), "", sum(small))
    add("outside any pass", "", passes.remainder(run))
    return result


def _kernels(run: Run, everything: bool) -> Table:
    total, summaries = kernels.kernel_sum_us(run), kernels.kernel_summaries(run)
    title = f"Kernels ({units.counted(len(run.launches), 'launch', 'launches')}"
    title += ")" if total is None else f", {units.microseconds(total)} in sum)"
    result = table(title, "Problem", ">Launches", ">Time", ">Share", ">Configs", ">Tuning gain", "Winner")
    for summary in summaries if everything else summaries[:_KERNEL_ROWS]:
        problem, gain = summary.problem, summary.gain_us
        name = f"{problem.name} [{problem.id}]" if everything else problem.name
        figures = units.microseconds(summary.time_us), units.percent(summary.share), len(problem.candidates)
        add_row(
            result,
            name,
            summary.launches,
            *figures,
            units.microseconds(gain) if gain else "",
            problem.winner and problem.winner.config,
        )
    if not everything and len(summaries) > _KERNEL_ROWS:
        add_row(result, f"{len(summaries) - _KERNEL_ROWS} more (--all)")
    return result


def _skips(run: Run) -> Table:
    result = table("Skipped configs", "Outcome", ">Count", ">Worker time", "For example")
    for outcome, (count, seconds) in kernels.skips_by_outcome(run).items():
        problem, candidate = next(pair for pair in kernels.skipped(run) if pair[1].outcome is outcome)
        add_row(result, outcome, f"{count:,}", units.seconds(seconds), f"{problem.name}: {candidate.reason}")
    return result


def _every_skip(run: Run) -> Table:
    result = table("Skipped configs", "Problem", "Config", "Outcome", ">Worker time", "Reason")
    for problem, candidate in kernels.skipped(run):
        add_row(
            result, problem.name, candidate.config, candidate.outcome, units.seconds(candidate.cost_s), candidate.reason
        )
    return result


def _tradeoff(runs: Sequence[Run]) -> Table:
    result = table("Compile time against latency", "Mode", ">Compile time", ">Latency", "Verification", "Worth it")
    measured = tradeoff.points(runs)
    front = tradeoff.pareto_front(measured)
    advice = {id(point.run): "no: no faster than a shorter compile, beyond noise" for point in measured}
    advice |= {
        id(point.run): "no: its results are wrong"
        for point in measured
        if point.run.verification.status is Verdict.FAILED
    }
    advice |= {id(point.run): "the shortest compile" for point in front[:1]}
    for quick, slow in itertools.pairwise(front):
        advice[id(slow.run)] = (
            f"from {units.significant(tradeoff.break_even(quick, slow) or 0)} inferences, against {quick.run.mode}"
        )
    for run in runs:
        add_row(
            result, run.mode, units.seconds(run.compile_s), _latency(run.latency), _verdict(run), advice.get(id(run))
        )
    return result
