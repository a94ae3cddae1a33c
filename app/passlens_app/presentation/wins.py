"""Builds the table that sets a kernel's winner beside another candidate."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from passlens.profile.analysis import kernels, schedules
from passlens.profile.record import Candidate, Problem, Run
from passlens.profile.text import facts, machine_code, units, winners
from passlens.profile.text.bounds import block_and_units
from passlens.profile.text.counters import share
from passlens_app.presentation.configs import readable_config
from passlens_app.presentation.tables import Column, Row

WINNERS_TITLE = "Why each winner won"


class Pair(NamedTuple):
    """One figure of two candidates."""

    name: str
    winner: str
    other: str


class Win(NamedTuple):
    """A kernel's winner, another of its candidates, and why the winner won."""

    label: str
    winner: Candidate
    other: Candidate
    why: str


SIDE_BY_SIDE = (
    Column("Figure", lambda pair: pair.name, 16),
    Column("Winner", lambda pair: pair.winner, tip=lambda pair: pair.winner),
    Column("Other candidate", lambda pair: pair.other, tip=lambda pair: pair.other),
)
WINS = (
    Column("Kernel", lambda win: win.label),
    Column("Winner", lambda win: win.winner.config, printed=lambda win: readable_config(win.winner.config)),
    Column("Against", lambda win: win.other.config, printed=lambda win: readable_config(win.other.config)),
    Column("Why", lambda win: win.why),
)


def wins_of(run: Run) -> list[Win]:
    """Sets each timed winner against the eager pick, or else its runner-up, from the costliest kernel down."""
    return [
        Win(row.label, winner, other, winners.why_it_won(run, row.problem, other))
        for row in kernels.kernel_summaries(run)
        if (winner := row.problem.winner) and (other := winners.compared_with(run, row.problem)) and other.timing
    ]


def side_by_side(run: Run, problem: Problem, other: Candidate) -> list[Row]:
    """Returns a row for each figure that the winner or the other candidate has."""
    block, unit = block_and_units(run)

    def grid(candidate: Candidate) -> object:
        spread = schedules.spread(run, candidate)
        if spread is None:
            return None
        when = " on average" * (spread.rounds > 1 > spread.busy)
        return f"{units.counted(spread.blocks, block)}; {share(spread.busy)} of the {unit} are busy{when}"

    def loads(candidate: Candidate) -> str | None:
        loaded = schedules.tile_bytes(run, problem, candidate)
        return f"about {units.size(round(loaded))}" if loaded else None

    figures: dict[str, Callable[[Candidate], object]] = {
        "Config": lambda each: readable_config(each.config) + " (eager pick)" * (each.heuristic and not each.selected),
        "Time": lambda each: each.timing and facts.latency(each.timing),
        "Grid": grid,
        "Tiles load": loads,
        "Occupancy": lambda each: each.occupancy and machine_code.occupancy(each.occupancy),
        "Waves": lambda each: each.waves and machine_code.waves(each.waves),
        "Registers": lambda each: each.registers and f"{each.registers}, {units.size(each.spill_bytes)} spilled",
        "Shared memory": lambda each: each.registers and units.size(each.shared_bytes),
        "Main loop": lambda each: each.main_loop and machine_code.instruction_mix(each.main_loop),
        "Global loads": lambda each: each.main_loop and machine_code.global_loads(each.main_loop),
        "In the model": facts.trial,
    }
    assert problem.winner
    pairs = (Pair(name, str(read(problem.winner) or ""), str(read(other) or "")) for name, read in figures.items())
    return [Row(pair.name, pair) for pair in pairs if pair.winner or pair.other]
