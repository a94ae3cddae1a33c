"""What runs, and what tuning bought: the figures and tables."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.profile import facts, kernels, roofline, units
from passlens.profile.record import (
    Candidate,
    Problem,
    Run,
    Stage,
)
from passlens_app.presentation import colours
from passlens_app.presentation.configs import marks, short_config
from passlens_app.presentation.figures import (
    Axis,
    Bar,
    Bars,
    Dot,
    Line,
    Scatter,
    time_bars,
    time_unit,
)
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row

_LABELLED_DOTS = 4

_NO_SIZES = "No kernel of this run is known to do arithmetic."

NO_BENCHMARKS = "Eager mode benchmarks nothing. Compile in balanced mode to compare candidates."

KERNELS = (
    Column("Problem", lambda row: row.problem.name),
    Column("Kernel", lambda row: row.problem.kernel, 15),
    Column("Launches", lambda row: row.launches, 8, str),
    Column("Time", lambda row: row.time_us, 11, units.microseconds, missing=units.NOT_MEASURED),
    Column("Share", lambda row: row.share, 7, units.percent, lambda row: (row.share or 0, colours.BLUE)),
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


def kernel_rows(run: Run) -> list[Row]:
    return [Row(Selection(problem=row.problem.id), row) for row in kernels.kernel_summaries(run)]


def candidate_rows(problem: Problem) -> list[Row]:
    return [Row(Selection(None, problem.id, c.config), c) for c in kernels.ranked_candidates(problem)]


def kernel_times(run: Run) -> Bars:
    """Of a run that was not timed, the build times: those are real."""
    rows = kernels.kernel_summaries(run)
    bars = [
        Bar(
            Selection(problem=row.problem.id),
            row.problem.name,
            row.time_us / 1e6,
            colours.BLUE,
            f"{units.microseconds(row.time_us)} · {units.percent(row.share or 0)}",
        )
        for row in rows
        if row.time_us is not None
    ]
    costs = [(cost, p) for p in run.problems if (cost := sum(c.compile_s or 0 for c in p.candidates))]
    if bars or not costs:
        caption = "Measured time of all launches of each kernel in one inference, and its share of their sum."
        return time_bars("Inference time by kernel", "all launches", bars, facts.why_untimed(run), caption)
    bars = [
        Bar(Selection(problem=problem.id), problem.name, cost, colours.STAGES[Stage.BUILD], units.seconds(cost))
        for cost, problem in sorted(costs, key=lambda pair: -pair[0])
    ]
    return time_bars("Build time by kernel", "worker time", bars, "", facts.why_untimed(run))


def candidates(run: Run, problem: Problem) -> Bars:
    ranked = kernels.ranked_candidates(problem)
    timed = any(candidate.timing for candidate in ranked)

    def bar(candidate: Candidate) -> Bar:
        if timed:
            seconds = None if candidate.time_us is None else candidate.time_us / 1e6
        else:
            seconds = None if candidate.outcome.skipped else candidate.compile_s
        figure = candidate.outcome.replace("_", " ") if seconds is None else units.seconds(seconds)
        caption = " · ".join([figure, *marks(candidate)])
        colour = colours.BLUE if candidate.selected else colours.GREEN if candidate.heuristic else colours.SKY
        return Bar(
            Selection(None, problem.id, candidate.config),
            short_config(candidate.config),
            seconds or 0,
            colour if timed else colours.STAGES[Stage.BUILD],
            caption,
            ((candidate.timing and candidate.timing.noise) or 0) / 1e6,
            "\n".join(filter(None, [candidate.config, caption, candidate.reason])),
            pinned=candidate.heuristic,
        )

    eager = run.mode == "eager" and not timed
    bars = [bar(candidate) for candidate in ranked] if timed or any(c.compile_s for c in ranked) else []
    return time_bars(
        f"Candidates of {problem.name}",
        "one launch" if timed else "not benchmarked: time to build",
        [] if eager else bars,
        NO_BENCHMARKS if eager else facts.why_untimed(run) if ranked else "No candidate of this kernel is known.",
        "Each config's median time; a whisker is the noise between rounds, where there were several." * timed,
    )


def tuning_return(run: Run) -> Scatter:
    rows = [(row, gain) for row in kernels.kernel_summaries(run) if (gain := row.gain_us) is not None]
    rows.sort(key=lambda pair: -pair[1])
    unit, factor = time_unit(rows[0][1] / 1e6 if rows else 0)
    dots = [
        Dot(
            Selection(problem=row.problem.id),
            row.tuning_s,
            gain * factor / 1e6,
            colours.BLUE if gain > 0 else colours.GREY,
            f"{row.problem.name}\n{units.seconds(row.tuning_s)} spent, {units.microseconds(gain)} gained",
            row.problem.name * (rank < _LABELLED_DOTS and gain > 0),
        )
        for rank, (row, gain) in enumerate(rows)
    ]
    return Scatter(
        "What tuning bought",
        Axis("worker time spent tuning (s)"),
        Axis(f"gain in an inference ({unit})"),
        dots,
        notice="" if dots else NO_BENCHMARKS if run.mode == "eager" else facts.why_untimed(run),
        caption="One dot for each problem: the winner against the eager pick, by the tuner's own timings.",
    )


def roofline_figure(run: Run, runs: Sequence[Run]) -> Scatter:
    placed, roof = roofline.placed_kernels(run), roofline.ceilings(run, runs)
    if not placed:
        return Scatter("Roofline", notice=_NO_SIZES if kernels.kernel_sum_us(run) else facts.why_untimed(run))
    unit, scale = ("TFLOP/s", 1e12) if max(kernel.flops for kernel in placed) > 2e12 else ("GFLOP/s", 1e9)
    dots = [
        Dot(
            Selection(problem=kernel.problem.id),
            kernel.intensity,
            kernel.flops / scale,
            colours.BLUE if kernel.problem.family in ("matmul", "attention") else colours.PINK,
            f"{kernel.problem.name}\n{units.rate(kernel.flops, 'FLOP')}, {units.significant(kernel.intensity)} FLOP/B",
            kernel.problem.name * (rank == 0),
            3 + 9 * kernel.share**0.5,
        )
        for rank, kernel in enumerate(placed)
    ]
    lines = []
    if roof:
        reach = [roof.ridge / 2, roof.ridge * 2, *(kernel.intensity for kernel in placed)]
        corners = [(at, roof.attainable(at) / scale) for at in (min(reach), roof.ridge, max(reach))]
        name = f"measured ceilings: {units.rate(roof.bytes_per_s, 'B')}, {units.rate(roof.flops, 'FLOP')}"
        lines.append(Line(name, corners, colours.ORANGE))
    return Scatter(
        "Roofline" if roof else "Roofline (ceilings not measured)",
        Axis("arithmetic intensity (FLOP/B)", log=True),
        Axis(unit, log=True),
        dots,
        lines,
        caption="Blue dots are matrix products; size is the share of an inference. The ceilings are those of a large "
        "product and a large copy. A kernel whose data stays in a cache can pass the memory ceiling.",
    )
