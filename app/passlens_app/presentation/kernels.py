"""Builds the Kernels view's charts and tables: kernel times, candidates and tuning gains."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.descriptions.configs import Fields
from passlens.profile.analysis import kernels
from passlens.profile.analysis.kernels import KernelSummary
from passlens.profile.analysis.prompt import inference_noun
from passlens.profile.record import Candidate, Problem, Run
from passlens.profile.text import facts, units
from passlens_app.presentation import colours
from passlens_app.presentation.configs import (
    CONFIG,
    CandidateItem,
    abbreviation_key,
    field_lines,
    marks,
    outcome_text,
    outcome_tip,
    short_config,
)
from passlens_app.presentation.figures import (
    Axis,
    Bar,
    Bars,
    PlotDot,
    ScatterPlot,
    Swatch,
    SwatchShape,
    lines_of,
    time_bars,
    time_unit,
)
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.machine_code import BUILD_COLUMNS
from passlens_app.presentation.meanings import field_meanings
from passlens_app.presentation.passes import WORKER_TIME, build_by_problem
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row

_LABELLED_DOTS = 4
_NO_BENCHMARKS = "Eager mode benchmarks nothing. Compile in balanced mode to compare candidates."
_WINNER, _EAGER_PICK, _OTHER = (
    Swatch("winner", colours.BLUE),
    Swatch("eager pick", colours.GREEN),
    Swatch("others", colours.MUTED),
)
_GAINED, _KEPT = (
    Swatch("a faster config", colours.BLUE, SwatchShape.DOT),
    Swatch("no gain", colours.GREY, SwatchShape.DOT),
)


def launches_text(row: KernelSummary) -> str:
    """Counts a kernel's launches in words, and explains why if one use takes several."""
    text = units.counted(row.launches, "launch", "launches") if row.launches else "no known launch"
    if row.launches_per_use == 1:
        return text
    text += f": {units.counted(row.problem.uses, 'use')} of {row.launches_per_use}"
    if rest := row.launches % row.problem.uses:
        text += f" and {rest} more"
    if row.is_split:
        text += ", because split-K needs extra launches to finish the sum and sometimes to zero-fill it"
    return text


def launches_cell(row: KernelSummary) -> str:
    if row.launches_per_use == 1:
        return str(row.launches or "")
    text, rest = f"{row.problem.uses} × {row.launches_per_use}", row.launches % row.problem.uses
    return f"{text} + {rest}" if rest else text


def _in_print(row: KernelSummary) -> str:
    if row.launches_per_use == 1:
        return launches_cell(row)
    return f"{row.launches} ({'split-K: ' if row.is_split else ''}{launches_cell(row)})"


def _change_in_model(tried: CandidateItem) -> float | None:
    """Returns the relative change in the model's latency when this candidate replaces the winner."""
    trial = tried.candidate.trial
    return trial.after_us / trial.before_us - 1 if trial and trial.before_us else None


def _trial_text(candidate: Candidate) -> str | None:
    return f"In the model, {facts.trial(candidate)}" if candidate.trial else None


@dataclass
class KernelRow(KernelSummary):
    layers: str


KERNELS = (
    Column("Kernel", lambda row: row.label, csv_title="Problem", meaning="The kernel's operation and sizes."),
    Column("Function", lambda row: row.problem.kernel or None, csv_title="Kernel", meaning="Its name in the code."),
    Column(
        "Launches", lambda row: row.launches or None, 8, str, screen=launches_cell, printed=_in_print, tip=launches_text
    ),
    Column(
        "Time",
        lambda row: row.time_us,
        11,
        units.microseconds,
        missing=units.NOT_MEASURED,
        meaning="The time of all its launches in one inference.",
    ),
    Column("Share", lambda row: row.share, 7, units.percent, lambda row: (row.share or 0, colours.BLUE)),
    Column("Configs", lambda row: len(row.problem.candidates), 7, str),
    Column(
        "Tuning", lambda row: row.tuning_s or None, 7, units.seconds, meaning=f"Time spent tuning it. {WORKER_TIME}"
    ),
    Column(
        "Gain",
        lambda row: row.gain_us,
        7,
        units.microseconds,
        meaning="Time that its winner saves per inference, compared with eager mode's pick.",
    ),
    Column("Layers", lambda row: row.layers or None),
)
CANDIDATES = (
    CONFIG,
    Column(
        "Outcome",
        lambda tried: ", ".join(marks(tried.candidate)) or outcome_text(tried.candidate.outcome),
        tip=outcome_tip,
    ),
    Column("Time", lambda tried: tried.candidate.time_us, 7, units.microseconds),
    Column("Noise", lambda tried: tried.candidate.timing and tried.candidate.timing.noise, 7, units.microseconds),
    Column("Build", lambda tried: tried.candidate.compile_s or None, 7, units.seconds),
    Column("Registers", lambda tried: tried.candidate.registers, 8, str),
    Column("Shared", lambda tried: tried.candidate.shared_bytes, 7, units.size, meaning="Shared memory per block."),
    Column("Spills", lambda tried: tried.candidate.spill_bytes, 6, units.size, meaning="Register spills."),
    Column(
        "In model",
        _change_in_model,
        8,
        "{:+z.1%}".format,
        tip=lambda tried: _trial_text(tried.candidate) or "",
        meaning="The change in the whole model's latency with this config in place of the winner.",
    ),
    *BUILD_COLUMNS,
)


