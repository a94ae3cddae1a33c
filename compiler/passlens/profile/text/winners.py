"""Says why a kernel's winner beat another candidate, from their timings and their builds."""

from __future__ import annotations

from collections.abc import Iterator

from passlens.profile.analysis import kernels, schedules
from passlens.profile.record import Candidate, InstructionKind, Problem, Run, Trial
from passlens.profile.text import units
from passlens.profile.text.bounds import block_and_units
from passlens.profile.text.counters import share

_NOTABLE = 1.15  # a figure must be this many times better to count as a reason
_CLOSE = 1.02  # a smaller difference in time needs no reason
_MOST_REASONS = 2
_SHORT_TASK_US = 1.0  # handing out a task costs a notable part of this

_Reason = tuple[float, str]  # how many times better the winner is in one respect, and a clause that says so


def compared_with(run: Run, problem: Problem, config: str | None = None) -> Candidate | None:
    """Returns the built candidate to set beside the winner: this config, else the eager pick, else the runner-up."""
    preferred = sorted(_losers(problem), key=lambda each: (each.config != config, not each.heuristic))
    return preferred[0] if preferred and problem.winner and run.capabilities.search_space else None


def _losers(problem: Problem) -> list[Candidate]:
    return [each for each in kernels.ranked_candidates(problem) if not (each.selected or each.outcome.skipped)]


def why_it_won(run: Run, problem: Problem, other: Candidate) -> str:
    """Returns a sentence that compares the winner with another candidate. Its reasons are inferred from the builds."""
    winner = problem.winner
    assert winner
    name = "the eager pick" if other.heuristic else "the runner-up" if [other] == _losers(problem)[:1] else "the other"
    if (trial := winner.trial) and trial.after_us < trial.before_us and not _is_faster(winner, other):
        text = f"The winner is no faster alone than {name}, but {_saving(trial, other)}"
        if schedules.config_fields(winner).get("release", 0) > schedules.config_fields(other).get("release", 0):
            text += "; programmatic dependent launch lets the next kernel start early"
        return f"{text}."
    if not (winner.time_us and other.time_us):
        return f"The winner was not timed against {name}. {_differences(winner, other)}"
    if _is_faster(other, winner):
        lost = "but not inside the model" if other.trial else "but not by enough for the tuner to choose it"
        return f"Alone, {name} is {share(1 - other.time_us / winner.time_us)} faster than the winner, {lost}."
    if not _is_faster(winner, other):
        return f"The winner and {name} are equally fast, within the noise. {_differences(winner, other)}"
    text = f"The winner is {other.time_us / winner.time_us:.2f} times as fast as {name}"
    reasons = sorted((each for each in _reasons(run, problem, winner, other) if each[0] >= _NOTABLE), reverse=True)
    if not reasons:
        return f"{text}, and their builds do not show why. {_differences(winner, other)}"
    return f"{text}, probably because it {', and '.join(clause for _, clause in reasons[:_MOST_REASONS])}."


def _saving(trial: Trial, other: Candidate) -> str:
    """Says what a trial inside the model saved. It may have changed several kernels, or been against a third config."""
    who = (
        f"it and the winners of {units.counted(trial.companions, 'other kernel')} together"
        if trial.companions
        else "it"
    )
    text = f"{who} saved {units.microseconds(trial.before_us - trial.after_us)} inside the model"
    return text if trial.against == other.config else f"{text}, against {trial.against}"


def _is_faster(first: Candidate, second: Candidate) -> bool:
    if not (first.timing and second.timing):
        return False
    noise = (first.timing.noise or 0.0) + (second.timing.noise or 0.0)
    return second.timing.median > max(first.timing.median * _CLOSE, first.timing.median + noise)


def _differences(winner: Candidate, other: Candidate) -> str:
    ours, theirs = schedules.config_fields(winner), schedules.config_fields(other)
    names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    return f"They differ in {', '.join(names)}." if names else ""


