"""The perf configs of the GPU's flash attention schedule, with their heuristic."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from passlens.descriptions.configs import GPU_ATTENTION
from passlens.ir.ops import Operands
from passlens.kernels.attention_masks import logit_scale, with_window_mask_for_tiles
from passlens.kernels.bias_loads import bias_views, tile_load_sizes
from passlens.kernels.code_size import Tiling
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Attention, Kernel, Reduced
from passlens.kernels.padding_masks import with_padding_mask
from passlens.kernels.spaces.base import Space
from passlens.kernels.spaces.gpu import float32_attention, shared_memory
from passlens.kernels.spaces.gpu.costs import GpuCosts
from passlens.kernels.spaces.gpu.dependent_launch import Release, with_pdl
from passlens.kernels.spaces.gpu.matrix_config import MatrixConfig, why_not_for_nvidia
from passlens.kernels.spaces.gpu.shared_memory import OperandLoad, SharedBytes
from passlens.kernels.spaces.gpu.tiles import MIN_TILE, Tma, oversized, why_tma_invalid, why_tma_malformed
from passlens.kernels.specialised_attention import TEAM_QUERIES, SpecialisedAttention, specialised_attention
from passlens.kernels.tma_views import operand_view
from passlens.profile.outcomes import SkipKind, SkipReason

_KEYS_TO_SHARE, _MANY_KEYS = 256, 2048
_KEYS_TO_SPECIALISE, _GAIN_OF_TEAMS = 192, 0.1
_TEAM_KEYS, _FEW_TEAM_KEYS = 128, 64
_BIAS_PENALTY = 1.5  # on an H100, a bias needs TMA, and tiles and stages so small that many blocks share a unit


class AttentionConfig(MatrixConfig, frozen=True):
    """An attention in which a block takes `queries` rows through all keys, `keys` at a time.

    With `split`, up to that many blocks share the keys (split-KV), and a second launch combines their results.

    `teams` selects warp specialisation. One warp group of a persistent block only loads, and that many consumer warp
    groups of `warps` warps share the queries.

    With `head`, both matmuls take that many elements of a head at a time, which saves registers.
    """

    meanings = GPU_ATTENTION

    queries: int
    keys: int
    warps: int
    stages: int
    tma: int = Tma.NONE
    split: int = 1
    teams: int = 0
    head: int = 0

    @property
    def all_warps(self) -> int:
        """The warps that share a block's queries."""
        return self.warps * max(self.teams, 1)

    @property
    def least_side(self) -> int:
        """The fewest keys or values in a tile that give every warp work, if slices let warps share their queries."""
        return self.warps * MIN_TILE**2 // self.queries if self.head else 0

    def head_slices(self, core: Attention) -> tuple[int, int]:
        """Returns the sizes of a slice of the depth and of the width."""
        depth, width = head_tile(core.depth.extent), head_tile(core.width.extent)
        if not self.head:
            return depth, width
        return min(self.head, depth), min(max(self.head, self.least_side), width)

    def why_malformed(self) -> str | None:
        if self.teams:
            nearest = asdict(_specialised(min(self.keys, 256), max(self.stages, 2)))
            if wrong := [name for name, value in asdict(self).items() if value != nearest[name]]:
                limit = {"keys": "at most ", "stages": "at least "}.get(wrong[0], "")
                return f"{wrong[0]} must be {limit}{nearest[wrong[0]]:d} for warp specialisation"
        if self.head and self.tma:
            return "head cannot be combined with tma"
        tiles = self._not_a_power_of_two(MIN_TILE, "queries", "keys", *(["head"] if self.head else []))
        counts = self._not_a_power_of_two(1, "warps", "split")
        return super().why_malformed() or tiles or counts or why_tma_malformed(self.tma) or self.why_pdl_malformed()


def _specialised(keys: int, stages: int) -> AttentionConfig:
    return AttentionConfig(2 * TEAM_QUERIES, keys, 4, stages, Tma.OPERANDS, teams=2)


