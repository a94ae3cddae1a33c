"""The figures of a run. A bar's or a dot's key is what a click on it selects."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from passlens.profile import facts, kernels, passes, roofline, tradeoff, units
from passlens.profile.record import Candidate, Outcome, Problem, Run, Span, Stage
from passlens_app.window import theme
from passlens_app.window.document import Selection
from passlens_app.window.figures.bars import Bar, Bars
from passlens_app.window.figures.canvas import time_unit
from passlens_app.window.figures.scatter import Axis, Dot, Line, Scatter

_LABELLED_DOTS = 4
_WIDE = 5  # the ratio between an axis's ends from which it is logarithmic
_NO_SIZES = "No kernel of this run is known to do arithmetic."
NO_BENCHMARKS = "Eager mode benchmarks nothing. Compile in balanced mode to compare candidates."


def _time_bars(title: str, axis: str, bars: Sequence[Bar], empty: str, caption: str = "") -> Bars:
    """The bars' values are seconds."""
    unit, factor = time_unit(max((bar.value for bar in bars), default=1))
    scaled = [replace(bar, value=bar.value * factor, error=bar.error * factor) for bar in bars]
    return Bars(title, f"{axis} ({unit})", scaled, notice="" if bars else empty, caption=caption)


def _wall_bar(total: float, key: object, name: str, stage: Stage, seconds: float) -> Bar:
    return Bar(key, name, seconds, theme.STAGES[stage], f"{units.seconds(seconds)} · {units.percent(seconds / total)}")


def stages(run: Run) -> Bars:
    top, total = passes.pass_tree(run), passes.elapsed(run) or 1
    longest = {node.span.stage: node.span.id for node in sorted(top, key=lambda node: node.span.seconds)}
    by_stage = passes.stage_seconds(top)
    bars = [_wall_bar(total, Selection(longest[stage]), stage, stage, time) for stage, time in by_stage.items()]
    return _time_bars("Compile time by stage", "wall time", bars, "No pass was recorded.")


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
    return _time_bars("Compile time by pass", "wall time", bars, "No pass was recorded.", caption)


def kernel_times(run: Run) -> Bars:
    """Of a run that was not timed, the build times: those are real."""
    rows = kernels.kernel_summaries(run)
    bars = [
        Bar(
            Selection(problem=row.problem.id),
            row.problem.name,
            row.time_us / 1e6,
            theme.BLUE,
            f"{units.microseconds(row.time_us)} · {units.percent(row.share or 0)}",
        )
        for row in rows
        if row.time_us is not None
    ]
    costs = [(cost, p) for p in run.problems if (cost := sum(c.compile_s or 0 for c in p.candidates))]
    if bars or not costs:
        caption = "Measured time of all launches of each kernel in one inference, and its share of their sum."
        return _time_bars("Inference time by kernel", "all launches", bars, facts.why_untimed(run), caption)
    bars = [
        Bar(Selection(problem=problem.id), problem.name, cost, theme.STAGES[Stage.BUILD], units.seconds(cost))
        for cost, problem in sorted(costs, key=lambda pair: -pair[0])
    ]
    return _time_bars("Build time by kernel", "worker time", bars, "", facts.why_untimed(run))


_SPELLED_OUT = ("persist", "peel", "strip")  # their initials stand for other fields elsewhere


def short_config(config: str) -> str:
    """The details have the whole string; on an axis each field's initial has to do, unless another can have it."""
    if not re.fullmatch(r"v\d+:(\w+=\w+,?)+", config):
        return config
    fields: dict[str, str] = {}
    for name, value in re.findall(r"(\w+)=(\w+)", config):
        fields[name if name[0] in fields or name in _SPELLED_OUT else name[0]] = value
    return " ".join(name + value for name, value in fields.items())


