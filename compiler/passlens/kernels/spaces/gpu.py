"""Configs of the Triton schedules."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from passlens.ir.ops import Operands
from passlens.kernels.architecture import Architecture
from passlens.kernels.config import PerfConfig, ceil_div, power_of_two
from passlens.kernels.description import Attention, Elements, Matmul, Reduction
from passlens.kernels.spaces.base import Space, shared_memory_excess, split_impossibility, split_objection
from passlens.kernels.views import epilogue_views, factor_view

MIN_TILE = 16  # the matrix instructions' smallest side
SLICE_WIDTH = 64  # a persistent block finishes a tile this many columns at a time
_KEPT_SHARED_BYTES = 1024  # what the driver takes beside each block's own shared memory


class Tma:
    """The values of a config's `tma`: what the copy engine moves, wherever that is a plain strided array."""

    NONE, FACTORS, ALL = range(3)


def _tma_fault(tma: int) -> str | None:
    return "tma must be 0 (none), 1 (factors) or 2 (results too)" if tma > Tma.ALL else None


def _tma_impossibility(tma: int, arch: Architecture) -> str | None:
    return f"{arch.name} has no TMA, which needs sm_90 or later" if tma and not arch.has_tma else None


@dataclass(frozen=True)
class PointwiseConfig(PerfConfig):
    block: int
    warps: int

    def fault(self) -> str | None:
        return self._not_a_power_of_two(1, "block", "warps")


class PointwiseSpace(Space[Elements, PointwiseConfig]):
    config_type = PointwiseConfig

    def configs(self) -> Iterator[PointwiseConfig]:
        for block, warps in ((128, 4), (256, 2), (256, 4), (512, 2), (512, 4), (1024, 4), (2048, 4), (2048, 8)):
            yield PointwiseConfig(block, warps)

    def estimate(self, config: PointwiseConfig) -> float:
        # Several blocks for each multiprocessor, and then up to one 16-byte vector for each thread.
        wanted = min(max(self.core.element.extent / (4 * self.arch.units), 128), 1024)
        return abs(math.log2(config.block / wanted)) + abs(config.warps - 4) / 16

    def objection(self, config: PointwiseConfig) -> str | None:
        size = self.core.element.extent
        return (
            f"a block of {config.block} is over twice the {size} elements"
            if config.block >= 2 * max(size, 128)
            else None
        )


@dataclass(frozen=True)
class ReduceConfig(PerfConfig):
    """A tile of rows by columns. With no `columns` a row stays whole in registers; with 1, each thread owns rows."""

    rows: int
    warps: int
    columns: int = 0

    def fault(self) -> str | None:
        return self._not_a_power_of_two(1, "rows", "warps", *(["columns"] if self.columns else []))

    def width(self, extent: int) -> int:
        return min(self.columns or power_of_two(extent), power_of_two(extent))