def head_tile(extent: int) -> int:
    """Returns the side of the smallest tile that covers `extent`, such as a head's size."""
    return max(power_of_two(extent), MIN_TILE)


class AttentionSpace(Space[Attention, AttentionConfig, GpuCosts]):
    config_type = AttentionConfig
    most_copied = 64  # KV cache elements that a thread copies; twice as many take ptxas several times as long

    def configs(self) -> Iterator[AttentionConfig]:
        tiles = ((16, 1), (16, 4), (32, 2), (32, 4), (64, 4), (128, 4), (128, 8))
        for (queries, warps), (keys, stages) in itertools.product(
            tiles, ((32, 2), (64, 2), (64, 3), (128, 2), (256, 1))
        ):
            yield AttentionConfig(queries, keys, warps, stages)
            if self._keys_are_a_view and queries >= 64 and keys <= 128:
                yield from (AttentionConfig(queries, keys, warps, stages, tma) for tma in (Tma.OPERANDS, Tma.ALL))
        if self.core.query.extent > TEAM_QUERIES and self.core.key.extent >= _KEYS_TO_SPECIALISE:
            specialised = (_specialised(keys, stages) for keys, stages in ((128, 2), (128, 3), (256, 2), (64, 2)))
            yield from filter(self._for_teams, specialised)
        if self._further_bias_bytes and self.may_not_fit(AttentionConfig(16, 32, 4, 2)):
            # No pipeline has room for so many biases, and a tile of 256 keys would have too much code.
            yield AttentionConfig(16, 32, 4, 1)
        if self._splits_float32 and self._head > 128:
            yield AttentionConfig(MIN_TILE, MIN_TILE, 4, 2)
        if self._has_few_blocks and not self.core.softmax_qdq:
            queries = min(head_tile(self.core.query.extent), 64)
            # A KV cache that is being appended to consists of many loads, and a pipeline would keep a tile of each in
            # shared memory.
            stages = 1 if self._copies else 2
            for keys, warps, split in itertools.product((32, 64, 128), (4, 8), (2, 4, 8, 16, 32, 64)):
                yield AttentionConfig(queries, keys, warps, stages, split=split)

    @property
    def _splits_float32(self) -> bool:
        """Whether the operands are float32, and are multiplied as two tf32 halves each."""
        return self.core.operands is Operands.F32 and self.arch.is_nvidia

    @property
    def _head(self) -> int:
        return head_tile(max(self.core.depth.extent, self.core.width.extent))

    @property
    def _has_few_blocks(self) -> bool:
        """Returns whether split-KV may pay: the queries do not fill the GPU, and there are enough keys to share."""
        core = self.core
        if core.key.extent < max(_KEYS_TO_SHARE, min(4 * core.query.extent, _MANY_KEYS)):
            return False
        blocks = core.batch.extent * ceil_div(core.query.extent, 64)
        wanted = 2 * self.arch.units if core.query.extent <= MIN_TILE else self.arch.units
        return self._copies or blocks < wanted

    @property
    def _copies(self) -> bool:
        """Returns whether the kernel also writes the KV cache."""
        return any(map(self.core.copies, self.kernel.stores))

    @property
    def runners_up(self) -> int:
        return 3 if self._has_few_blocks else 0

    def other_picks(self) -> list[AttentionConfig]:
        return self.best_where(lambda config: bool(config.teams) != self._prefers_teams) if self._suits_teams else []

    def expected_gain(self, config: AttentionConfig, pick: AttentionConfig) -> float:
        return _GAIN_OF_TEAMS if config.teams and not pick.teams else super().expected_gain(config, pick)

    @functools.cached_property
    def _prefers_teams(self) -> bool:
        """Returns whether warp specialisation ranks first, which it does unless its consumers may spill."""
        return self._suits_teams and (self._only_scales or self._team_keys == _FEW_TEAM_KEYS)

    @functools.cached_property
    def _only_scales(self) -> bool:
        found = self._for_teams(_specialised(_TEAM_KEYS, 2))
        return found is not None and logit_scale(found.kernel, found.core, found.inner_score) is not None

    @functools.cached_property
    def _team_keys(self) -> int:
        """The best tile of keys under warp specialisation. Wide heads leave few registers for work on the scores."""
        core, narrow = self.core, _specialised(_FEW_TEAM_KEYS, 2)
        has_wide_heads = head_tile(core.depth.extent) == head_tile(core.width.extent) == 128
        return narrow.keys if has_wide_heads and not self._only_scales and self._for_teams(narrow) else _TEAM_KEYS

    @functools.cached_property
    def _suits_teams(self) -> bool:
        """Returns whether warp specialisation is worth a try, as it is where a block has many steps, or wide heads.

        Each tile of queries starts and ends with idle tensor cores, which several smaller blocks would hide.
        """
        core = self.core
        blocks = core.batch.extent * ceil_div(core.query.extent, 2 * TEAM_QUERIES)
        if blocks < self.arch.units // 2 or not (found := self._for_teams(_specialised(_TEAM_KEYS, 2))):
            return False
        if found.padding:  # the other schedule skips the padding
            return core.depth.extent > 64 and core.key.extent >= _MANY_KEYS
        if core.depth.extent > 64:
            return core.key.extent >= 512
        is_plain = logit_scale(self.kernel, core, core.score) is not None
        return core.key.extent >= 1024 and (is_plain or blocks <= self.arch.units)

    def _for_teams(self, config: AttentionConfig) -> SpecialisedAttention | None:
        found = self._specialised_or_why_not(config)
        return None if isinstance(found, str) else found

    def _specialised_or_why_not(self, config: AttentionConfig) -> SpecialisedAttention | str:
        if not self.arch.has_warp_specialisation:
            return "warp specialisation needs an sm_90 GPU"
        if (tile := (config.queries, config.keys)) not in self._specialised:
            self._specialised[tile] = specialised_attention(self.kernel, self.core, *tile)
        return self._specialised[tile]

    @functools.cached_property
    def _specialised(self) -> dict[tuple[int, int], SpecialisedAttention | str]:
        return {}

    def kv_splits(self, config: AttentionConfig) -> int:
        return ceil_div(ceil_div(self.core.key.extent, config.keys), self._steps(config))

    def maxima_kernel(self, config: AttentionConfig) -> Kernel | None:
        _, window = with_window_mask_for_tiles(self.kernel, self.core, config.keys)
        return window.bound.maxima_kernel if window and window.bound and self.kv_splits(config) == 1 else None

    def _steps(self, config: AttentionConfig) -> int:
        return ceil_div(self.core.key.extent, config.keys * config.split)

    @functools.cached_property
    def _keys_are_a_view(self) -> bool:
        core = self.core
        view = operand_view(self.kernel, core.k, core.operands, core.batch, (core.depth, core.key))
        return self.arch.has_tma and view is not None

    @functools.cached_property
    def _has_bias_for_tma(self) -> bool:
        is_large = self.size_class == "large" and self._keys_are_a_view
        return is_large and bool(bias_views(self.kernel, self.core, self.core.score))

    def why_invalid(self, config: AttentionConfig) -> SkipReason | None:
        if config.teams and isinstance(why_not := self._specialised_or_why_not(config), str):
            return SkipReason(SkipKind.DOES_NOT_APPLY, why_not)
        if config.split > 1 and self.core.softmax_qdq:
            return SkipReason(SkipKind.DOES_NOT_APPLY, "a quantised softmax needs all keys, so split-KV cannot apply")
        if config.head and any(isinstance(value, Reduced) for value in self.kernel.values):
            reason = "an attention that computes the norm of its queries takes its heads whole"
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        if config.head and (self.core.softmax_qdq or self.core.operands.are_8_bit or self.core.relative_terms):
            reason = "an attention that is quantised, or has relative position terms, takes its heads whole"
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        return why_tma_invalid(config.tma, self.arch) or why_not_for_nvidia(config, self.arch)

    @property
    def size_class(self) -> str:
        return "small" if self.core.batch.extent * self.core.query.extent < 64 * self.arch.units else "large"

    def pdl_configs(self, config: AttentionConfig) -> list[AttentionConfig]:
        return (
            [] if config.split > 1 or config.teams else with_pdl(config, [Release.BEFORE_STORING, Release.AT_THE_START])
        )

    def precedence(self, config: AttentionConfig) -> int:
        return (-1 if self._prefers_teams else 1) if config.teams else 0

    def estimate(self, config: AttentionConfig) -> float:
        if config.teams:
            return abs(math.log2(config.keys / self._team_keys)) + config.stages / 4
        return self._over_lengths([self.core.query, self.core.key], functools.partial(self._estimate_for, config))

    def _estimate_for(self, config: AttentionConfig, share: float) -> float:
        """Estimates the cost if this share of the queries and keys lies within their lengths."""
        core, costs = self.core, self.costs.attention
        parts = self.kv_splits(config)
        queries, keys = (
            math.ceil(x.extent * (share if self.kernel.limits_of(x) else 1)) for x in (core.query, core.key)
        )
        steps = self._steps(config) if parts > 1 else ceil_div(keys, config.keys)
        per_unit = ceil_div(core.batch.extent * ceil_div(queries, config.queries) * parts, self.arch.units)
        scores = config.queries * config.keys / config.warps  # for one warp in one step
        each_score = costs.tall_score if config.queries >= costs.tall_tile else costs.short_score
        step = costs.step_latency / min(per_unit, costs.hiding_blocks) + scores * each_score * max(config.warps / 4, 1)
        block = steps * step * (1 + scores / costs.doubling_scores)
        if self._copies:
            block += costs.copying_step * (self._steps(config) - 1)
        if per_unit >= costs.hiding_blocks and (config.queries, config.keys) != costs.shared_tile:
            block *= costs.sharing_penalty
        if config.queries > costs.tall_tile:
            block *= costs.tall_penalty
        if self._has_bias_for_tma and config != AttentionConfig(*costs.shared_tile, 4, 2, Tma.ALL):
            block *= _BIAS_PENALTY
        if core.softmax_qdq and self._steps(config) > 1:
            block *= 2  # it makes two passes over the keys
        tail = costs.tail_launch + costs.tail_part * parts if parts > 1 else 0
        # On a tie, prefer the deeper pipeline. TMA is faster for wide heads, and beside a padding mask's second loop.
        preference = config.stages + (config.tma == Tma.ALL and self._prefers_tma) / 2
        return per_unit * (block + costs.block_start) + tail - preference

    @functools.cached_property
    def _prefers_tma(self) -> bool:
        if self.core.depth.extent > 64:
            return self.size_class == "large"
        return with_padding_mask(self.kernel, self.core, None, 64)[1] is not None

    def effect(self, config: AttentionConfig) -> object:
        config = replace(config, split=self.kv_splits(config))
        if config.teams or self.core.key.extent >= 2 * config.keys:
            return config
        return replace(config, stages=0, tma=config.tma if config.tma == Tma.ALL else Tma.NONE)

    def code_size(self, config: AttentionConfig) -> int:
        core = self.core
        tile = {core.query: config.queries, core.key: config.keys} | {
            x: head_tile(x.extent) for x in (core.depth, core.width)
        }
        # A last, shorter tile of keys has code of its own, as have the tiles on the edge of a causal mask.
        unrolled = {core.key: 2 if core.key.extent > config.keys else 1}
        return self._code.with_tiling(Tiling(config.all_warps * self.arch.lanes, tile, unrolled))

    def may_not_fit(self, config: AttentionConfig) -> bool:
        if self.shared_bytes(config).likely > self.arch.shared_bytes:
            return True
        core = self.core
        if self._splits_float32 and float32_attention.may_spill(config, self._head, core.key.extent, self.arch):
            return True
        # tf32x3 keeps two copies of each accumulator and of each first operand in tensor memory.
        columns = 2 * (2 * config.keys + head_tile(core.depth.extent) + head_tile(core.width.extent))
        is_there = core.operands is Operands.F32 and shared_memory.is_asynchronous(
            self.arch, config.queries, config.warps
        )
        return is_there and 0 < self.arch.tensor_memory_columns < columns

    def shared_bytes(self, config: AttentionConfig) -> SharedBytes:
        core, (k, v) = self.core, self._operand_loads
        depth, width = head_tile(core.depth.extent), head_tile(core.width.extent)
        if config.teams and (found := self._for_teams(config)):
            needed = found.shared_bytes(config.queries, config.keys, config.stages, depth, width)
            return SharedBytes(needed, needed)  # results pass through more of it only where that is free
        keys = min(config.keys, head_tile(core.key.extent))
        stages = config.stages if core.key.extent // keys // self.kv_splits(config) > 1 else 1
        asynchronous = shared_memory.is_asynchronous(self.arch, config.queries, config.warps)
        operands = shared_memory.of_operands([(k, keys * depth), (v, keys * width)], stages, asynchronous)
        size = core.operands.dtype.size * (2 if self._splits_float32 else 1)
        # Without asynchronous tensor-core instructions, the softmax weights may pass through shared memory too.
        weights = 0 if asynchronous else size
        # Before them, the widest bias passes through on its way to the scores' layout, from the pipeline or by itself.
        widest = max(self._bias_sizes, default=0) * max(stages - 1, 1)
        for_a_score = max(weights, widest) + (stages - 1) * self._further_bias_bytes
        others = config.queries * (depth * size + keys * for_a_score)
        return SharedBytes(operands.least, operands.likely + others)

    @property
    def _further_bias_bytes(self) -> int:
        """The bytes that a score loads beside its widest bias or mask. A pipeline holds those in shared memory."""
        return sum(self._bias_sizes[:-1])

    @functools.cached_property
    def _bias_sizes(self) -> list[int]:
        """The element size of each bias or mask that varies with both the query and the key, the widest last."""
        return tile_load_sizes(self.kernel, self.core)

    @functools.cached_property
    def _operand_loads(self) -> list[OperandLoad]:
        core = self.core
        return [OperandLoad.of(self.kernel, number, core.operands, core.key) for number in (core.k, core.v)]

    def why_pruned(self, config: AttentionConfig) -> SkipReason | None:
        if why_pruned := self.why_invalid(config):
            return why_pruned
        core = self.core
        depth, width = head_tile(core.depth.extent), head_tile(core.width.extent)
        per_thread = config.queries * (config.keys + width) // (config.all_warps * self.arch.lanes)
        if why_pruned := self.shared_bytes(config).why_pruned(self.arch):
            return why_pruned
        if per_thread > (limit := 96 if core.operands is Operands.F32 else 192):
            return SkipReason(
                SkipKind.REGISTERS,
                f"each thread would hold {per_thread} accumulators; its registers hold about {limit}",
            )
        if self._splits_float32 and float32_attention.holds_too_many_keys(config, self._head, self.arch):
            reason = f"each warp would hold its part of {config.keys} float32 keys at once, which would spill registers"
            return SkipReason(SkipKind.REGISTERS, reason)
        copied = max(config.head_slices(core)) if config.head else depth + width
        if self._copies and config.keys * copied > self.most_copied * config.warps * self.arch.lanes:
            reason = f"each thread would copy over {self.most_copied} KV cache elements at once, which is slow to build"
            return SkipReason(SkipKind.REGISTERS, reason)
        return oversized("the queries", config.queries, core.query.extent, MIN_TILE) or oversized(
            "the keys", config.keys, core.key.extent, 32
        )
