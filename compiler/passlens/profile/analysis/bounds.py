"""Finds what bounds each kernel, from its time, its build, the device's ceilings and any counters.

docs/internals/bounds.md gives the rules, and benchmarks/causes.py tests them on kernels with planted causes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property

from passlens.profile.analysis import consistency, roofline, schedules
from passlens.profile.analysis.counters import kernel_counters
from passlens.profile.analysis.kernels import KernelSummary, kernel_summaries
from passlens.profile.record import Candidate, Run
from passlens.profile.record.counters import Counters

_NEAR = 0.6  # a kernel with this share of a ceiling, or of a unit's peak, is bound by it
_BEYOND = 1.1  # a kernel with this share of a ceiling shows that it does not hold there
_LEANING = 0.35  # with this share, that is the best explanation left
_IDLE = 0.6  # a grid that keeps at most this share of the device busy has too few blocks
_ACTIVE = 0.75  # multiprocessors that the counters show active for this share of the time lack no blocks
_SHORT_LAUNCHES = 3  # a kernel that takes at most this many shortest launches is bound by their latency
_USUAL_LAUNCH_US = 1.2  # on a GPU whose shortest launch was not measured
_ALWAYS_SHORT_US = 2.5  # on a GPU, where noise can make the shortest launch measure as next to nothing
_SHORT_ON_A_CPU_US = 2.0  # waking the threads takes about this long
_MANY_SPILL_BYTES, _MANY_LOOP_SPILLS, _MUCH_SPILL_TRAFFIC = 256, 0.05, 0.5
_FEW_WARPS = 0.2  # of a multiprocessor's; with so few, nothing hides the latency of a load
_MOSTLY = 0.5  # of a warp's time
_RELOADING = 2.0  # tiles that load this many times the memory's bandwidth are bound by the cache's
_COSTLY_OPS = frozenset({"exp", "log", "erf", "tanh", "sigmoid", "sin", "cos", "pow"})
_COSTLY_OP_INSTRUCTIONS = 20
_GPU_INSTRUCTIONS_PER_BYTE, _CPU_INSTRUCTIONS_PER_BYTE = 6.0, 1.5  # from here on, arithmetic takes longer than loads


class Cause(StrEnum):
    """What bounds a kernel."""

    MEMORY = "memory"
    ARITHMETIC = "arithmetic"
    LATENCY = "latency"
    TOO_FEW_BLOCKS = "too few blocks"
    SPILLS = "spills"


class Sign(Enum):
    """The evidence for a cause."""

    CEILING = auto()  # its work takes much of its time at one of the measured ceilings
    COUNTER = auto()  # one of the GPU's units is busy
    BUILD = auto()  # the tool chain reports spills, or the grid is small
    SHORT = auto()  # it takes little longer than a launch
    RELOADS = auto()  # its tiles load the same data many times
    INTENSITY = auto()  # it is near no ceiling, so only its operations per byte say which is the likelier
    WAITING = auto()  # nothing is busy


# The cause that each busy unit stands for, by its field of `Counters`.
UNITS = {
    "tensor_use": Cause.ARITHMETIC,
    "scalar_use": Cause.ARITHMETIC,
    "dram_use": Cause.MEMORY,
    "l2_use": Cause.MEMORY,
    "l1_use": Cause.MEMORY,
}


@dataclass
class KernelBound:
    """One kernel's figures, and what they say bounds it. Times are those of one use, unless they say otherwise."""

    run: Run
    kernel: KernelSummary
    winner: Candidate
    roof: roofline.Ceilings | None
    counters: Counters | None

    @property
    def cause(self) -> Cause | None:
        """What bounds the kernel, or None if the run cannot tell."""
        return self._verdict and self._verdict[0]

    @property
    def sign(self) -> Sign | None:
        return self._verdict and self._verdict[1]

    @property
    def use_us(self) -> float | None:
        return self.kernel.time_us and self.kernel.time_us / max(self.kernel.problem.uses, 1)

    @property
    def multiplies(self) -> bool:
        """Whether it is a matmul or an attention, whose arithmetic a GPU does on its tensor cores."""
        return self.kernel.problem.family in ("matmul", "attention")

    @property
    def sorts(self) -> bool:
        """Whether it is a sort, whose comparisons are not counted as operations."""
        return self.kernel.problem.family == "sort"

    @property
    def memory_us(self) -> float | None:
        """The time that its bytes take at the measured bandwidth."""
        return (self.kernel.problem.bytes or 0) / self.roof.bytes_per_s * 1e6 if self.roof else None

    @property
    def arithmetic_us(self) -> float | None:
        """The time that its operations take at the measured ceiling, or None if that was for other arithmetic."""
        problem = self.kernel.problem
        if not self.roof or not (self.multiplies or self.run.on_cpu):  # a GPU's ceiling is that of its tensor cores
            return None
        is_same = not problem.operands or _kind(self.roof.operands or problem.operands) == _kind(problem.operands)
        return (problem.flops or 0) / self.roof.flops * 1e6 if is_same else None

    @property
    def launch_us(self) -> float:
        """The time of the device's shortest launch. Where it was not measured, it is a usual GPU's."""
        return (self.roof and self.roof.launch_us) or (0.0 if self.run.on_cpu else _USUAL_LAUNCH_US)

    @cached_property
    def ceiling(self) -> tuple[Cause, float] | None:
        """The measured ceiling that the kernel comes nearest, and the share of it that it reaches."""
        if self.memory_us is None or not self.use_us:
            return None
        arithmetic_us = self.arithmetic_us or 0.0
        cause = Cause.ARITHMETIC if arithmetic_us > self.memory_us else Cause.MEMORY
        return cause, max(arithmetic_us, self.memory_us) / self.use_us

    @property
    def is_beyond_the_ceiling(self) -> bool:
        """Whether it is clearly faster than the ceiling, as from a cache, so that its real limit is unknown."""
        return self.ceiling is not None and self.ceiling[1] >= _BEYOND

    @cached_property
    def busiest(self) -> tuple[str, float] | None:
        """The GPU's busiest unit by the counters, as a field of `Counters`, and its use.

        All that a busy DRAM delivers passes through the L2 cache, so that does not count as the busier.
        """
        uses = {name: use for name in UNITS if (use := getattr(self.counters, name, None)) is not None}
        if uses.get("dram_use", 0.0) >= _NEAR:
            uses.pop("l2_use", None)
        return max(uses.items(), key=lambda pair: pair[1], default=None)

    @property
    def is_certain(self) -> bool:
        """Whether a measurement shows the cause, which is otherwise only the likeliest."""
        if self.sign is Sign.CEILING and self.is_beyond_the_ceiling:
            return False
        if self.sign is Sign.CEILING or self.sign is Sign.COUNTER:
            return any(found[1] >= _NEAR for found in (self.ceiling, self.busiest) if found)
        if self.sign is Sign.WAITING:
            return self.counters is not None
        if self.sign is Sign.SHORT:
            return self.ceiling is not None  # without one, its work may well fill that time
        if self.cause is Cause.TOO_FEW_BLOCKS and self._shares_multiprocessors:
            return self.counters is not None and self.counters.active_share is not None
        if self.cause is Cause.SPILLS and (loop := self.winner.main_loop) and loop.is_loop and not loop.spills:
            return self.counters is not None and self.counters.spill_bytes is not None
        return self.use_us is not None and self.sign is Sign.BUILD

    @cached_property
    def spread(self) -> schedules.Spread | None:
        return schedules.spread(self.run, self.winner)

    @property
    def tile_rate(self) -> float | None:
        """The estimated bytes per second that its blocks load."""
        loaded = schedules.tile_bytes(self.run, self.kernel.problem, self.winner)
        return loaded / self.use_us * 1e6 if loaded and self.use_us else None

    @property
    def costly_ops(self) -> list[str]:
        """Its transcendental functions, each as often as it has them."""
        return [name for name in self.kernel.problem.ops if name in _COSTLY_OPS]

    @cached_property
    def saving_us(self) -> float | None:
        """The time of one inference that it would save at the ceilings, but never below the shortest launch.

        It is None if no ceiling is known for the arithmetic that the kernel mostly does, or if it is beyond one.
        """
        if self.memory_us is None or self.use_us is None or self.is_beyond_the_ceiling:
            return None
        arithmetic_us = self.arithmetic_us
        if arithmetic_us is None and (counted := self.counters):
            arithmetic_us = self.use_us * max(counted.tensor_use or 0.0, counted.scalar_use or 0.0)
        has_no_ceiling = self.sign is Sign.INTENSITY and self.cause is Cause.ARITHMETIC
        if has_no_ceiling or (arithmetic_us is None and self.multiplies):
            return None
        least_us = max(self.memory_us, arithmetic_us or 0.0, self.launch_us)
        return max(self.use_us - least_us, 0.0) * self.kernel.problem.uses

    @cached_property
    def _verdict(self) -> tuple[Cause, Sign] | None:
        """Applies the rules in order. Those on the schedule come before the counters, which see only its effects."""
        if self.use_us is None:
            return self._from_the_build()
        if self.ceiling and self.ceiling[1] >= _NEAR and not self._is_only_a_launch:
            return self._from_the_counters(_NEAR) or (self.ceiling[0], Sign.CEILING)
        if self._is_short:
            return Cause.LATENCY, Sign.SHORT
        if found := self._from_the_build():
            return found
        if self.busiest:
            least_use = _NEAR if self._waits_for_loads else _LEANING
            return self._from_the_counters(least_use) or (Cause.LATENCY, Sign.WAITING)
        return self._from_the_work()

    @property
    def _is_only_a_launch(self) -> bool:
        return (self.use_us or 0.0) <= self.launch_us

    @property
    def _is_short(self) -> bool:
        on_a_gpu_us = max(_SHORT_LAUNCHES * self.launch_us, _ALWAYS_SHORT_US)
        longest_us = _SHORT_ON_A_CPU_US if self.run.on_cpu else on_a_gpu_us
        return (self.use_us or 0.0) <= longest_us

    def _from_the_build(self) -> tuple[Cause, Sign] | None:
        if self._spills_matter:
            return Cause.SPILLS, Sign.BUILD
        if self.use_us and self._leaves_units_idle:  # untimed, it may be too short for that to matter
            return Cause.TOO_FEW_BLOCKS, Sign.BUILD
        return None

    @property
    def _leaves_units_idle(self) -> bool:
        """Whether the grid leaves much of the device idle, and no counters show otherwise."""
        is_active = self.counters is not None and (self.counters.active_share or 0.0) >= _ACTIVE
        return self.spread is not None and self.spread.busy <= _IDLE and not is_active

    @property
    def _shares_multiprocessors(self) -> bool:
        """Whether the blocks of its last round run beside the others, so that they may delay nothing."""
        resident = self.winner.occupancy
        return bool(self.spread and self.spread.rounds > 1 and resident and resident.blocks > 1)

    @property
    def _spills_matter(self) -> bool:
        if not self.winner.spill_bytes:
            return False
        if self.counters and self.counters.spill_bytes is not None:
            return self.counters.spill_bytes >= _MUCH_SPILL_TRAFFIC * (self.kernel.problem.bytes or 0)
        loop = self.winner.main_loop
        in_loop = bool(loop and loop.spills and loop.spills >= _MANY_LOOP_SPILLS * loop.instructions)
        return in_loop or self.winner.spill_bytes >= _MANY_SPILL_BYTES

    @property
    def _waits_for_loads(self) -> bool:
        """Whether the counters show few warps, which mostly wait for global loads."""
        assert self.counters
        is_sparse = (self.counters.achieved_occupancy or 1.0) <= _FEW_WARPS
        return is_sparse and self.counters.stalls.get("long_scoreboard", 0.0) >= _MOSTLY

    def _from_the_counters(self, least_use: float) -> tuple[Cause, Sign] | None:
        return (UNITS[self.busiest[0]], Sign.COUNTER) if self.busiest and self.busiest[1] >= least_use else None

    def _from_the_work(self) -> tuple[Cause, Sign] | None:
        """Judges a kernel that fills the device, is near no ceiling and has no counters."""
        problem = self.kernel.problem
        if not (self.roof and self.ceiling and problem.bytes):
            return None
        nearest, share = self.ceiling
        if not self.multiplies and self._has_few_warps:
            return Cause.LATENCY, Sign.WAITING
        if self.sorts or (not self.multiplies and self._instructions_per_byte >= self._balance):
            return Cause.ARITHMETIC, Sign.INTENSITY
        is_computing = nearest is Cause.ARITHMETIC and share >= _LEANING
        if not is_computing and (self.tile_rate or 0) >= _RELOADING * self.roof.bytes_per_s:
            return Cause.MEMORY, Sign.RELOADS
        if share >= _LEANING:
            return nearest, Sign.CEILING
        if not self.multiplies:
            return Cause.MEMORY, Sign.INTENSITY
        if self.run.on_cpu or self.arithmetic_us is None:
            is_dense = (problem.flops or 0) / problem.bytes >= self.roof.ridge
            return Cause.ARITHMETIC if is_dense else Cause.MEMORY, Sign.INTENSITY
        return Cause.LATENCY, Sign.WAITING

    @property
    def _instructions_per_byte(self) -> float:
        problem = self.kernel.problem
        costly = len(self.costly_ops) / max(len(problem.ops), 1)
        return (problem.flops or 0) * (1 + costly * (_COSTLY_OP_INSTRUCTIONS - 1)) / (problem.bytes or 1)

    @property
    def _balance(self) -> float:
        return _CPU_INSTRUCTIONS_PER_BYTE if self.run.on_cpu else _GPU_INSTRUCTIONS_PER_BYTE

    @property
    def _has_few_warps(self) -> bool:
        warps, resident = schedules.resident_warps(self.run, self.winner), self.winner.occupancy
        return bool(warps and resident and warps <= _FEW_WARPS * resident.max_warps)