def _reasons(run: Run, problem: Problem, winner: Candidate, other: Candidate) -> Iterator[_Reason]:
    ours, theirs = schedules.config_fields(winner), schedules.config_fields(other)
    if (spilled := other.spill_bytes or 0) > 2 * (own := winner.spill_bytes or 0):
        spills = f"spills {units.size(own)} a thread" if own else "does not spill"
        yield 1 + (spilled - own) / 128, f"{spills} (against {units.size(spilled)})"
    if (first := schedules.spread(run, winner)) and (second := schedules.spread(run, other)):
        _, where = block_and_units(run)
        busy = f"{share(first.busy)} of the {where} busy{' on average' * (first.rounds > 1 > first.busy)}"
        yield first.busy / second.busy, f"keeps {busy} (against {share(second.busy)})"
    if (few := schedules.tile_bytes(run, problem, winner)) and (many := schedules.tile_bytes(run, problem, other)):
        loads = f"{units.size(round(few))} (against {units.size(round(many))})"
        yield many / few, f"has larger tiles, which load about {loads}"
    if (more := schedules.resident_warps(run, winner)) and (fewer := schedules.resident_warps(run, other)):
        # More warps hide more latency, but twice as many are far from twice as fast.
        yield (more / fewer) ** 0.4, f"has {more:.0f} warps on a multiprocessor (against {fewer:.0f})"
    if theirs.get("split", 1) > 1 == ours.get("split", 1):
        yield _NOTABLE, "needs no further launch to finish a split sum"
    if problem.family == "reduce" and _warps_per_row(ours) <= 1 < _warps_per_row(theirs):
        yield _NOTABLE, "reduces each row within one warp, with no barrier"
    if ours.get("release", 0) > theirs.get("release", 0):
        yield _NOTABLE, "lets the next launch start early (programmatic dependent launch)"
    if not run.on_cpu:
        yield from _of_the_loops(winner, other)
        return
    if winner.grid and other.grid and (other.time_us or 0.0) < _SHORT_TASK_US * other.grid:
        yield (other.grid / winner.grid) ** 0.4, f"has fewer tasks to hand out ({winner.grid:,} against {other.grid:,})"
    if (tile := _register_tile(ours)) and (smaller := _register_tile(theirs)):
        yield tile / smaller, f"does {tile:.1f} vector multiply-adds for each load (against {smaller:.1f})"


def _of_the_loops(winner: Candidate, other: Candidate) -> Iterator[_Reason]:
    ours, theirs = schedules.config_fields(winner), schedules.config_fields(other)
    if (ahead := _loaded_ahead(ours)) and (behind := _loaded_ahead(theirs)):
        # A kernel's K may be shorter than its pipeline, so the product of the two is not stated.
        along = "keys" if "keys" in ours else "elements of K"
        deep = f"{units.counted(ours['stages'], 'stage')} of {ahead // ours['stages']} {along}"
        yield (
            (ahead / behind) ** 0.4,
            f"loads further ahead ({deep}, against {theirs['stages']} of {behind // theirs['stages']})",
        )
    if not ((loop := winner.main_loop) and (slower := other.main_loop)):
        return
    if loop.matrix and not slower.matrix:
        yield 2.0, "uses the tensor cores"
    if InstructionKind.TMA in loop.mix and InstructionKind.TMA not in slower.mix:
        yield _NOTABLE + 0.1, "loads with TMA, which takes no thread's instructions"
    if (wide := max(loop.global_loads, default=0)) and (narrow := max(slower.global_loads, default=0)):
        yield (wide / narrow) ** 0.5, f"loads {wide} B a thread at once (against {narrow} B)"


def _warps_per_row(fields: dict[str, int]) -> float:
    return fields.get("warps", 0) / (fields.get("rows") or 1)


def _loaded_ahead(fields: dict[str, int]) -> int:
    return fields.get("stages", 0) * fields.get("k", fields.get("keys", 0))


def _register_tile(fields: dict[str, int]) -> float | None:
    """Returns the multiply-adds for each load in a step of a CPU's register tile."""
    rows, vectors = fields.get("rows"), fields.get("vectors")
    return rows * vectors / (rows + vectors) if rows and vectors else None
