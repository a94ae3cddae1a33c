"""The perf configs of the CPU's pointwise, reduce, matmul and attention schedules, with their cost model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from msgspec import Struct

from passlens.architecture import Architecture
from passlens.descriptions.configs import CPU_ATTENTION, CPU_MATMUL, CPU_POINTWISE, CPU_REDUCE
from passlens.ir.ops import Operands
from passlens.kernels.config import PerfConfig, ceil_div
from passlens.kernels.description import Attention, Elements, Matmul, Reduction
from passlens.kernels.spaces.base import Space, why_split_invalid, why_split_pruned
from passlens.profile.outcomes import SkipKind, SkipReason


class CpuCosts(Struct, frozen=True):
    """The constants by which these spaces rank configs. They decide a pick, and are never shown as times."""

    task_elements: float  # starting a task costs as much as this many elements
    strided_penalty: float  # for vectorising a reduction along an axis that is not contiguous
    multiply_latency: float  # in issue slots
    load_slots: float  # the issue slots that each load adds to a register tile's step
    # A cache block of m x n x k copies its operands and reloads its accumulators. Each of those costs as much as making
    # one side of the block this much longer.
    block_overheads: tuple[float, float, float]
    split_penalty: float
    head_queries: float  # copying a head's keys and values costs as much as this many queries


AVX512 = CpuCosts(
    task_elements=500,
    strided_penalty=8,
    multiply_latency=8.5,
    load_slots=0.4,
    block_overheads=(6, 5, 8),
    split_penalty=100,
    head_queries=12,
)
# By architecture. The others borrow AVX-512's costs until they have their own.
COSTS = {"avx512": AVX512, "avx2": AVX512, "simd128": AVX512}


def _imbalance(tasks: int, threads: int) -> float:
    """Returns how many times longer the busiest thread works than the average one."""
    return ceil_div(tasks, threads) * threads / tasks


class PointwiseConfig(PerfConfig, frozen=True):
    meanings = CPU_POINTWISE

    grain: int  # elements in a task


class PointwiseSpace(Space[Elements, PointwiseConfig, CpuCosts]):
    config_type = PointwiseConfig

    def configs(self) -> Iterator[PointwiseConfig]:
        return map(PointwiseConfig, (2048, 16384, 131072))

    def estimate(self, config: PointwiseConfig) -> float:
        tasks = ceil_div(self.core.element.extent, config.grain)
        return _imbalance(tasks, self.arch.units) * (1 + self.costs.task_elements / config.grain)

    def effect(self, config: PointwiseConfig) -> object:
        return min(config.grain, self.core.element.extent)


class ReduceConfig(PerfConfig, frozen=True):
    """A reduction with `rows` rows in each task.

    Vectors run along each row, or with `across` over neighbouring rows.
    """

    meanings = CPU_REDUCE

    rows: int
    across: int = 0

    def why_malformed(self) -> str | None:
        return super().why_malformed() or (
            "rows must be at most 4096 with across" if self.across and self.rows > 4096 else None
        )


class ReduceSpace(Space[Reduction, ReduceConfig, CpuCosts]):
    config_type = ReduceConfig

    def configs(self) -> Iterator[ReduceConfig]:
        yield from map(ReduceConfig, (1, 8, 64, 1024))
        yield from (ReduceConfig(rows, 1) for rows in (64, 256, 1024))

    @property
    def size_class(self) -> str:
        load = self.kernel.main_load
        row_is_dense = load is not None and abs(load.index.stride(self.core.row)) == 1
        return "across" if row_is_dense or self.core.column.extent < self.arch.lanes else "along"

    def estimate(self, config: ReduceConfig) -> float:
        rows = self.core.row.extent
        rows_are_neighbours = self.size_class == "across"
        penalty = 1 if bool(config.across) is rows_are_neighbours else self.costs.strided_penalty
        overhead = 1 + self.costs.task_elements / (min(config.rows, rows) * self.core.column.extent)
        return _imbalance(ceil_div(rows, config.rows), self.arch.units) * overhead * penalty

    def effect(self, config: ReduceConfig) -> object:
        return min(config.rows, self.core.row.extent), bool(config.across)


class RegisterTile(PerfConfig, frozen=True):
    """The accumulators of a matmul's microkernel: `rows` by `vectors` vector registers."""

    rows: int
    vectors: int

    def why_malformed(self) -> str | None:
        return super().why_malformed() or ("the tile has over 64 vectors" if self.rows * self.vectors > 64 else None)

    def why_too_many_registers(self, arch: Architecture, spare: int = 1) -> SkipReason | None:
        needed = self.rows * self.vectors + self.vectors + spare
        if needed > arch.vector_registers:
            return SkipReason(
                SkipKind.REGISTERS, f"would need {needed} vector registers; there are {arch.vector_registers}"
            )
        return None

    def inefficiency(self, m: int, n: int, arch: Architecture, costs: CpuCosts) -> float:
        """Estimates the time for an m x n result, as a multiple of the time at the CPU's peak multiply-add rate."""

        def cycles(rows: int) -> float:
            # A step waits for the multipliers' latency, their throughput, or its loads.
            loads = rows + self.vectors
            return max(costs.multiply_latency, rows * self.vectors, loads) + costs.load_slots * loads if rows else 0

        panels = ceil_div(n, self.vectors * arch.lanes)
        return (m // self.rows * cycles(self.rows) + cycles(m % self.rows)) * panels / (m * n / arch.lanes)


def _register_tiles(arch: Architecture) -> tuple[tuple[int, int], ...]:
    if arch.vector_registers >= 32:
        return (6, 4), (8, 3), (12, 2), (7, 2), (4, 4), (12, 1)
    return (6, 2), (4, 3), (5, 2), (2, 4), (10, 1)


def even_block(extent: int, at_most: int, multiple: int) -> int:
    """Returns the size of the fewest equal blocks of about `at_most` that cover `extent`, rounded up to `multiple`."""
    return ceil_div(ceil_div(extent, ceil_div(extent, at_most)), multiple) * multiple


class MatmulConfig(RegisterTile, frozen=True):
    """A matmul in which a task computes a cache block of at most m x n, in steps of k along K.

    With `split`, that many tasks share the block's sum (split-K).
    """

    meanings = CPU_MATMUL

    m: int
    n: int
    k: int
    split: int = 1

    def why_malformed(self) -> str | None:
        return super().why_malformed() or self._not_a_power_of_two(1, "split")

    @property
    def weight_layout(self) -> int:
        """The width of the weights' panels in vectors, which is the tile's.

        It is 0 for split-K, which does not pack.
        """
        return self.vectors if self.split == 1 else 0

    def block(self, core: Matmul, arch: Architecture) -> tuple[int, int, int]:
        """Returns the cache block's m, n and k, adjusted to divide the problem evenly."""
        return (
            even_block(core.m.extent, self.m, self.rows),
            even_block(core.n.extent, self.n, self.vectors * arch.lanes),
            even_block(core.k.extent, self.k, 16 if core.k.extent > self.k else 1),
        )


class MatmulSpace(Space[Matmul, MatmulConfig, CpuCosts]):
    config_type = MatmulConfig

    def configs(self) -> Iterator[MatmulConfig]:
        blocks = ((48, 256, 256), (96, 64, 256), (96, 256, 384), (144, 96, 384), (144, 192, 256), (288, 128, 192))
        for tile, block in itertools.product(_register_tiles(self.arch), blocks):
            yield MatmulConfig(*tile, *block)
        for split in (2, 16):
            yield MatmulConfig(*_register_tiles(self.arch)[0], *blocks[0], split)

    def estimate(self, config: MatmulConfig) -> float:
        core = self.core
        m, n, k = config.block(core, self.arch)
        tasks = core.batch.extent * ceil_div(core.m.extent, m) * ceil_div(core.n.extent, n)
        more_m, more_n, more_k = self.costs.block_overheads
        traffic = 1 + more_n / n + more_m / m + more_k / k
        if config.split > 1:
            traffic += self.costs.split_penalty
        tile_cost = config.inefficiency(core.m.extent, core.n.extent, self.arch, self.costs)
        return tile_cost * traffic * _imbalance(tasks, self.arch.units)

    def effect(self, config: MatmulConfig) -> object:
        return min(config.rows, self.core.m.extent), config.vectors, config.block(self.core, self.arch), config.split

    def is_atomic(self, config: MatmulConfig) -> bool:
        return config.split > 1

    def why_invalid(self, config: MatmulConfig) -> SkipReason | None:
        return why_split_invalid(self.kernel, config.split)

    def why_pruned(self, config: MatmulConfig) -> SkipReason | None:
        m, n = self.core.m.extent, self.core.n.extent
        if why_pruned := self.why_invalid(config) or why_split_pruned(self.core, config.split):
            return why_pruned
        if config.split > 1 and (m * n > 1024 * self.arch.units or self.core.k.extent < 1024):
            return SkipReason(
                SkipKind.SPLIT_DOES_NOT_PAY,
                f"split-K would not repay its zero-fill and atomics for {m}x{n} results with k = {self.core.k.extent}",
            )
        best = min(RegisterTile(*tile).inefficiency(m, n, self.arch, self.costs) for tile in _register_tiles(self.arch))
        if (ratio := config.inefficiency(m, n, self.arch, self.costs) / best) > 1.25:
            tile = f"{config.rows}x{config.vectors * self.arch.lanes}"
            return SkipReason(
                SkipKind.POOR_FIT,
                f"a {tile} register tile needs {ratio:.1f} times the issue slots of the best one for {m}x{n}",
            )
        # The multiplication's result needs a register.
        adds_apart = self.core.operands is Operands.I8 and self.arch.integer_terms < 4
        return config.why_too_many_registers(self.arch, 2 if adds_apart else 1)


class AttentionConfig(RegisterTile, frozen=True):
    meanings = CPU_ATTENTION

    queries: int  # the most queries in a task


class AttentionSpace(Space[Attention, AttentionConfig, CpuCosts]):
    config_type = AttentionConfig

    def configs(self) -> Iterator[AttentionConfig]:
        for tile, queries in itertools.product(_register_tiles(self.arch)[:3], (48, 256)):
            yield AttentionConfig(*tile, queries)

    def estimate(self, config: AttentionConfig) -> float:
        core = self.core
        queries = even_block(core.query.extent, config.queries, config.rows)
        tasks = core.batch.extent * ceil_div(core.query.extent, queries)
        tile_costs = (
            config.inefficiency(core.query.extent, side.extent, self.arch, self.costs)
            for side in (core.key, core.width)
        )
        return math.fsum(tile_costs) * (1 + self.costs.head_queries / queries) * _imbalance(tasks, self.arch.units)

    def effect(self, config: AttentionConfig) -> object:
        return config.rows, config.vectors, even_block(self.core.query.extent, config.queries, config.rows)

    def why_pruned(self, config: AttentionConfig) -> SkipReason | None:
        return config.why_too_many_registers(self.arch)