def _kind(operands: str) -> str:
    """Returns a name that operand types share if the tensor cores multiply them equally fast."""
    return operands.removeprefix("b")


def kernel_bounds(run: Run, runs: Sequence[Run]) -> dict[str, KernelBound]:
    """Returns what bounds each kernel that the run can tell, by problem id, from the costliest kernel down.

    `runs` are all the runs of the profile, which may lend their ceilings and counters.
    """
    if not run.capabilities.search_space:  # another compiler reports neither a kernel's work nor its build
        return {}
    roof, counters = roofline.ceilings(run, runs), kernel_counters(run, runs)
    found = (
        KernelBound(run, row, winner, roof, counters.get(row.problem.id))
        for row in kernel_summaries(run)
        if (winner := row.problem.winner)
    )
    return {bound.kernel.problem.id: bound for bound in found if bound.cause}


def by_saving(bounds: dict[str, KernelBound]) -> list[KernelBound]:
    """Ranks kernels by the time that they could save."""
    return sorted(bounds.values(), key=lambda bound: -(bound.saving_us or 0.0))


def most_to_save(run: Run, runs: Sequence[Run]) -> KernelBound | None:
    """Returns the kernel that could save the most time, unless its timing is in doubt."""
    worst = next(iter(by_saving(kernel_bounds(run, runs))), None)
    return worst if worst and worst.saving_us and consistency.can_rank(run, [worst.kernel.problem.id]) else None


def time_shares(bounds: dict[str, KernelBound]) -> dict[Cause, float]:
    """Returns each cause's share of the kernels' time, the largest first."""
    shares = {cause: sum(x.kernel.share or 0.0 for x in bounds.values() if x.cause is cause) for cause in Cause}
    return {cause: shares[cause] for cause in sorted(shares, key=lambda cause: -shares[cause]) if shares[cause]}
