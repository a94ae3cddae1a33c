"""Derives what a candidate's config and grid imply: how it fills the device, and how much its tiles load."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from passlens.profile.record import Candidate, Problem, Run

_FIELD = re.compile(r"(\w+)=(\d{1,9})\b")
# By operand type, or by precision where a profile lacks that. The other types have 8 bits.
_OPERAND_BYTES = {"f32": 4, "native": 4, "tf32": 4, "f16": 2, "fp16": 2, "bf16": 2}


@dataclass(frozen=True)
class Spread:
    """How a launch's blocks are spread over the multiprocessors, or on a CPU its tasks over the threads."""

    blocks: int
    units: int

    @property
    def rounds(self) -> int:
        """The number of blocks that the busiest unit gets."""
        return math.ceil(self.blocks / self.units)

    @property
    def busy(self) -> float:
        """The share of the units that have work, on average, while the busiest one has."""
        return self.blocks / (self.units * self.rounds)


def spread(run: Run, candidate: Candidate) -> Spread | None:
    units = candidate.waves.units if candidate.waves else run.hardware and run.hardware.units
    return Spread(candidate.grid * (candidate.cluster or 1), units) if candidate.grid and units else None


def resident_warps(run: Run, candidate: Candidate) -> float | None:
    """Returns how many warps a busy multiprocessor holds: its occupancy, unless the grid has too few blocks."""
    resident, filled = candidate.occupancy, spread(run, candidate)
    if not (resident and filled):
        return None
    return resident.warps * min(max(filled.blocks / filled.units, 1) / resident.blocks, 1)


def config_fields(candidate: Candidate) -> dict[str, int]:
    return {name: int(value) for name, value in _FIELD.findall(candidate.config)}


def tile_bytes(run: Run, problem: Problem, candidate: Candidate) -> float | None:
    """Estimates the bytes that a GPU matmul's or attention's blocks load in one use, mostly from the L2 cache.

    Each block loads its own operands, so a smaller tile loads the same data more often.
    """
    fields = config_fields(candidate)
    if run.on_cpu or not problem.flops:
        return None
    if problem.family == "attention" and fields.get("queries"):
        per_multiply = 1 / fields["queries"]
    elif problem.family == "matmul" and fields.get("m", 0) > 1 and fields.get("n"):
        per_multiply = 1 / fields["m"] + 1 / fields["n"]
    else:
        return None
    return problem.flops / 2 * per_multiply * _OPERAND_BYTES.get(problem.operands or run.precision or "native", 1)
