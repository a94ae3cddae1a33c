"""Configs of the C schedules."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from passlens.kernels.architecture import Architecture
from passlens.kernels.config import PerfConfig, ceil_div
from passlens.kernels.description import Attention, Elements, Matmul, Reduction
from passlens.kernels.spaces.base import Space, split_impossibility, split_objection


def _imbalance(tasks: int, threads: int) -> float:
    """How much longer the busiest thread works than the average one."""
    return ceil_div(tasks, threads) * threads / tasks


@dataclass(frozen=True)
class PointwiseConfig(PerfConfig):
    grain: int  # elements in a task


class PointwiseSpace(Space[Elements, PointwiseConfig]):
    config_type = PointwiseConfig

    def configs(self) -> Iterator[PointwiseConfig]:
        return map(PointwiseConfig, (2048, 16384, 131072))

    def estimate(self, config: PointwiseConfig) -> float:
        tasks = ceil_div(self.core.element.extent, config.grain)
        return _imbalance(tasks, self.arch.units) * (1 + 500 / config.grain)

    def effect(self, config: PointwiseConfig) -> object:
        return min(config.grain, self.core.element.extent)


@dataclass(frozen=True)
class ReduceConfig(PerfConfig):
    """`rows` to a task. Vectors run along each row, or with `across` over neighbouring rows."""

    rows: int
    across: int = 0

    def fault(self) -> str | None:
        return super().fault() or (
            "rows must be at most 4096 with across" if self.across and self.rows > 4096 else None
        )


class ReduceSpace(Space[Reduction, ReduceConfig]):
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
        against_the_grain = bool(config.across) != (self.size_class == "across")
        overhead = 1 + 500 / (min(config.rows, rows) * self.core.column.extent)
        return _imbalance(ceil_div(rows, config.rows), self.arch.units) * overhead * (8 if against_the_grain else 1)

    def effect(self, config: ReduceConfig) -> object:
        return min(config.rows, self.core.row.extent), bool(config.across)


@dataclass(frozen=True)
class RegisterTile(PerfConfig):
    """The innermost product holds `rows` by `vectors` vector registers of sums."""

    rows: int
    vectors: int

    def fault(self) -> str | None:
        return super().fault() or ("the tile has over 64 vectors" if self.rows * self.vectors > 64 else None)

    def register_objection(self, arch: Architecture) -> str | None:
        needed = self.rows * self.vectors + self.vectors + 1
        if needed > arch.vector_registers:
            return f"would need {needed} vector registers; there are {arch.vector_registers}"
        return None

    def inefficiency(self, m: int, n: int, arch: Architecture) -> float:
        """Time for an m x n result, relative to the multipliers' peak."""

        def cycles(rows: int) -> float:
            # A step waits for the multipliers' latency, their throughput, or its loads.
            return max(8.5, rows * self.vectors, rows + self.vectors) + 0.4 * (rows + self.vectors) if rows else 0

        panels = ceil_div(n, self.vectors * arch.lanes)
        return (m // self.rows * cycles(self.rows) + cycles(m % self.rows)) * panels / (m * n / arch.lanes)


def _register_tiles(arch: Architecture) -> tuple[tuple[int, int], ...]:
    if arch.vector_registers >= 32:
        return (6, 4), (8, 3), (12, 2), (7, 2), (4, 4), (12, 1)
    return (6, 2), (4, 3), (5, 2), (2, 4), (10, 1)


def even_block(extent: int, at_most: int, multiple: int) -> int:
    """The size of the fewest equal blocks of about `at_most` that cover `extent`, in whole tiles."""
    return ceil_div(ceil_div(extent, ceil_div(extent, at_most)), multiple) * multiple


@dataclass(frozen=True)
class MatmulConfig(RegisterTile):
    """A task computes a block of at most m x n, k deep at a time. With `split`, that many share the block's sum."""

    m: int
    n: int
    k: int
    split: int = 1

    def fault(self) -> str | None:
        return super().fault() or self._not_a_power_of_two(1, "split")

    def block(self, core: Matmul, arch: Architecture) -> tuple[int, int, int]:
        return (
            even_block(core.m.extent, self.m, self.rows),
            even_block(core.n.extent, self.n, self.vectors * arch.lanes),
            even_block(core.k.extent, self.k, 16 if core.k.extent > self.k else 1),
        )


class MatmulSpace(Space[Matmul, MatmulConfig]):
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
        traffic = 1 + 5 / n + 6 / m + 8 / k + 100 * (config.split > 1)
        return (
            config.inefficiency(core.m.extent, core.n.extent, self.arch) * traffic * _imbalance(tasks, self.arch.units)
        )

    def effect(self, config: MatmulConfig) -> object:
        return min(config.rows, self.core.m.extent), config.vectors, config.block(self.core, self.arch), config.split

    def is_atomic(self, config: MatmulConfig) -> bool:
        return config.split > 1

    def impossibility(self, config: MatmulConfig) -> str | None:
        return split_impossibility(self.kernel, config.split)

    def objection(self, config: MatmulConfig) -> str | None:
        m, n = self.core.m.extent, self.core.n.extent
        if reason := self.impossibility(config) or split_objection(self.core, config.split):
            return reason
        if config.split > 1 and (m * n > 1024 * self.arch.units or self.core.k.extent < 1024):
            return f"{m}x{n} sums of {self.core.k.extent} terms would not repay a prefill and atomics"
        best = min(RegisterTile(*tile).inefficiency(m, n, self.arch) for tile in _register_tiles(self.arch))
        if (ratio := config.inefficiency(m, n, self.arch) / best) > 1.25:
            tile = f"{config.rows}x{config.vectors * self.arch.lanes}"
            return f"a {tile} register tile needs {ratio:.1f} times the issue slots of the best one for {m}x{n}"
        return config.register_objection(self.arch)


@dataclass(frozen=True)
class AttentionConfig(RegisterTile):
    queries: int  # at most, in a task


class AttentionSpace(Space[Attention, AttentionConfig]):
    config_type = AttentionConfig

    def configs(self) -> Iterator[AttentionConfig]:
        for tile, queries in itertools.product(_register_tiles(self.arch)[:3], (48, 256)):
            yield AttentionConfig(*tile, queries)

    def estimate(self, config: AttentionConfig) -> float:
        core = self.core
        queries = even_block(core.query.extent, config.queries, config.rows)
        tasks = core.batch.extent * ceil_div(core.query.extent, queries)
        products = (config.inefficiency(core.query.extent, side.extent, self.arch) for side in (core.key, core.width))
        return math.fsum(products) * (1 + 12 / queries) * _imbalance(tasks, self.arch.units)

    def effect(self, config: AttentionConfig) -> object:
        return config.rows, config.vectors, even_block(self.core.query.extent, config.queries, config.rows)

    def objection(self, config: AttentionConfig) -> str | None:
        return config.register_objection(self.arch)
