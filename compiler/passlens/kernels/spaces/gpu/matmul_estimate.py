"""Estimates the cost of a GEMM's configs on the tensor cores, by which the heuristic ranks them."""

from __future__ import annotations

import functools
import math

from passlens.ir.ops import Fn
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import arguments_of, values_under
from passlens.kernels.description import Apply, Load, Matmul
from passlens.kernels.spaces.base import Space
from passlens.kernels.spaces.gpu.costs import GpuCosts
from passlens.kernels.spaces.gpu.matmul_configs import MatmulConfig
from passlens.kernels.spaces.gpu.tiles import Tma
from passlens.kernels.tma_views import epilogue_views, operand_view

SLICE_WIDTH = 64  # a persistent block runs its epilogue on this many columns at a time
_OTHER_REGISTERS = 48  # what a thread needs beside its accumulators
# What runners-up gained over the pick on an H100, on average. It falls as their estimate exceeds the pick's.
_GAIN_OF_A_TIE, _ESTIMATE_ERROR = 0.05, 0.22


class MatmulEstimate(Space[Matmul, MatmulConfig, GpuCosts]):
    """The cost model of a pipelined GEMM. `MatmulSpace` lists and prunes its configs."""

    config_type = MatmulConfig

    def blocks(self, config: MatmulConfig) -> int:
        core = self.core
        tiles = core.batch.extent * ceil_div(core.m.extent, config.m) * ceil_div(core.n.extent, config.n)
        return tiles * config.split * config.cluster

    def peeled_rows(self, config: MatmulConfig) -> int:
        if not config.peel or self.kernel.accumulates:
            return 0
        blocks, wave = self.blocks(config), self._resident(config) * self.arch.units
        in_a_row = blocks // ceil_div(self.core.m.extent, config.m)
        kept = (blocks - blocks % wave) // in_a_row * config.m
        return max(self.core.m.extent - kept, 0) if kept else 0

    def estimate(self, config: MatmulConfig) -> float:
        return self._over_lengths([self.core.m], functools.partial(self._estimate_for, config))

    def expected_gain(self, config: MatmulConfig, pick: MatmulConfig) -> float:
        if config.is_unrolled or self.precedence(config) != self.precedence(pick):
            return super().expected_gain(config, pick)
        excess = max(self.estimate(config) / self.estimate(pick) - 1, 0)
        return _GAIN_OF_A_TIE * math.exp(-excess / _ESTIMATE_ERROR)

    def _estimate_for(self, config: MatmulConfig, share: float) -> float:
        """Estimates one multiprocessor's work, plus the stalls that its resident blocks cannot hide from each other.

        `share` is the part of the rows that is computed.
        """
        if config.teams:
            return self._estimate_for(config.unspecialised, share) * self._specialisation_factor(config)
        costs, steps = self.costs.matmul, self._steps(config)
        peeled = self.peeled_rows(config) / self.core.m.extent
        rows = self.core.m.extent
        blocks = self.blocks(config) // ceil_div(rows, config.m) * ceil_div(math.ceil(share * rows), config.m)
        per_unit = ceil_div(round(blocks * (1 - peeled)), self.arch.units)
        waves = ceil_div(per_unit, self._resident(config))

        weight = 1 + costs.operand_weight * self._tile_operands + costs.operation_weight * self._operations
        epilogue = config.m * config.n * weight / self.core.interleaved_count
        element_rate = costs.tma_element_rate if config.tma == Tma.ALL else costs.pointer_element_rate
        work = steps * self._step_time(config, per_unit) + epilogue / element_rate
        waits = steps * self._stall_time(config) + epilogue / (costs.warp_element_rate * config.warps)
        start = self._start_time(config)
        starts = start + costs.next_tile * waves if config.persist else start * waves

        time = per_unit * work + waves * waits + starts
        if config.split > 1:
            time += costs.split_launches
        if peeled:
            time += costs.peeled_launch + costs.peeled_penalty * time * peeled / (1 - peeled)
        return time * self._build_penalty(config) * config.cluster  # a cluster has to win by measurement

    def _specialisation_factor(self, config: MatmulConfig) -> float:
        """Returns a warp-specialised config's time against that of persistent blocks with the same tile.

        Consumers that take turns hide each other's epilogues, if they have several tiles and no residual to wait for.
        """
        costs = self.costs.matmul
        if config.is_cooperative:
            return costs.cooperative_factor
        has_turns = self.blocks(config) > 2 * self.arch.units and config.m == config.n and not self._tile_operands
        has_work = self._operations > 2 or self.core.k.extent <= costs.ping_pong_terms
        return costs.ping_pong_factor if has_turns and has_work else costs.warp_specialisation_penalty

    def _loading_time(self, config: MatmulConfig) -> float:
        costs = self.costs.matmul
        return self._stage_bytes(config) / (
            costs.tma_byte_rate if self._all_by_tma(config) else costs.pointer_byte_rate
        )

    def _step_time(self, config: MatmulConfig, blocks_per_unit: int) -> float:
        costs, area = self.costs.matmul, config.m * config.n
        rate = costs.tall_flop_rate if config.m >= costs.tall_tile else costs.short_flop_rate
        rate /= costs.operand_penalties.get(self.core.operands, 1)
        time = math.hypot(self._loading_time(config), 2 * area * config.k / rate)
        if config.warps > 4 and area <= costs.crowded_area:
            time *= costs.crowded_penalty
        if config.n % 3 == 0:
            time *= costs.two_dots_penalty
        if self._all_by_tma(config) and blocks_per_unit > 1 and area <= costs.small_box_area:
            time *= costs.small_box_penalty
        return time

    def _stall_time(self, config: MatmulConfig) -> float:
        costs = self.costs.matmul
        time = costs.tma_stall if self._all_by_tma(config) else costs.pointer_stall
        time += costs.load_latency / max(config.stages - 1, 0.5) ** 2
        if self._is_gathered and not self._all_by_tma(config):
            time += costs.mask_time * config.m * config.k / config.warps
        return time

    def _start_time(self, config: MatmulConfig) -> float:
        costs = self.costs.matmul
        time = costs.block_start + costs.first_loads * self._loading_time(config)
        if self._operands_by_tma(config):
            time += costs.tensor_map_start
        if config.tma == Tma.ALL:
            time += costs.tensor_map_start
        if self._steps(config) > 1:
            time += costs.stage_start * config.stages
        return time

    def _build_penalty(self, config: MatmulConfig) -> float:
        """Returns a factor that penalises configs which are slow to build, since eager mode waits for its one build."""
        costs, area = self.costs.matmul, config.m * config.n
        instructions = area / self.core.interleaved_count / (config.warps * self.arch.lanes) * (2 + self._operations)
        penalty = 1 + max(instructions - costs.free_instructions, 0) / costs.doubling_instructions
        if area > costs.slow_build_area or self.peeled_rows(config):
            penalty *= costs.slow_build_penalty
        return penalty

    @functools.cached_property
    def _tma_operand_count(self) -> int:
        """The number of the two operands that TMA can load."""
        core = self.core
        operands = (core.a, (core.m, core.k)), (core.b, (core.k, core.n))
        views = (operand_view(self.kernel, number, core.operands, core.batch, tile) for number, tile in operands)
        return sum(map(bool, views)) if self.arch.has_tma else 0

    @functools.cached_property
    def _element_bytes(self) -> int:
        return self.core.operands.dtype.size

    @functools.cached_property
    def _is_gathered(self) -> bool:
        """Returns whether each step computes a mask for the first operand, as in a padded convolution."""
        operand = self.kernel.values[self.core.a]
        return isinstance(operand, Load) and bool(operand.guard)

    @functools.cached_property
    def _operations(self) -> int:
        """The number of operations on each element of a tile.

        Q/DQ and folded normalisations also do much arithmetic on their scales alone, which is not counted.
        """
        kernel, core = self.kernel, self.core
        has_scales = any(isinstance(value, Apply) and value.fn is Fn.SQRT for value in kernel.values)
        if not (core.operands.are_8_bit or has_scales):
            return sum(isinstance(value, Apply) for value in kernel.values)
        on_tiles = {
            core.accumulator,
            *(core.interleaving.accumulators if core.interleaving else ()),
            *epilogue_views(kernel, core),
        }
        for number in values_under(kernel, (store.value for store in kernel.stores)):
            if not on_tiles.isdisjoint(arguments_of(kernel, number)):
                on_tiles.add(number)
        return len(on_tiles)

    @functools.cached_property
    def _tile_operands(self) -> int:
        return len(epilogue_views(self.kernel, self.core))

    @functools.cached_property
    def _slice_bytes(self) -> int:
        """The shared memory that a persistent block's epilogue needs for each row of its tile."""
        kernel = self.kernel
        buffers = [kernel.stores[0].buffer, *(view.buffer for view in epilogue_views(kernel, self.core).values())]
        return SLICE_WIDTH * sum(kernel.buffers[number].dtype.size for number in buffers)

    def _steps(self, config: MatmulConfig) -> int:
        return ceil_div(self.core.k.extent, config.k * config.split)

    def _is_pipelined(self, config: MatmulConfig) -> bool:
        return config.is_pipelined(self._steps(config))

    def _operands_by_tma(self, config: MatmulConfig) -> int:
        return self._tma_operand_count if config.tma and self._is_pipelined(config) else 0

    def _all_by_tma(self, config: MatmulConfig) -> bool:
        return self._operands_by_tma(config) == 2

    def _stage_bytes(self, config: MatmulConfig) -> int:
        return (config.m // config.cluster + config.n) * config.k * self._element_bytes

    def _resident_bytes(self, config: MatmulConfig) -> int:
        """Returns a block's shared memory by the simple formula with which the costs were fitted."""
        stages = config.stages if self._is_pipelined(config) else 1
        return self._stage_bytes(config) * stages + (config.m * self._slice_bytes if config.persist else 0)

    def _resident(self, config: MatmulConfig) -> int:
        """Returns how many blocks fit in a multiprocessor's shared memory and registers at once."""
        if config.teams:
            return 1
        unit = self.costs.multiprocessor
        reserved = unit.reserved_shared_bytes
        shared = (self.arch.shared_bytes + reserved) // (self._resident_bytes(config) + reserved)
        registers = unit.registers // (config.m * config.n + _OTHER_REGISTERS * config.warps * self.arch.lanes)
        return config.persist or max(min(shared, registers), 1)
