"""The perf configs of an attention that computes relative position terms. Its tiles are square."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from passlens.kernels.config import ceil_div
from passlens.kernels.relative_terms import ROWS_OF_A_WARP, scratch_bytes
from passlens.kernels.spaces.gpu.attention import AttentionConfig, AttentionSpace, head_tile
from passlens.kernels.spaces.gpu.shared_memory import SharedBytes, is_asynchronous
from passlens.kernels.spaces.gpu.tiles import Tma
from passlens.profile.outcomes import SkipKind, SkipReason

# A larger tile would need more static shared memory than a block may have. With 16 keys and a boolean mask, Triton 3.6
# gives the second matmul a layout that needs 32, and its result is wrong.
_SIDES = 64, 32
_POINTER_PENALTY, _ONE_STAGE_PENALTY, _ALONE_PENALTY, _SMALL_TILE_PENALTY = 1.02, 1.18, 1.35, 2.7


class RelativeAttentionSpace(AttentionSpace):
    def configs(self) -> Iterator[AttentionConfig]:
        for side, stages in itertools.product(_SIDES, (2, 1)):
            yield AttentionConfig(side, side, side // ROWS_OF_A_WARP, stages)
        if self._keys_are_a_view:
            yield AttentionConfig(64, 64, 4, 2, Tma.ALL)

    @property
    def runners_up(self) -> int:
        return 1

    def other_picks(self) -> list[AttentionConfig]:
        return []

    def why_invalid(self, config: AttentionConfig) -> SkipReason | None:
        is_square = config.queries == config.keys == config.warps * ROWS_OF_A_WARP and config.keys in _SIDES
        if not is_square or config.split > 1:
            reason = "relative position terms need as many keys as queries, 32 or 64, a warp for every 16, and no "
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason + "split-KV")
        is_pipelined = config.stages > 1 and is_asynchronous(self.arch, config.queries, config.warps)
        if is_pipelined and self.arch.tensor_memory_columns:
            reason = "Triton cannot pipeline relative position terms in tensor memory, so this tile needs stages=1"
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        return super().why_invalid(config)

    def estimate(self, config: AttentionConfig) -> float:
        """Returns the time in relation to the best tile's, as measured on an H100."""
        core = self.core
        blocks = core.batch.extent * ceil_div(core.query.extent, config.queries)
        is_alone = blocks > self.arch.units and 2 * self.shared_bytes(config).likely > self.arch.shared_bytes
        penalties = {
            _POINTER_PENALTY: not config.tma,
            _ONE_STAGE_PENALTY: config.stages == 1,
            _ALONE_PENALTY: is_alone,
            _SMALL_TILE_PENALTY: config.keys < max(_SIDES),
        }
        return math.prod(penalty for penalty, applies in penalties.items() if applies)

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
