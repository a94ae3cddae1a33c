"""Builds a run's headline tiles and its one-line summary."""

from __future__ import annotations

from passlens.profile.analysis import kernels, passes, segments
from passlens.profile.analysis.deployment import throughput
from passlens.profile.record import Generation, Origin, Run, RunState, Verdict
from passlens.profile.text import facts, units
from passlens.profile.text.generation import prompt_text
from passlens.profile.text.ranges import sizes_text
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Tile, Tiles


def headline(run: Run) -> Tiles:
    times = _generation(run, run.generation) if run.generation and run.latency else [_latency(run)]
    return Tiles("Headline figures", [_compile_time(run), *times, _verification(run), _candidates(run)])


def _compile_time(run: Run) -> Tile:
    elapsed = units.seconds(passes.elapsed(run))
    if run.origin is Origin.LOG and run.compile_s is None:
        value, note = "unknown", f"passes: {elapsed}" if run.spans else ""
    elif run.origin is Origin.LOG:
        value, note = elapsed, "from a log"
    elif run.compile_s is None:
        value, note = elapsed, "so far" if run.state is RunState.RUNNING else run.state
    else:
        value, note = elapsed, f"{run.label}, {run.cache} cache"
    if export_s := facts.export_s(run):
        note += f" · export {units.seconds(export_s)} more"
    return Tile("Compile time", value, note, view="Passes")


def _latency(run: Run) -> Tile:
    notes = []
    if run.latency is None:
        value = "unknown" if run.origin is Origin.LOG else units.NOT_MEASURED
        if run.state is RunState.RUNNING and not run.compile_only:
            value = "to come"
    else:
        value = units.microseconds(run.latency_us)
        if noise := run.latency.noise:
            notes.append(f"± {units.microseconds(noise)}")
    if run.latency and run.verification.status is not Verdict.PASSED:
        notes.append(facts.verdict(run))
    elif run.latency and segments.on_host(run):
        notes.append(f"{units.microseconds(segments.host_us(run))} in ONNX Runtime")
    elif run.latency and run.ranges:
        notes.append(f"at {sizes_text(run.ranges.profiled)}")
    elif run.launches:
        notes.append(units.counted(len(run.launches), "launch", "launches"))
    return Tile("Latency", value, " · ".join(notes), view="Kernels")


def _generation(run: Run, generation: Generation) -> list[Tile]:
    first_us, step = generation.first_token_us, f"{units.microseconds(run.latency_us)} a step"
    where = f"at position {generation.position:,}" if run.verification.status is Verdict.PASSED else facts.verdict(run)
    return [
        Tile("First token", units.microseconds(first_us), f"for {prompt_text(generation)}", view="Layers"),
        Tile("Tokens a second", units.significant(throughput(run) or 0), f"{step} · {where}", view="Deploy"),
    ]


def _verification(run: Run) -> Tile:
    check = run.verification
    if check.message and check.outputs:
        note = check.message
    elif (error := check.error) is not None:
        note = f"error {error:.2g}, limit {check.outputs[0].limit:g}{facts.float_error(run)}"
    elif run.only_compiled:
        note = "compiled, but not run"
    else:
        note = check.message or facts.verdict(run)
    return Tile("Verification", facts.outcome_of_check(run), note, colours.of_check(run))


def _candidates(run: Run) -> Tile:
    if "tuning problems" in run.unknown and not kernels.candidate_count(run):
        return Tile("Candidates", "unknown", "not in the log" if run.origin is Origin.LOG else "not reported")
    note = f"{distinct_kernels(run)} · {len(kernels.skipped(run)):,} skipped"
    return Tile("Candidates", f"{kernels.candidate_count(run):,}", note, view="Skipped")


def distinct_kernels(run: Run) -> str:
    """Counts the tuning problems in words."""
    return units.counted(kernels.tuned_problem_count(run), facts.problem_noun(run))


def one_line(run: Run) -> str:
    """Summarises a run in one line, for the list of runs."""
    parts = [] if run.state is RunState.FINISHED or run.latency else [str(run.state)]
    if run.compile_s is not None:
        parts.append(units.seconds(run.compile_s))
    elif run.state is RunState.FINISHED:
        parts.append("compile time unknown")
    if run.latency:
        parts += (run.generation and facts.rate(run)) or units.microseconds(run.latency_us), facts.verdict(run)
    elif run.state is RunState.FINISHED and run.compile_only:
        parts.append("not verified or timed")
    elif run.state is RunState.FINISHED:
        parts.append("not timed" if run.verification.status is Verdict.NOT_RUN else facts.verdict(run))
    return " · ".join(parts)