def kernel_rows(run: Run) -> list[Row]:
    layers = Layers.of(run)
    return [
        Row(
            Selection(problem=row.problem.id),
            KernelRow(**vars(row), layers=layers.layers_in_brief(row.problem.id)),
            aliases=layers.aliases[row.problem.id],
        )
        for row in kernels.kernel_summaries(run)
    ]


def candidate_rows(run: Run, problem: Problem, label: str, aliases: str = "") -> list[Row]:
    meanings = field_meanings(run, problem)
    return [
        Row(
            Selection(problem=problem.id, config=candidate.config),
            CandidateItem(label, candidate, meanings),
            aliases=aliases,
        )
        for candidate in kernels.ranked_candidates(problem)
    ]


def kernels_summary(run: Run) -> str:
    rows, total = kernels.kernel_summaries(run), kernels.kernel_sum_us(run)
    # Another compiler also tunes problems that are not known to have become any kernel.
    launched = len(rows) if run.capabilities.problems_are_kernels else len({launch.problem for launch in run.launches})
    if run.generation:  # the others are the prompt's or the step's
        rows = [row for row in rows if row.launches]
        launched = len(rows)
    parts = [units.counted(launched, "distinct kernel")] if launched else []
    if run.launches:
        parts.append(units.counted(len(run.launches), "launch", "launches"))
    if len(rows) > launched:
        parts.append(f"{units.counted(len(rows) - launched, 'tuning problem')} with no known launch")
    text = ", ".join(parts)
    if total is not None and run.latency:
        text += f". Their times add up to {units.microseconds(total)}; "
        text += f"a whole {inference_noun(run)} takes {units.microseconds(run.latency.median)}"
    elif run.only_compiled:
        text += f". The model was compiled for {run.target} but not run, so its kernels' times in it are unknown"
    if split := next((row for row in rows if row.launches_per_use > 1), None):
        text += f". “{launches_cell(split)}” means uses × launches per use"
        text += ": split-K takes up to three" if split.is_split else ""
    return f"{text}."


def kernel_tip(layers: Layers, row: KernelSummary, *more: str) -> str:
    problem, names = row.problem, layers.layers_in_brief(row.problem.id)
    time = f"{units.microseconds(row.time_us)} · {units.percent(row.share or 0)}" if row.time_us is not None else None
    where = f"in {names}" if names else None
    return lines_of(
        row.label, *more, time, launches_text(row), problem.winner.config if problem.winner else None, where
    )


def kernel_times(run: Run) -> Bars:
    """Returns bars of inference time by kernel, or of build time if the run was not timed."""
    layers = Layers.of(run)
    bars = [
        Bar(
            Selection(problem=row.problem.id),
            row.label,
            row.time_us / 1e6,
            Swatch("", colours.BLUE),
            f"{units.microseconds(row.time_us)} · {units.percent(row.share or 0)}",
            tip=kernel_tip(layers, row),
        )
        for row in kernels.kernel_summaries(run)
        if row.time_us is not None
    ]
    if not bars and (builds := build_by_problem(run)).bars:
        return Bars("Build time by kernel", builds.axis, builds.bars, caption=facts.why_untimed(run))
    noun = inference_noun(run)
    caption = f"Measured time of all launches of each kernel in one {noun}, and its share of their sum."
    return time_bars(f"{noun.capitalize()} time by kernel", f"time per {noun}", bars, facts.why_untimed(run), caption)


