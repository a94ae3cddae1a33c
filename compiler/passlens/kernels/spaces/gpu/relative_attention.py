"""The perf configs of an attention that computes relative position terms. Its tiles are square."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from passlens.kernels.config import ceil_div
from passlens.kernels.relative_terms import ROWS_OF_A_WARP, scratch_bytes
from passlens.kernels.spaces.gpu.attention import AttentionConfig, AttentionSpace, head_tile
from passlens.kernels.spaces.gpu.shared_memory import SharedBytes
from passlens.kernels.spaces.gpu.tiles import Tma
from passlens.profile.outcomes import SkipKind, SkipReason

_SIDES = 64, 32, 16  # a larger tile would need more static shared memory than a block may have
_POINTER_PENALTY, _ONE_STAGE_PENALTY = 1.2, 1.3


class RelativeAttentionSpace(AttentionSpace):
    def configs(self) -> Iterator[AttentionConfig]:
        for side, stages in itertools.product(_SIDES, (2, 1)):
            yield AttentionConfig(side, side, side // ROWS_OF_A_WARP, stages)
        if self._keys_are_a_view:
            yield from (AttentionConfig(64, 64, 4, stages, Tma.ALL) for stages in (2, 3))

    @property
    def runners_up(self) -> int:
        return 2

    def other_picks(self, ranked: Sequence[AttentionConfig]) -> list[AttentionConfig]:
        return []

    def why_invalid(self, config: AttentionConfig) -> SkipReason | None:
        is_square = config.queries == config.keys == config.warps * ROWS_OF_A_WARP and config.keys in _SIDES
        if not is_square or config.split > 1:
            reason = "relative position terms need as many keys as queries, at most 64, a warp for every 16, and no "
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason + "split-KV")
        return super().why_invalid(config)

    def estimate(self, config: AttentionConfig) -> float:
        """Counts the steps of the busiest multiprocessor. Shared memory's bandwidth bounds each of them."""
        core, costs, side = self.core, self.costs.attention, config.keys
        per_unit = ceil_div(core.batch.extent * ceil_div(core.query.extent, side), self.arch.units)
        each_score = costs.tall_score if side >= costs.tall_tile else costs.short_score
        step = side * side * each_score * (1 if config.tma else _POINTER_PENALTY)
        step *= _ONE_STAGE_PENALTY if config.stages == 1 else 1
        return per_unit * (ceil_div(core.key.extent, side) * step + costs.block_start) + config.stages

    def effect(self, config: AttentionConfig) -> object:
        return config if self.core.key.extent > config.keys else super().effect(config)

    def shared_bytes(self, config: AttentionConfig) -> SharedBytes:
        core, plain = self.core, super().shared_bytes(config)
        tile = config.keys * head_tile(core.depth.extent) * core.operands.dtype.size
        stages = config.stages if core.key.extent > config.keys else 1
        tiles = 0
        for term in core.relative_terms:
            is_apart = term.vector not in (core.q, core.k)
            tiles += stages * (2 + is_apart) if term.of_keys else stages + is_apart
        scratch = scratch_bytes(config.keys)
        return SharedBytes(plain.least + scratch, plain.likely + tiles * tile + scratch)