class ReduceSpace(Space[Reduction, ReduceConfig]):
    config_type = ReduceConfig
    _MAX_PER_THREAD = 64
    _MAX_SERIAL_STEPS = 512

    def configs(self) -> Iterator[ReduceConfig]:
        for rows, warps in ((1, 1), (1, 2), (1, 4), (1, 8), (2, 2), (4, 4), (8, 4), (16, 4), (64, 4), (256, 4)):
            yield ReduceConfig(rows, warps)
        for rows, warps, columns in ((1, 8, 2048), (1, 16, 8192), (4, 4, 512), (16, 8, 256), (64, 8, 64)):
            yield ReduceConfig(rows, warps, columns)
        for rows in (128, 512, 1024):
            yield ReduceConfig(rows, 4, 1)

    @property
    def size_class(self) -> str:
        return "across" if self._across else "along"

    @property
    def _across(self) -> bool:
        """Whether neighbours in memory are in different rows, as in channels-last pooling."""
        load = self.kernel.main_load
        return load is not None and abs(load.index.stride(self.core.row)) == 1

    def estimate(self, config: ReduceConfig) -> float:
        rows, columns = self.core.row.extent, self.core.column.extent
        width, threads = config.width(columns), config.warps * self.arch.lanes
        per_thread = config.rows * width / threads
        resident = self.arch.units * min(2048 // threads, 32)
        waves = max(ceil_div(rows, config.rows) / resident, 1)
        if width == 1:
            # Neighbouring threads read neighbouring rows, and the steps of a thread overlap.
            return waves * columns * (0.1 + per_thread / 32) * (1 if self._across else 8) + waves * 1024 / config.rows
        contiguous = min(config.rows if self._across else width, 32)
        step = (4 + per_thread * math.sqrt(32 / contiguous) / 2) * (4 if self._across and columns <= 64 else 1)
        return waves * (ceil_div(columns, width) * step + math.log2(config.warps))

    def effect(self, config: ReduceConfig) -> object:
        return config.rows, config.warps, config.width(self.core.column.extent)

    def objection(self, config: ReduceConfig) -> str | None:
        rows, columns = self.core.row.extent, self.core.column.extent
        width = config.width(columns)
        per_thread = config.rows * width // (config.warps * self.arch.lanes)
        if config.rows >= 2 * rows:
            return f"a tile of {config.rows} rows is at least twice the problem's {rows}"
        if per_thread > self._MAX_PER_THREAD:
            return f"each thread would hold {per_thread} elements; registers take about {self._MAX_PER_THREAD}"
        if width == 1 and columns > self._MAX_SERIAL_STEPS:
            return f"each thread would sum {columns} elements one after another"
        return None


@dataclass(frozen=True)
class MatmulConfig(PerfConfig):
    """A block computes an m x n tile, k deep at a time, with loads issued `stages` - 1 steps ahead.

    With `split`, that many blocks share the tile's sum. With `cluster`, that many share its area. With `persist`,
    that many blocks stay on each multiprocessor and take tile after tile.
    """

    m: int
    n: int
    k: int
    warps: int
    stages: int
    split: int = 1
    cluster: int = 1
    tma: int = Tma.NONE
    persist: int = 0

    def fault(self) -> str | None:
        in_thirds = self.n == 3 * power_of_two(self.n // 3) >= 3 * MIN_TILE
        if self.cluster > 1 and (self.tma or self.persist or in_thirds):
            return "a cluster takes no tma, no persist, and only powers of two"
        tiles = self._not_a_power_of_two(MIN_TILE, "m", "k", *["n"] * (not in_thirds))
        counts = self._not_a_power_of_two(1, "warps", "split", "cluster")
        return super().fault() or tiles or counts or _tma_fault(self.tma)


def _oversized(what: str, tile: int, extent: int, smallest: int) -> str | None:
    if tile > smallest and tile >= 2 * extent:
        return f"a tile of {tile} along {what} is at least twice the problem's {extent}"
    return None


class MatmulSpace(Space[Matmul, MatmulConfig]):
    config_type = MatmulConfig
    _TILES = (
        *((16, 16, 2), (16, 32, 4), (16, 64, 4), (32, 16, 4), (32, 32, 4), (32, 64, 4), (64, 16, 4), (64, 32, 4)),
        *((64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 64, 8), (128, 128, 4), (128, 128, 8)),
        *((128, 256, 8), (256, 128, 8)),
    )  # fmt: skip
    _SPLIT_TILES = ((16, 64), (32, 32), (64, 32), (64, 64))
    _PIPELINES = ((32, 2), (32, 4), (64, 3), (64, 4), (64, 6), (128, 3), (128, 5), (256, 3))
    _TMA_TILES = (
        *((64, 64, 4), (64, 128, 4), (64, 192, 4), (128, 64, 4), (128, 96, 4), (128, 128, 4), (128, 128, 8)),
        *((128, 192, 8), (128, 256, 8), (256, 128, 8), (256, 192, 8)),
    )  # fmt: skip
    _PERSISTENT = (
        *((64, 64, 4, 4, 2), (64, 128, 4, 3, 2), (64, 128, 4, 4, 2), (128, 64, 4, 3, 2), (128, 128, 4, 3, 2)),
        *((128, 128, 8, 3, 2), (128, 128, 4, 5, 1), (128, 256, 8, 3, 1), (128, 256, 8, 4, 1), (256, 128, 8, 3, 1)),
    )  # fmt: skip

    def configs(self) -> Iterator[MatmulConfig]:
        for (m, n, warps), (k, stages) in itertools.product(self._TILES, self._PIPELINES):
            yield MatmulConfig(m, n, k, warps, stages)
        for (m, n), split in itertools.product(self._SPLIT_TILES, (2, 4, 8, 32)):
            yield MatmulConfig(m, n, 128, 4, 3, split)
        for m, n, warps in ((128, 128, 4), (256, 128, 8), (256, 256, 8)):
            yield MatmulConfig(m, n, 64, warps, 4, cluster=2)
        if self._factor_views:
            yield from self._tma_configs()

    def _tma_configs(self) -> Iterator[MatmulConfig]:
        for (m, n), (k, stages) in itertools.product(
            ((32, 32), (64, 16), (64, 32), (64, 64), (64, 128)), ((64, 6), (128, 3), (128, 5), (256, 3), (256, 4))
        ):
            yield MatmulConfig(m, n, k, 4, stages, tma=Tma.FACTORS)
        for (m, n), split in itertools.product(((64, 32), (64, 64)), (2, 4, 8)):
            yield MatmulConfig(m, n, 128, 4, 3, split, tma=Tma.FACTORS)
        for (m, n, warps), (k, stages) in itertools.product(self._TMA_TILES, ((64, 3), (64, 4), (64, 5), (128, 3))):
            yield MatmulConfig(m, n, k, warps, stages, tma=Tma.ALL)
        for m, n, warps, stages, persist in self._PERSISTENT:
            yield MatmulConfig(m, n, 64, warps, stages, tma=Tma.ALL, persist=persist)

    @functools.cached_property
    def _factor_views(self) -> int:
        """How many of the two factors the copy engine can load."""
        core = self.core
        factors = (core.a, (core.m, core.k)), (core.b, (core.k, core.n))
        views = (factor_view(self.kernel, number, core.operands, core.batch, tile) for number, tile in factors)
        return sum(map(bool, views)) if self.arch.has_tma else 0

    @functools.cached_property
    def _slice_bytes(self) -> int:
        """The shared memory that a persistent block's epilogue needs for each row of its tile."""
        kernel = self.kernel
        buffers = [kernel.stores[0].buffer, *(view.buffer for view in epilogue_views(kernel, self.core).values())]
        return SLICE_WIDTH * sum(kernel.buffers[number].dtype.size for number in buffers)

    @property
    def size_class(self) -> str:
        outputs = self.kernel.work // self.core.k.extent / self.arch.units
        return "small" if outputs < 1024 else "medium" if outputs < 8192 else "large"

    def blocks(self, config: MatmulConfig) -> int:
        core = self.core
        return (
            core.batch.extent
            * ceil_div(core.m.extent, config.m)
            * ceil_div(core.n.extent, config.n)
            * config.split
            * config.cluster
        )

    def is_atomic(self, config: MatmulConfig) -> bool:
        return config.split > 1

    def impossibility(self, config: MatmulConfig) -> str | None:
        if config.cluster > self.arch.max_cluster:
            limit = f"the limit of this {self.arch.name} and its runtime is {self.arch.max_cluster}"
            return f"a cluster of {config.cluster} blocks cannot be launched; {limit}"
        return _tma_impossibility(config.tma, self.arch) or split_impossibility(self.kernel, config.split)

    def _steps(self, config: MatmulConfig) -> int:
        return ceil_div(self.core.k.extent, config.k * config.split)

    def _stage_bytes(self, config: MatmulConfig) -> int:
        return (config.m // config.cluster + config.n) * config.k * self.core.operands.dtype.size

    def _shared_bytes(self, config: MatmulConfig) -> int:
        if config.persist:
            return self._stage_bytes(config) * config.stages + config.m * self._slice_bytes
        return self._stage_bytes(config) * (config.stages if self._steps(config) > 1 else 1)

    def estimate(self, config: MatmulConfig) -> float:
        """The work on one multiprocessor, plus the waits that its resident blocks cannot hide from each other.

        The constants are nanoseconds, fitted to max profiles of ResNet-50 and BERT at three batch sizes on an H100.
        """
        steps, per_unit = self._steps(config), ceil_div(self.blocks(config), self.arch.units)
        area, threads = config.m * config.n, config.warps * self.arch.lanes
        fitting = min(self.arch.shared_bytes // self._shared_bytes(config), 65536 // (area + 48 * threads))
        rate = (8600 if config.m >= 64 else 1500) / {Operands.F32: 6, Operands.TF32: 2}.get(self.core.operands, 1)
        loading = self._stage_bytes(config) / 150
        step = math.hypot(loading, 2 * area * config.k / rate) * (1.2 if threads > 128 and area <= 8192 else 1)
        waits = steps * (96 + 320 / max(config.stages - 1, 0.5) ** 2) + 970 + 2.15 * loading
        time = per_unit * (steps * step + area / 12) + ceil_div(per_unit, max(fitting, 1)) * waits
        # The largest tiles take several times as long to build, and a cluster is only worth it when measured.
        return (time + 1270 * (config.split > 1)) * (1.1 if area > 16384 else 1) * config.cluster

    def effect(self, config: MatmulConfig) -> object:
        pipelined = self._steps(config) > 1 or config.persist
        tma = Tma.NONE if config.tma == Tma.FACTORS and not (pipelined and self._factor_views) else config.tma
        return dataclasses.replace(config, stages=config.stages if pipelined else 0, tma=tma)

    def _persistence_objection(self, config: MatmulConfig) -> str | None:
        blocks, resident = self.blocks(config), config.persist * self.arch.units
        shared = config.persist * (self._shared_bytes(config) + _KEPT_SHARED_BYTES) - _KEPT_SHARED_BYTES
        if self._factor_views < 2:
            return "a persistent grid only pays where TMA can load both factors"
        if blocks <= resident:
            return f"{blocks} tiles would give none of {resident} persistent blocks a second one"
        if shared > self.arch.shared_bytes:
            return f"{config.persist} blocks together would need " + shared_memory_excess(
                shared, self.arch.shared_bytes
            )
        return None

    def objection(self, config: MatmulConfig) -> str | None:
        core, arch = self.core, self.arch
        if reason := self.impossibility(config) or split_objection(self.core, config.split):
            return reason
        if config.split > 1 and (self._steps(config) < 2 or self.blocks(config) > 4 * arch.units):
            terms = core.k.extent // config.split
            return f"{self.blocks(config)} blocks of {terms} terms would not repay a prefill and atomics"
        if self._shared_bytes(config) > arch.shared_bytes:
            return "would need " + shared_memory_excess(self._shared_bytes(config), arch.shared_bytes)
        if config.persist and (reason := self._persistence_objection(config)):
            return reason
        if core.operands is Operands.F32 and config.m * config.n > 64 * config.warps * arch.lanes:
            return f"float32 products need two accumulators, and {config.m}x{config.n} would spill them"
        blocks, finest = self.blocks(config), self.blocks(MatmulConfig(MIN_TILE, MIN_TILE, 32, 1, 1))
        if blocks * 4 < arch.units and finest > 8 * blocks:
            return f"{blocks} blocks would leave most of the {arch.units} multiprocessors idle"
        if blocks > 16 * arch.units and config.m * config.n < 2048 and min(core.m.extent, core.n.extent) >= 64:
            return f"{blocks} blocks of {config.m}x{config.n} would read the operands too many times"
        return (
            _oversized("m", config.m, core.m.extent, MIN_TILE)
            or _oversized("n", config.n, core.n.extent, MIN_TILE)
            or _oversized("k", config.k, core.k.extent, 32)
        )


@dataclass(frozen=True)
class AttentionConfig(PerfConfig):
    """A block takes `queries` rows through all keys, `keys` at a time."""

    queries: int
    keys: int
    warps: int
    stages: int
    tma: int = Tma.NONE

    def fault(self) -> str | None:
        tiles = self._not_a_power_of_two(MIN_TILE, "queries", "keys")
        return super().fault() or tiles or self._not_a_power_of_two(1, "warps") or _tma_fault(self.tma)


def head_tile(extent: int) -> int:
    return max(power_of_two(extent), MIN_TILE)


class AttentionSpace(Space[Attention, AttentionConfig]):
    config_type = AttentionConfig

    def configs(self) -> Iterator[AttentionConfig]:
        tiles = ((16, 1), (16, 4), (32, 2), (32, 4), (64, 4), (128, 4), (128, 8))
        for (queries, warps), (keys, stages) in itertools.product(
            tiles, ((32, 2), (64, 2), (64, 3), (128, 2), (256, 1))
        ):
            yield AttentionConfig(queries, keys, warps, stages)
            if self._keys_are_a_view and queries >= 64 and keys <= 128:
                yield from (AttentionConfig(queries, keys, warps, stages, tma) for tma in (Tma.FACTORS, Tma.ALL))

    @functools.cached_property
    def _keys_are_a_view(self) -> bool:
        core = self.core
        view = factor_view(self.kernel, core.k, core.operands, core.batch, (core.depth, core.key))
        return self.arch.has_tma and view is not None

    def impossibility(self, config: AttentionConfig) -> str | None:
        return _tma_impossibility(config.tma, self.arch)

    @property
    def size_class(self) -> str:
        return "small" if self.core.batch.extent * self.core.query.extent < 64 * self.arch.units else "large"

    def estimate(self, config: AttentionConfig) -> float:
        core = self.core
        per_unit = ceil_div(core.batch.extent * ceil_div(core.query.extent, config.queries), self.arch.units)
        per_warp = config.queries * config.keys / config.warps
        step = 400 / min(per_unit, 3) + per_warp * (0.25 if config.queries >= 64 else 0.6) * max(config.warps / 4, 1)
        return (
            per_unit
            * (
                ceil_div(core.key.extent, config.keys)
                * step
                * (1 + per_warp / 8192)
                * (1.5 if per_unit > 2 and (config.queries, config.keys) != (64, 64) else 1)
                + 300
            )
            - config.stages
        )

    def effect(self, config: AttentionConfig) -> object:
        if self.core.key.extent >= 2 * config.keys:
            return config
        return dataclasses.replace(config, stages=0, tma=config.tma if config.tma == Tma.ALL else Tma.NONE)

    def objection(self, config: AttentionConfig) -> str | None:
        if reason := self.impossibility(config):
            return reason
        core = self.core
        depth, width = head_tile(core.depth.extent), head_tile(core.width.extent)
        shared = (config.queries * depth + config.keys * (depth + width) * config.stages) * core.operands.dtype.size
        per_thread = config.queries * (config.keys + width) // (config.warps * self.arch.lanes)
        if shared > self.arch.shared_bytes:
            return "would need " + shared_memory_excess(shared, self.arch.shared_bytes)
        if per_thread > (limit := 96 if core.operands is Operands.F32 else 192):
            return f"each thread would hold {per_thread} sums; registers take about {limit}"
        return _oversized("the queries", config.queries, core.query.extent, MIN_TILE) or _oversized(
            "the keys", config.keys, core.key.extent, 32
        )