def candidates(run: Run, problem: Problem) -> Bars:
    """Returns bars of a problem's candidates' times, or of their build times if none was benchmarked."""
    title, ranked = f"Candidates of {kernels.problem_labels(run)[problem.id]}", kernels.ranked_candidates(problem)
    meanings = field_meanings(run, problem)
    if any(candidate.timing for candidate in ranked):
        bars = [_candidate_bar(problem, each, each.time_us and each.time_us / 1e6, meanings) for each in ranked]
        caption = "Each config's median time. Error bars show the noise between timing rounds. "
        caption += _why_not_fastest(run, problem, ranked[0]) + abbreviation_key(each.config for each in ranked)
        return time_bars(title, "time per use", bars, "", caption.strip(), are_parts=False)
    if run.mode == "eager":
        return Bars(title, notice=_NO_BENCHMARKS)
    if not any(candidate.compile_s for candidate in ranked):
        return Bars(title, notice=facts.why_untimed(run) if ranked else "No candidate of this kernel is known.")
    bars = [
        _candidate_bar(problem, each, None if each.outcome.skipped else each.compile_s, meanings) for each in ranked
    ]
    return time_bars(title, "build time; not benchmarked", bars, "")


def _why_not_fastest(run: Run, problem: Problem, fastest: Candidate) -> str:
    """Explains a winner that is not the first bar. The text ends in a space, or is empty."""
    winner = problem.winner
    if not (winner and winner.time_us and fastest.time_us) or winner.time_us <= fastest.time_us:
        return ""
    if not run.capabilities.search_space:
        return "The compiler chose a config that is not the fastest of these, and does not say why. "
    start = "The winner is not the fastest alone"
    if (trial := winner.trial) and trial.after_us < trial.before_us:
        after, before = (f"{time:,.1f} µs" for time in (trial.after_us, trial.before_us))
        where = "inside the whole model" + " together with other kernels' winners" * bool(trial.companions)
        return f"{start}, but it won {where}, where an inference went from {before} to {after}. "
    if any(candidate.trial for candidate in problem.candidates):
        return f"{start}, but no other config beat it inside the whole model. "
    return f"{start}, but the tuner found the difference to be within the noise. "


def _candidate_bar(problem: Problem, candidate: Candidate, seconds: float | None, meanings: Fields) -> Bar:
    figure = outcome_text(candidate.outcome) if seconds is None else units.seconds(seconds)
    caption, noise = " · ".join([figure, *marks(candidate)]), candidate.timing and candidate.timing.noise
    if candidate.selected:
        swatch = _WINNER._replace(meaning=marks(candidate)[0])
    else:
        swatch = _EAGER_PICK if candidate.heuristic else _OTHER
    return Bar(
        Selection(problem=problem.id, config=candidate.config),
        short_config(candidate.config),
        seconds or 0.0,
        swatch,
        caption,
        (noise or 0) / 1e6,
        lines_of(
            candidate.config,
            caption,
            candidate.reason,
            _trial_text(candidate),
            *field_lines(candidate.config, meanings),
        ),
        pinned=candidate.heuristic,
    )


def tuning_gains(run: Run) -> ScatterPlot:
    """Plots what tuning each distinct kernel cost against what it saves per inference."""
    title = "Tuning cost and gain"
    rows = [(row, gain) for row in kernels.kernel_summaries(run) if (gain := row.gain_us) is not None]
    if not rows:
        return ScatterPlot(title, notice=_NO_BENCHMARKS if run.mode == "eager" else facts.why_untimed(run))
    rows.sort(key=lambda pair: -pair[1])
    unit, factor = time_unit(rows[0][1] / 1e6 or 1e-6)
    layers = Layers.of(run)
    dots = [
        PlotDot(
            Selection(problem=row.problem.id),
            row.tuning_s,
            gain * factor / 1e6,
            _GAINED if gain > 0 else _KEPT,
            row.label,
            kernel_tip(layers, row, f"{units.seconds(row.tuning_s)} spent, {units.microseconds(gain)} gained"),
        )
        for row, gain in rows
    ]
    return ScatterPlot(
        title,
        Axis("worker time spent tuning (s)"),
        Axis(f"time saved per {inference_noun(run)} ({unit})"),
        dots,
        labelled=min(sum(gain > 0 for _, gain in rows), _LABELLED_DOTS),
        caption="Each dot is a distinct kernel: its winner compared with the eager pick, as the tuner timed them.",
    )