def marks(candidate: Candidate) -> list[str]:
    """One that was never timed has won nothing."""
    chosen = "chosen" if candidate.outcome is Outcome.UNMEASURED else "winner"
    return [chosen] * candidate.selected + ["eager pick"] * candidate.heuristic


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
        colour = theme.BLUE if candidate.selected else theme.GREEN if candidate.heuristic else theme.SKY
        return Bar(
            Selection(None, problem.id, candidate.config),
            short_config(candidate.config),
            seconds or 0,
            colour if timed else theme.STAGES[Stage.BUILD],
            caption,
            ((candidate.timing and candidate.timing.noise) or 0) / 1e6,
            "\n".join(filter(None, [candidate.config, caption, candidate.reason])),
            pinned=candidate.heuristic,
        )

    eager = run.mode == "eager" and not timed
    bars = [bar(candidate) for candidate in ranked] if timed or any(c.compile_s for c in ranked) else []
    return _time_bars(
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
            theme.BLUE if gain > 0 else theme.GREY,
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
            theme.BLUE if kernel.problem.family in ("matmul", "attention") else theme.PINK,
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
        lines.append(Line(name, corners, theme.ORANGE))
    return Scatter(
        "Roofline" if roof else "Roofline (ceilings not measured)",
        Axis("arithmetic intensity (FLOP/B)", log=True),
        Axis(unit, log=True),
        dots,
        lines,
        caption="Blue dots are matrix products; size is the share of an inference. The ceilings are those of a large "
        "product and a large copy. A kernel whose data stays in a cache can pass the memory ceiling.",
    )


def skips_by_reason(run: Run) -> Bars:
    """A bar's key is a text by which to filter for its configs."""
    bars, groups = [], kernels.skips_by_reason(run)
    mixed = any(group.outcome is not Outcome.PRUNED for group in groups)
    for group in groups:
        outcome = group.outcome.replace("_", " ")
        caption = f"{group.count:,}" + " pruned" * (mixed and group.outcome is Outcome.PRUNED)
        caption += f" · {units.seconds(group.seconds)}" if group.seconds else ""
        name = group.reason if group.outcome is Outcome.PRUNED else f"{outcome}: {group.reason}".removesuffix(": ")
        words = max(group.reason.split("…"), key=len).strip() or outcome
        bars.append(Bar(words, name or outcome, group.count, theme.OUTCOMES[group.outcome], caption))
    return Bars(
        "Skipped configs by reason",
        "configs" if mixed else "pruned configs",
        sorted(bars, key=lambda bar: -bar.value),
        notice="" if bars else "No config was skipped.",
        caption="Configs that were thrown away, and the worker time that they cost. A pruned one is never built.",
    )


def skips_by_problem(run: Run) -> Bars:
    bars = []
    for problem in run.problems:
        if skips := [candidate for candidate in problem.candidates if candidate.outcome.skipped]:
            cost, [(usual, _)] = sum(c.cost_s for c in skips), Counter(c.outcome for c in skips).most_common(1)
            caption = f"{len(skips)} of {len(problem.candidates)}" + (f" · {units.seconds(cost)}" if cost else "")
            bars.append(Bar(Selection(problem=problem.id), problem.name, len(skips), theme.OUTCOMES[usual], caption))
    return Bars(
        "Skipped configs by problem",
        "configs",
        sorted(bars, key=lambda bar: -bar.value),
        notice="" if bars else "No config was skipped.",
        caption="Configs that were thrown away, in the colour of each problem's commonest reason.",
    )


def compile_times(runs: Sequence[Run]) -> Bars:
    """All that is left of the tradeoff where no latency was measured."""
    bars = [
        Bar(None, name, run.compile_s, theme.MODES.get(run.mode, theme.GREY), units.seconds(run.compile_s))
        for run, name in zip(runs, facts.run_names(runs), strict=True)
        if run.compile_s is not None
    ]
    why = facts.why_untimed(runs[-1])
    return _time_bars("Compile time (latency not measured)", "wall time", bars, why, why)


def tradeoff_figure(runs: Sequence[Run], reference: bool = True, estimate: bool = True) -> Scatter | Bars:
    """A dot's key is its place among the points."""
    measured = tradeoff.points(runs)
    if not measured:
        return compile_times(runs)
    unit, factor = time_unit(min(point.latency_us for point in measured) / 1e6)
    factor /= 1e6
    dots = []
    for number, point in enumerate(measured):
        text = f"{point.name} · {units.microseconds(point.latency_us)} · {facts.verdict(point.verdict)}"
        tip = f"{text}\ncompiled in {units.seconds(point.compile_s)}, {units.counted(len(point.runs), 'run')}"
        colour, place = theme.MODES.get(point.run.mode, theme.GREY), (point.compile_s, point.latency_us * factor)
        dots.append(Dot(number, *place, colour, tip, text, 6, point.compile_range, point.noise_us * factor))
    lines = []
    if len(front := tradeoff.pareto_front(measured)) > 1:
        lines.append(Line("Pareto front", [(p.compile_s, p.latency_us * factor) for p in front], theme.GREY))
    if curve := tradeoff.estimated_curve(measured) if estimate else []:
        lines.append(Line("estimate, from the tuner's history", [(x, y * factor) for x, y in curve], theme.PINK, True))
    times, latencies = [dot.x for dot in dots] + [x for x, _ in curve[:1]], [dot.y for dot in dots]
    if reference and (peer := next((run.reference_latency for run in runs if run.reference_latency), None)):
        name, level = f"ONNX Runtime on the CPU: {units.microseconds(peer.median)}", peer.median * factor
        if level > _WIDE * max(latencies):  # drawn, it would flatten the differences between the modes
            lines.append(Line(f"{name}, off the scale", [], theme.ORANGE))
        else:
            lines.append(Line(name, [(min(times) * 0.9, level), (max(times) * 1.1, level)], theme.ORANGE))
    wide, tall = (max(values) > _WIDE * min(values) for values in (times, latencies))
    return Scatter(
        "Compile time against latency",
        Axis(f"compile time (s{', log scale' * wide})", wide),
        Axis(f"latency ({unit}{', log scale' * tall})", tall, from_zero=False),
        dots,
        lines,
        caption="Dots are measured; whiskers are the latency's noise, and the range of repeated compiles."
        + " The dashed curve is an estimate of tuning that stops early." * bool(curve),
    )
