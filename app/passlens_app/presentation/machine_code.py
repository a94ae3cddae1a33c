"""Builds the columns, details and table that show what a GPU candidate's build tells about it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from passlens.profile.analysis import kernels
from passlens.profile.record import Candidate, MainLoop, Occupancy, Run, Waves
from passlens.profile.text import machine_code
from passlens_app.presentation.configs import CandidateItem, marks
from passlens_app.presentation.meanings import field_meanings
from passlens_app.presentation.tables import Column

MACHINE_CODE_TITLE = "Occupancy and main loops (from the build)"


def _of_occupancy(read: Callable[[Occupancy], Any]) -> Callable[[CandidateItem], Any]:
    return lambda tried: tried.candidate.occupancy and read(tried.candidate.occupancy)


def _of_waves(read: Callable[[Waves], Any]) -> Callable[[CandidateItem], Any]:
    return lambda tried: tried.candidate.waves and read(tried.candidate.waves)


def _of_loop(read: Callable[[MainLoop], Any]) -> Callable[[CandidateItem], Any]:
    return lambda tried: tried.candidate.main_loop and read(tried.candidate.main_loop)


def _tip(read: Callable[[CandidateItem], str | None]) -> Callable[[CandidateItem], str]:
    return lambda tried: read(tried) or ""


OCCUPANCY = Column(
    "Occupancy",
    _of_occupancy(lambda resident: resident.share),
    9,
    "{:.0%}".format,
    tip=_tip(_of_occupancy(machine_code.occupancy)),
    meaning="The share of a multiprocessor's warps that this kernel can keep resident.",
)
LIMIT = Column(
    "Limited by",
    _of_occupancy(machine_code.limit),
    13,
    meaning="The resource that keeps another block off the multiprocessor.",
)
WAVES = Column(
    "Waves",
    _of_waves(lambda launch: launch.count),
    5,
    "{:,}".format,
    tip=_tip(_of_waves(machine_code.waves)),
    meaning="A wave is as many blocks as can be resident on the whole GPU at once.",
)
LAST_WAVE = Column(
    "Last wave",
    _of_waves(lambda launch: launch.last),
    8,
    machine_code.fullness,
    tip=_tip(_of_waves(machine_code.waves)),
    meaning="How full the last wave of blocks is.",
)
LOOP = Column(
    "Loop",
    _of_loop(lambda loop: loop.instructions if loop.is_loop else None),
    5,
    "{:,}".format,
    tip=_tip(_of_loop(machine_code.instruction_mix)),
    meaning="The machine instructions in its main loop.",
)
BUILD_COLUMNS = OCCUPANCY, LIMIT, WAVES, LAST_WAVE, LOOP
MACHINE_CODE = (
    Column("Kernel", lambda tried: tried.label),
    Column("Candidate", lambda tried: ", ".join(marks(tried.candidate))),
    *BUILD_COLUMNS,
    Column("Matrix", _of_loop(lambda loop: loop.matrix or None), 6, "{:,}".format),
    Column("Global loads", _of_loop(lambda loop: machine_code.global_loads(loop) or None)),
    Column("Loop spills", _of_loop(lambda loop: (loop.is_loop and loop.spills) or None), 6, "{:,}".format),
)


def winners_and_eager_picks(run: Run) -> list[CandidateItem]:
    """Returns the rows of `MACHINE_CODE`, from the costliest kernel down."""
    return [
        CandidateItem(row.label, candidate, field_meanings(run, row.problem))
        for row in kernels.kernel_summaries(run)
        for candidate in sorted(row.problem.candidates, key=lambda each: not each.selected)
        if candidate.main_loop and (candidate.selected or candidate.heuristic)
    ]


def build_entries(candidate: Candidate) -> list[tuple[str, object]]:
    """Returns a candidate's entries for the Details pane."""
    entries: list[tuple[str, object]] = [
        ("Occupancy", candidate.occupancy and machine_code.occupancy(candidate.occupancy)),
        ("Waves", candidate.waves and machine_code.waves(candidate.waves)),
    ]
    if loop := candidate.main_loop:
        entries += [
            ("Main loop" if loop.is_loop else "Code", machine_code.instruction_mix(loop)),
            ("Global loads", machine_code.global_loads(loop)),
            ("Shared loads", machine_code.load_widths(loop.shared_loads)),
            ("Spills", (candidate.spill_bytes or loop.spills) and machine_code.loop_spills(loop)),
        ]
    return entries
