"""The titles, tables and notes of a comparison, which the window, the terminal and reports all show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from passlens.profile.analysis import matching
from passlens.profile.analysis.disturbance import slower_cores
from passlens.profile.analysis.kernels import problem_labels
from passlens.profile.analysis.noise import slower_shared_kernels
from passlens.profile.analysis.prompt import first_token_us
from passlens.profile.diff import changes
from passlens.profile.diff.causes import built, count, counts_candidates
from passlens.profile.diff.comparison import Comparison, Shift
from passlens.profile.record import Origin, Run
from passlens.profile.text import facts, run_warnings, side_by_side, units
from passlens.profile.text.cause_rows import CauseRow

PASSES, PROBLEMS = "Passes (wall time)", "Tuning (worker time)"
LAYERS, KERNELS = "Layers (time in one inference)", "Kernels (time in one inference)"
PROMPT_LAYERS = "Prompt (time by layer)"
_NOTABLY_SLOWER = 0.1


def name_of(run: Run, among: Sequence[Run] = ()) -> str:
    """Returns a run's name.

    It includes the sizes or the precision, if a run of the same name in `among` differs in those.
    """
    name = _plain_name(run)
    same_name = [other for other in among if _plain_name(other) == name]
    sizes = facts.sizes(run) if any(_sizes(other) != _sizes(run) for other in same_name) else None
    precision = run.precision if any(other.precision != run.precision for other in same_name) else None
    return " · ".join(filter(None, (name, sizes, precision)))


def _sizes(run: Run) -> object:
    return run.shapes, run.workload.tokens


def runs_of(comparisons: Sequence[Comparison]) -> list[Run]:
    return [run for comparison in comparisons for run in (comparison.base, comparison.new)]


def title(comparison: Comparison, among: Sequence[Run]) -> str:
    return f"{name_of(comparison.base, among)}  →  {name_of(comparison.new, among)}"


def _plain_name(run: Run) -> str:
    return " · ".join(filter(None, (run.model_name, run.label, run.engine_label, run.target)))


def signed(seconds: float) -> str:
    """Returns a change in seconds with its sign and unit."""
    return ("+" if seconds > 0 else "") + units.seconds(seconds)


def amount(cause: CauseRow) -> str:
    """Returns a cause's time, marked if it is an estimate."""
    return f"about {signed(cause.seconds)}" if cause.estimated else signed(cause.seconds)


def listings(comparison: Comparison) -> dict[str, list[changes.Change]]:
    """Returns the tables of changes by title, each with the largest change first.

    Two compilers have only layers in common, so the other tables are then empty.
    """
    base, new = comparison.base, comparison.new
    if base.compiler.name != new.compiler.name:
        return {LAYERS: comparison.layers, PASSES: [], PROBLEMS: [], KERNELS: []}
    labels = problem_labels(new, base)

    def labelled(listed: list[changes.Change]) -> list[changes.Change]:
        return [replace(change, name=labels[change.problem]) for change in listed if change.problem]

    return {
        PASSES: changes.pass_changes(base, new),
        PROBLEMS: labelled(changes.problem_changes(base, new)),
        LAYERS: comparison.layers,
        KERNELS: labelled(changes.kernel_changes(base, new)),
        **({PROMPT_LAYERS: comparison.prompt.layers} if comparison.prompt else {}),
    }


def headline(comparison: Comparison) -> list[tuple[str, str, str, str]]:
    """Returns a row for each main figure: its name, its two values, and its change."""
    runs = comparison.base, comparison.new

    def times(name: str, values: list[float | None], shift: Shift | None) -> tuple[str, str, str, str]:
        before, after = (
            "unknown" if value is None and run.origin is Origin.LOG else units.seconds(value)
            for value, run in zip(values, runs, strict=True)
        )
        if shift is None:
            return name, before, after, ""
        if shift.inconclusive:
            judgement = "inconclusive: a busy machine could explain it"
        elif abs(shift.delta) > shift.noise or not shift.significant:
            side = "outside" if shift.significant else "inside"
            judgement = f"{side} the ±{units.seconds(shift.noise)} allowed for noise"
        else:
            judgement = "from work that only one run did"
        return name, before, after, f"{signed(shift.delta)} ({shift.fraction:+.1%}), {judgement}"

    def counts(name: str, before: int | None, after: int | None) -> tuple[str, str, str, str]:
        change = "" if before is None or after is None or before == after else f"{after - before:+,}"
        old, now = ("unknown" if value is None else f"{value:,}" for value in (before, after))
        return name, old, now, change

    whole, first_tokens = comparison.whole_command, [us and us / 1e6 for us in map(first_token_us, runs)]
    problems = f"{facts.problem_noun(*runs).capitalize()}s"
    return [
        times(
            "Whole command" if whole else "Compile time",
            [run.command_s if whole else run.compile_s for run in runs],
            comparison.compile_time,
        ),
        times("Latency", [run.latency_us and run.latency_us / 1e6 for run in runs], comparison.latency),
        *([times("First token", first_tokens, comparison.first_token)] if comparison.prompt else []),
        counts(problems, *(len(matching.tuned(run)) if counts_candidates(run) else None for run in runs)),
        counts("Candidates built", *(count(run, built) if counts_candidates(run) else None for run in runs)),
        counts("Skipped configs", *map(_skipped, runs)),
    ]


def _skipped(run: Run) -> int | None:
    return count(run, lambda candidate: candidate.outcome.skipped) if run.reports_tuning else None


def caveats(comparison: Comparison, with_sources: bool = True, with_warnings: bool = True) -> list[str]:
    """Returns the notes that belong beside a comparison: its sources, warnings and missing figures."""
    notes = []
    for side, run in (("Baseline", comparison.base), ("New", comparison.new)):
        notes += [f"{side}: {text}." for text in (run.source if with_sources else None, run.error) if text]
        if run.only_compiled:
            notes.append(f"{side}: it was only compiled, and neither verified nor timed.")
        if with_warnings:
            notes += [f"{side}: {warning}" for warning in run_warnings.warnings(run)]
    notes += side_by_side.notes([comparison.base, comparison.new])
    for name, run, other in (
        ("baseline", comparison.base, comparison.new),
        ("new run", comparison.new, comparison.base),
    ):
        if (share := slower_cores(run, other) or 0) > _NOTABLY_SLOWER:
            notes.append(f"A CPU speed probe ran {units.percent(share)} slower while the {name} was timed.")
        if (share := slower_shared_kernels(run, other)) > _NOTABLY_SLOWER:
            notes.append(f"The kernels that both runs share were at least {units.percent(share)} slower in the {name}.")
    if unknown := comparison.base.unknown | comparison.new.unknown:
        notes.append("Unknown: " + "; ".join(f"{what} ({remedy})" for what, remedy in unknown.items()) + ".")
    if any(cause.estimated for cause in comparison.causes):
        notes.append("The split of the tuning time is an estimate: each candidate is given an equal share.")
    return notes
