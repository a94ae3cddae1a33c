"""Ranks and prunes the configs of a GEMV: a matmul with so few rows that it can do without tensor cores."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

from passlens.kernels.dataflow import indices_under, is_gathered
from passlens.kernels.quantised_weights import terms_in_a_run, terms_in_a_vector
from passlens.kernels.spaces.gpu.matmul_configs import MatmulConfig, Schedule
from passlens.kernels.spaces.gpu.shared_memory import SharedBytes
from passlens.kernels.spaces.gpu.sliced_k import MAX_STEPS, SlicedKSpace
from passlens.kernels.spaces.gpu.tiles import oversized
from passlens.profile.outcomes import SkipKind, SkipReason

_VECTOR = 8  # weights that a thread loads at once
_MAX_WAITING = 256  # weights that a thread can hold
_MIN_TERMS = 64  # a shorter K would leave most of a warp idle, since a block has only a few columns
_QUANTISED_COLUMNS = 8  # columns that repay loading and scaling a row, which has more bytes than a quantised column
_GATHERED_COLUMNS = 4  # experts have so many columns that starting a block for each would take longer than their loads
_SUMMED_COLUMNS = 4  # columns of a block when all blocks add to one address, which serialises their atomics


class GemvSpace(SlicedKSpace):
    """The GEMV configs (`m=1`), and also all configs that use the tensor cores."""

    def configs(self) -> Iterator[MatmulConfig]:
        if self._suits_gemv:
            for n, warps, stages in itertools.product((1, 2, 4, 8, 16), (1, 2, 4, 8, 16), (2, 8)):
                yield MatmulConfig(1, n, self._vector * warps * self.arch.lanes, warps, stages)
        yield from super().configs()

    @functools.cached_property
    def _is_quantised(self) -> bool:
        return terms_in_a_run(self.kernel, self.core) is not None

    @property
    def _vector(self) -> int:
        return terms_in_a_vector(self.core.quantised) if self.core.quantised and self._is_quantised else _VECTOR

    @functools.cached_property
    def _suits_gemv(self) -> bool:
        """Returns whether K is long and the weights are contiguous along it, as constant weights are."""
        if self._is_quantised:
            return True
        indices = indices_under(self.kernel, [self.core.b])
        return self.core.k.extent >= _MIN_TERMS and any(index.stride(self.core.k) == 1 for index in indices)

    @property
    def size_class(self) -> str:
        # "few rows" is the key under which tune lists keep the GEMV configs.
        return "few rows" if self._suits_gemv else super().size_class

    @property
    def runners_up(self) -> int:
        if self._is_quantised:
            return 5
        return 3 if self._suits_gemv else 0

    def shared_bytes(self, config: MatmulConfig) -> SharedBytes:
        return SharedBytes(0, 0) if config.is_gemv else super().shared_bytes(config)

    def precedence(self, config: MatmulConfig) -> int:
        return Schedule.GEMV if config.is_gemv else super().precedence(config)

    def estimate(self, config: MatmulConfig) -> float:
        if not config.is_gemv:
            return super().estimate(config)
        # On an H100, the blocks with the fewest columns were fastest, with all their loads issued at once.
        steps = self._steps(config)
        waste = steps * config.k / self.core.k.extent
        columns = config.n / self.core.m.extent  # each row is loaded again by every block
        if self._is_quantised:
            columns /= _QUANTISED_COLUMNS
        elif self.kernel.accumulates:
            columns /= _SUMMED_COLUMNS
        elif is_gathered(self.kernel, self.core.b):
            columns /= _GATHERED_COLUMNS
        return abs(math.log2(columns)) + abs(math.log2(config.warps / 4)) / 2 + 8 * waste - config.stages / 64

    def why_invalid(self, config: MatmulConfig) -> SkipReason | None:
        if not config.is_gemv:
            return super().why_invalid(config)
        if why_pruned := self._why_too_many_steps(config, MAX_STEPS):
            return why_pruned
        if config.k < self._vector:
            return SkipReason(SkipKind.DOES_NOT_APPLY, f"k is less than the {self._vector} weights in one load")
        if self.core.interleaving and self.core.interleaving.run > 1:
            return SkipReason(SkipKind.DOES_NOT_APPLY, "m=1 needs a gated GEMM's columns to alternate one by one")
        return self._why_too_narrow_to_deinterleave(config.n)

    def why_pruned(self, config: MatmulConfig) -> SkipReason | None:
        if not config.is_gemv:
            return super().why_pruned(config)
        if reason := self.why_invalid(config):
            return reason
        steps = self._steps(config)
        waiting = config.n * min(config.stages, steps) * config.k // (config.warps * self.arch.lanes)
        if waiting > (limit := _MAX_WAITING * self._vector // _VECTOR):
            return SkipReason(
                SkipKind.REGISTERS, f"each thread would hold {waiting} weights; its registers hold about {limit}"
            )
        if steps * self.core.m.extent > MAX_STEPS // 2:  # the rows are unrolled too
            return SkipReason(
                SkipKind.LITTLE_PARALLELISM, f"{steps} steps of {config.k} would give each thread too much of K"
            )
        return oversized("n", config.n, self.core.n.extent, 1) or oversized(
            "k", config.k, self.core.k.extent, self._vector * self.arch.lanes
        )
