"""Ranks and prunes the sliced-K configs of a skinny GEMM, in which each warp of a block sums a slice of K."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from passlens.ir.index import Index
from passlens.ir.ops import SKINNY_GEMM_ROWS
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.dataflow import is_constant
from passlens.kernels.description import Load
from passlens.kernels.spaces.gpu.convolution import ConvolutionSpace
from passlens.kernels.spaces.gpu.matmul_configs import LOADED_LINES, LOADED_TERMS, MatmulConfig, Schedule
from passlens.kernels.spaces.gpu.shared_memory import OperandLoad, SharedBytes
from passlens.kernels.spaces.gpu.tiles import MIN_TILE, oversized
from passlens.profile.outcomes import SkipKind, SkipReason

_MOST_ROWS, _LEAST_TERMS = 256, 256
_USUAL_STEPS, _MANY_STEPS, MAX_STEPS = 12, 24, 64  # the K loop is fully unrolled
_OTHER_REGISTERS = 32  # what a thread needs beside its weights and its accumulators
# Where sliced-K does not rank first, since it builds slowly, it still saves a short kernel about a microsecond.
_GAIN, _FEW_WEIGHTS = 0.12, 1 << 23


class SlicedKSpace(ConvolutionSpace):
    """The pipelined GEMM configs, and also the sliced-K ones for a matmul with a small M and a long K."""

    def configs(self) -> Iterator[MatmulConfig]:
        yield from self._sliced_configs()
        yield from super().configs()

    def _sliced_configs(self) -> list[MatmulConfig]:
        if not self._suits_sliced_k:
            return []
        rows = min(max(power_of_two(self.core.m.extent), LOADED_LINES), SKINNY_GEMM_ROWS)
        heights = (rows, MIN_TILE) if self.core.m.extent > SKINNY_GEMM_ROWS else (rows,)
        shapes = itertools.product(heights, (16, 32), (2, 4, 8, 16), (1, 2))
        return list(dict.fromkeys(itertools.starmap(self._config, shapes)))

    def _config(self, m: int, n: int, warps: int, sharing: int) -> MatmulConfig:
        """Builds a config that loads as many weights ahead as registers hold, when `sharing` blocks share them."""
        terms, depth = self.core.k.extent, warps * LOADED_TERMS
        if terms > 3 * depth:  # a warp then takes whole cache lines
            depth *= 4 if terms > 2 * depth * _USUAL_STEPS else 2
        registers = 64 if warps > 8 else 96 if m > MIN_TILE else 128
        ahead = registers // sharing // self._weight_registers(n, depth, warps)
        return MatmulConfig(m, n, depth, warps, max(min(ahead, ceil_div(terms, depth)), 1), sliced=1)

    def _weight_registers(self, n: int, terms: int, warps: int) -> int:
        return n * terms // (2 * warps * self.arch.lanes)

    @functools.cached_property
    def _suits_sliced_k(self) -> bool:
        core = self.core
        is_small = core.m.extent <= SKINNY_GEMM_ROWS or (core.m.extent <= _MOST_ROWS and super().size_class == "small")
        if not is_small or core.k.extent < _LEAST_TERMS or self._why_no_sliced_k():
            return False
        return self._is_in_vectors_along_sum(core.a) and self._is_in_vectors_along_sum(core.b)

    def _is_in_vectors_along_sum(self, number: int) -> bool:
        load, core = self.kernel.values[number], self.core
        if not isinstance(load, Load) or not OperandLoad.of(self.kernel, number, core.operands, core.k).loaded_bytes:
            return False
        return any(scale == 1 and core.k in Index.of(atom).atoms() for atom, scale in load.index.terms)

    @functools.cached_property
    def _prefers_sliced_k(self) -> bool:
        """Returns whether the sliced-K configs rank first.

        They save a few microseconds of latency, but every block loads all rows of the first operand again.
        """
        core, costs = self.core, self.costs.sliced
        width = min(core.n.extent, core.k.extent)
        if not self._suits_sliced_k or core.m.extent > SKINNY_GEMM_ROWS:
            return False
        if core.m.extent > 1:
            return core.m.extent * width <= costs.row_elements
        # For a long K, the GEMV schedule is as fast and builds sooner, unless its many blocks all add to one total.
        return (width if self.kernel.accumulates else core.k.extent) <= costs.one_row_width

    @property
    def runners_up(self) -> int:
        return 3 if self._prefers_sliced_k else super().runners_up

    def other_picks(self) -> list[MatmulConfig]:
        if self._prefers_sliced_k:
            return self.best_where(lambda config: not config.sliced, 3)
        return self.best_where(lambda config: config.sliced, 2) + super().other_picks()

    def shared_bytes(self, config: MatmulConfig) -> SharedBytes:
        return SharedBytes(0, 4 * config.m * config.n * config.warps) if config.sliced else super().shared_bytes(config)

    def precedence(self, config: MatmulConfig) -> int:
        if not config.sliced:
            return super().precedence(config)
        return Schedule.PREFERRED_SLICED_K if self._prefers_sliced_k else Schedule.SLICED_K

    def estimate(self, config: MatmulConfig) -> float:
        return self._sliced_cost(config) if config.sliced else super().estimate(config)

    def expected_gain(self, config: MatmulConfig, pick: MatmulConfig) -> float:
        saves_much = config.sliced and not pick.sliced and self.core.n.extent * self.core.k.extent <= _FEW_WEIGHTS
        is_as_likely = pick.sliced and config.is_gemv and self.core.m.extent == 1
        return _GAIN if saves_much or is_as_likely else super().expected_gain(config, pick)

    def _sliced_cost(self, config: MatmulConfig) -> float:
        costs, steps, threads = self.costs.sliced, self._steps(config), config.warps * self.arch.lanes
        waiting = self._weight_registers(config.n, config.k * config.stages, config.warps)
        registers = waiting + config.m * config.n // self.arch.lanes + _OTHER_REGISTERS
        per_unit = ceil_div(self.blocks(config), self.arch.units)
        waves = ceil_div(per_unit, max(self.costs.multiprocessor.registers // (threads * registers), 1))
        late_columns = config.n * (1 - config.stages / steps)
        loads = per_unit * self.core.k.extent * (config.m + costs.late_weight * late_columns)
        waits = costs.round_of_loads * steps / config.stages + costs.term_of_a_warp * steps * config.k / config.warps
        return loads + waves * (costs.wave + waits)

    def _why_no_sliced_k(self) -> str | None:
        if not self.arch.is_nvidia:
            return "sliced-K needs NVIDIA's tensor cores"
        if not (self.core.operands.dtype.is_half and is_constant(self.kernel, self.core.b)):
            return "sliced-K needs fp16 or bf16 operands, and constant weights"
        return None

    def why_invalid(self, config: MatmulConfig) -> SkipReason | None:
        if not config.sliced:
            return super().why_invalid(config)
        if reason := self._why_no_sliced_k():
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        return self._why_too_many_steps(config, MAX_STEPS) or self._why_too_narrow_to_deinterleave(config.n)

    def _why_too_many_steps(self, config: MatmulConfig, limit: int) -> SkipReason | None:
        if (steps := self._steps(config)) > limit:
            reason = f"the K loop would be unrolled into {steps} steps; the limit is {limit}"
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        return None

    def why_pruned(self, config: MatmulConfig) -> SkipReason | None:
        if not config.sliced:
            return super().why_pruned(config)
        return (
            self.why_invalid(config)
            or self._why_too_many_steps(config, _MANY_STEPS)
            or oversized("n", config.n, self.core.n.extent, MIN_TILE)
            or oversized("k", config.k, self.core.k.extent, LOADED_TERMS)
        )
