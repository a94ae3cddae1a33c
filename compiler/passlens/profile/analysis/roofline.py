"""The roofline model: each kernel's arithmetic intensity and speed, under the device's measured ceilings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile.analysis.kernels import kernel_summaries
from passlens.profile.record import Problem, Run

# An inference with less arithmetic than this is bound by its launches, far below either ceiling.
LEAST_FLOPS = 1_000_000


@dataclass(frozen=True)
class Ceilings:
    """A device's measured peak FLOP/s and memory bandwidth."""

    flops: float  # per second
    bytes_per_s: float
    operands: str | None = None  # the operand type of the matmul that gave `flops`
    launch_us: float | None = None  # the time of a kernel that does next to nothing

    @property
    def ridge(self) -> float:
        """The arithmetic intensity above which a kernel is compute bound rather than memory bound."""
        return self.flops / self.bytes_per_s

    def attainable(self, intensity: float) -> float:
        """Returns the highest FLOP/s possible at this arithmetic intensity."""
        return min(self.flops, self.bytes_per_s * intensity)

    def least_us(self, problem: Problem) -> float:
        """Returns the time that a problem's uses in one inference would take at the ceilings."""
        return max((problem.flops or 0) / self.flops, (problem.bytes or 0) / self.bytes_per_s) * problem.uses * 1e6

    def is_for(self, kernel: RooflinePoint) -> bool:
        """Returns False if the kernel has another operand type, which can be many times faster or slower."""
        return self.operands is None or kernel.problem.operands in (None, self.operands)


@dataclass(frozen=True)
class RooflinePoint:
    """A kernel on the roofline."""

    problem: Problem
    intensity: float  # operations per byte of its operands and results
    flops: float  # per second
    share: float


def worth_a_roofline(run: Run) -> bool:
    """Returns whether the model does enough arithmetic for a roofline to mean something."""
    return sum((problem.flops or 0) * problem.uses for problem in run.problems) >= LEAST_FLOPS


def ceilings(run: Run, runs: Sequence[Run]) -> Ceilings | None:
    """Returns the run's ceilings, or those of another run on the same device in the same precision."""
    for other in (run, *runs):
        found = other.hardware
        if found and found.peak_flops and found.peak_bytes_per_s and _setting(other) == _setting(run):
            return Ceilings(found.peak_flops, found.peak_bytes_per_s, found.peak_operands, found.launch_us)
    return None


def roofline_points(run: Run) -> list[RooflinePoint]:
    """Returns a point for each kernel that was timed and does arithmetic."""
    placed = []
    for row in kernel_summaries(run):
        problem = row.problem
        if row.time_us and problem.flops and problem.bytes:
            speed = problem.flops * problem.uses / row.time_us * 1e6
            placed.append(RooflinePoint(problem, problem.flops / problem.bytes, speed, row.share or 0))
    return placed


def _setting(run: Run) -> object:
    hardware = run.hardware
    return hardware and (hardware.device, hardware.units, hardware.remote), run.target, run.precision
