"""Lists and prunes the configs of a GEMM on the tensor cores (AMD: matrix cores)."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from msgspec.structs import replace

from passlens.architecture import shared_memory_excess
from passlens.ir.ops import GEMV_ROWS, SKINNY_GEMM_ROWS, VECTOR_ELEMENTS, Operands
from passlens.kernels.code_size import Tiling
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.dataflow import weights_of
from passlens.kernels.description import Load
from passlens.kernels.quantised_weights import terms_in_a_vector
from passlens.kernels.spaces.base import UNLIKELY_GAIN, why_split_invalid, why_split_pruned
from passlens.kernels.spaces.gpu import shared_memory
from passlens.kernels.spaces.gpu.dependent_launch import Release, with_pdl
from passlens.kernels.spaces.gpu.matmul_configs import (
    FEW_FILTER_CONFIGS,
    POINTER_CONFIGS,
    TMA_CONFIGS,
    WARP_SPECIALISED_CONFIGS,
    MatmulConfig,
    for_8_bit_operands,
)
from passlens.kernels.spaces.gpu.matmul_estimate import MatmulEstimate
from passlens.kernels.spaces.gpu.matrix_config import why_not_for_nvidia
from passlens.kernels.spaces.gpu.shared_memory import OperandLoad, SharedBytes
from passlens.kernels.spaces.gpu.tiles import MIN_TILE, Tma, oversized, why_tma_invalid
from passlens.kernels.tma_views import (
    epilogue_views,
    result_slices,
    view_of,
    warp_specialised_operands,
    warp_specialised_result,
)
from passlens.profile.outcomes import SkipKind, SkipReason

_WHOLE_LINE = 128  # bytes
_MOST_TF32_PRODUCTS = 1024  # of one thread in one step
_PREFETCHED_BYTES = 12 << 20  # prefetching more would evict the data that running kernels use
_MANY_WEIGHTS = 1 << 20
# On an H100, a GEMM with this K and two waves of the widest tiles is a third slower in tiles under half as large.
_LONG_K, _WIDE_TILE = 2048, MatmulConfig(128, 256, 64, 8, 4)


class MatmulSpace(MatmulEstimate):
    """The pipelined and warp-specialised GEMM configs. `SlicedKSpace` and `GemvSpace` add those for a small M."""

    def configs(self) -> Iterator[MatmulConfig]:
        configs = POINTER_CONFIGS + TMA_CONFIGS if self._tma_operand_count else POINTER_CONFIGS
        if self._suits_warp_specialisation(im2col=0):
            configs += WARP_SPECIALISED_CONFIGS
        if self.core.n.extent <= 64:
            configs += FEW_FILTER_CONFIGS
        return iter(for_8_bit_operands(configs) if self.core.operands.are_8_bit else configs)

    @property
    def runners_up(self) -> int:
        core = self.core
        if core.m.extent <= SKINNY_GEMM_ROWS and core.n.extent * core.k.extent >= _MANY_WEIGHTS:
            return 5  # a skinny GEMM, as in batched decoding; the quick-tune lists' tiles are too tall for it
        return 2 if core.operands.are_8_bit else 0

    def other_picks(self) -> list[MatmulConfig]:
        """Adds warp specialisation for a large GEMM, and the widest tile for a huge one, with and without peeling.

        Under sustained load, loading less counts for more than the estimate knows.
        """
        specialised = self.best_where(lambda x: x.teams) if self.size_class == "large" else []
        if not self._is_huge:
            return specialised
        wide = _WIDE_TILE.m, _WIDE_TILE.n
        return specialised + self.best_of_each(lambda x: x.peel if (x.m, x.n) == wide else None, 2)

    def expected_gain(self, config: MatmulConfig, pick: MatmulConfig) -> float:
        is_wide = config.m * config.n >= _WIDE_TILE.m * _WIDE_TILE.n
        if self._is_huge and not (is_wide or config.teams):
            return UNLIKELY_GAIN
        return super().expected_gain(config, pick)

    @functools.cached_property
    def _is_huge(self) -> bool:
        """Returns whether this is a 16-bit GEMM whose time is nearly all in the main loops of full waves of blocks."""
        core = self.core
        is_plain = self._tma_operand_count == 2 and core.operands.dtype.size == 2 and not self.kernel.limits
        if not (is_plain and self.arch.has_warp_specialisation):  # only sm_90 has been measured
            return False
        fills_tiles = min(core.m.extent, core.n.extent) >= 2 * _WIDE_TILE.n
        return fills_tiles and core.k.extent >= _LONG_K and self.blocks(_WIDE_TILE) >= 2 * self.arch.units

    def _suits_warp_specialisation(self, im2col: int) -> bool:
        return self._why_not_for_teams(im2col) is None

    def _why_not_for_teams(self, im2col: int) -> str | None:
        if not self.arch.has_warp_specialisation:
            return "warp specialisation needs an sm_90 GPU"
        if self._element_bytes > 2:
            return "warp specialisation needs operands of 16 or 8 bits"
        if not (im2col or warp_specialised_operands(self.kernel, self.core)):
            return "warp specialisation needs operands that TMA can copy: plain, aligned matrices, contiguous along K"
        if not warp_specialised_result(self.kernel, self.core):
            return "warp specialisation needs a single result that TMA can store: a plain, aligned, row-major matrix"
        return None

    @property
    def size_class(self) -> str:
        outputs = self.kernel.work // self.core.k.extent / self.arch.units
        size = "small" if outputs < 1024 else "medium" if outputs < 8192 else "large"
        return f"{size}, 8 bits" if self.core.operands.are_8_bit else size

    def is_atomic(self, config: MatmulConfig) -> bool:
        return config.split > 1

    def pdl_configs(self, config: MatmulConfig) -> list[MatmulConfig]:
        if config.is_unrolled or config.teams:
            return []
        weights = weights_of(self.kernel, self.core)
        releases = [Release.AT_THE_END] if config.persist else [Release.BEFORE_STORING, Release.AT_THE_END]
        if weights is None or weights.bytes > _PREFETCHED_BYTES:
            return with_pdl(config, releases)
        forms = with_pdl(config, [*releases, Release.AT_THE_START], [1])
        return forms + with_pdl(config, releases[:1])

    def effect(self, config: MatmulConfig) -> object:
        if config.is_unrolled:
            return replace(config, stages=min(config.stages, self._steps(config)))
        tma = Tma.NONE if config.tma == Tma.OPERANDS and not self._operands_by_tma(config) else config.tma
        return replace(config, stages=config.stages if self._is_pipelined(config) else 0, tma=tma)

    def code_size(self, config: MatmulConfig) -> int:
        core = self.core
        tile = {core.m: config.m, core.n: config.n, core.k: config.k, core.column: config.n // core.interleaved_count}
        unrolled = {}
        if config.is_unrolled:  # its operands are loaded and converted a vector at a time
            unrolled[core.k] = self._steps(config)
            tile[core.k] = ceil_div(config.k, terms_in_a_vector(core.quantised) if core.quantised else VECTOR_ELEMENTS)
        if config.is_gemv:
            unrolled[core.m] = core.m.extent
        return self._code.with_tiling(Tiling(config.all_warps * config.cluster * self.arch.lanes, tile, unrolled))

    def why_invalid(self, config: MatmulConfig) -> SkipReason | None:
        if config.cluster > self.arch.max_cluster:
            limit = f"the limit of this {self.arch.name} and its runtime is {self.arch.max_cluster}"
            return SkipReason(
                SkipKind.CANNOT_LAUNCH, f"a cluster of {config.cluster} blocks cannot be launched; {limit}"
            )
        if config.is_gemv:
            return SkipReason(
                SkipKind.DOES_NOT_APPLY,
                f"m=1 (a GEMV) is for up to {GEMV_ROWS} rows; this matmul has {self.core.m.extent}",
            )
        if config.teams and (why_not := self._why_not_for_teams(config.im2col)):
            return SkipReason(SkipKind.DOES_NOT_APPLY, why_not)
        if self.core.operands.are_8_bit and config.k < 2 * MIN_TILE:
            return SkipReason(SkipKind.DOES_NOT_APPLY, f"8-bit operands need k of at least {2 * MIN_TILE}")
        if config.is_cooperative and config.k * self._element_bytes > _WHOLE_LINE:
            reason = f"consumers that share a tile need steps of at most {_WHOLE_LINE} bytes"
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        if config.cluster > 1 and self.core.interleaving:
            return SkipReason(SkipKind.DOES_NOT_APPLY, "a cluster cannot separate the columns of a gated GEMM")
        if config.cluster > 1 and self.core.skips_zero_weights:
            return SkipReason(SkipKind.DOES_NOT_APPLY, "a cluster cannot check a sparse convolution's tile for NaN")
        narrowest = config.n if config.n == power_of_two(config.n) else config.n // 3
        return (
            self._why_too_narrow_to_deinterleave(narrowest)
            or why_tma_invalid(config.tma, self.arch)
            or why_not_for_nvidia(config, self.arch)
            or why_split_invalid(self.kernel, config.split, takes_row_sums=True)
        )

    def _why_too_narrow_to_deinterleave(self, columns: int) -> SkipReason | None:
        needed = self.core.interleaving.run * self.core.interleaved_count if self.core.interleaving else 1
        if columns < needed:
            return SkipReason(SkipKind.POOR_FIT, f"the epilogue needs {needed} neighbouring columns in one tile")
        return None

    def why_pruned(self, config: MatmulConfig) -> SkipReason | None:
        core, arch, blocks = self.core, self.arch, self.blocks(config)
        if why_pruned := self.why_invalid(config) or why_split_pruned(self.core, config.split):
            return why_pruned
        if config.split > 1 and (self._steps(config) < 2 or blocks > 4 * arch.units):
            return SkipReason(
                SkipKind.SPLIT_DOES_NOT_PAY,
                f"split-K would not repay its zero-fill and atomics with {blocks} blocks "
                f"of k = {core.k.extent // config.split}",
            )
        if config.cluster > 1 and not self._operands_are_direct:
            reason = "Triton cannot divide an operand among a cluster if it is converted or computed in registers"
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        if why_pruned := self.shared_bytes(config).why_pruned(arch):
            return why_pruned
        if core.operands.are_8_bit and config.k < _WHOLE_LINE and core.k.extent % _WHOLE_LINE == 0:
            return SkipReason(SkipKind.POOR_FIT, f"steps of {config.k} bytes would use half of each cache line")
        if why_pruned := self._why_padding_is_computed(config):
            return why_pruned
        if config.persist and (why_pruned := self._why_persistence_pruned(config)):
            return why_pruned
        if config.peel and (why_pruned := self._why_peeling_pruned(config)):
            return why_pruned
        if core.operands is Operands.F32 and config.m * config.n > 64 * config.warps * arch.lanes:
            return SkipReason(
                SkipKind.REGISTERS,
                f"a float32 matmul needs two accumulators, and a {config.m}x{config.n} tile would spill registers",
            )
        if core.operands is Operands.F32 and arch.is_nvidia and config.k > 128 and not self._is_asynchronous(config):
            reason = f"registers would hold both tf32 halves of {config.k} terms of each operand, and spill"
            return SkipReason(SkipKind.REGISTERS, reason)
        if self._is_huge and 2 * config.m * config.n < _WIDE_TILE.m * _WIDE_TILE.n:
            return SkipReason(
                SkipKind.POOR_FIT, f"in so large a GEMM, {config.m}x{config.n} tiles wait for their loads"
            )
        if blocks * 4 < arch.units and self.blocks(POINTER_CONFIGS[0]) > 8 * blocks:
            return SkipReason(
                SkipKind.LITTLE_PARALLELISM,
                f"{blocks} blocks would leave most of the {arch.units} multiprocessors idle",
            )
        if blocks > 16 * arch.units and config.m * config.n < 2048 and min(core.m.extent, core.n.extent) >= 64:
            return SkipReason(
                SkipKind.POOR_FIT, f"{blocks} blocks of {config.m}x{config.n} would read the operands too many times"
            )
        return (
            oversized("m", config.m, core.m.extent, MIN_TILE)
            or oversized("n", config.n, core.n.extent, MIN_TILE)
            or oversized("k", config.k, core.k.extent, 64 if core.operands.are_8_bit else 32)
        )

    def _why_padding_is_computed(self, config: MatmulConfig) -> SkipReason | None:
        """Prunes the schedules that could not skip a padded graph's tiles. Tuning would not show that cost."""
        limits, core = self.kernel.limits, self.core
        ends_early = core.batch.extent == 1 and all(x.variable == core.m and x.is_outermost for x in limits)
        if limits and (config.teams or config.peel or (config.persist and not ends_early)):
            return SkipReason(SkipKind.DOES_NOT_APPLY, "it would also compute the tiles that lie beyond a length")
        return None

    def _why_persistence_pruned(self, config: MatmulConfig) -> SkipReason | None:
        blocks, resident = self.blocks(config), config.persist * self.arch.units
        reserved = self.costs.multiprocessor.reserved_shared_bytes
        shared = config.persist * (self.shared_bytes(config).likely + reserved) - reserved
        if not self._all_by_tma(config):
            return SkipReason(SkipKind.DOES_NOT_APPLY, "a persistent kernel only pays if TMA can load both operands")
        if blocks <= resident:
            return SkipReason(
                SkipKind.DOES_NOT_APPLY, f"{resident} persistent blocks need more than {blocks} tiles to gain anything"
            )
        if shared > self.arch.shared_bytes:
            excess = shared_memory_excess(shared, self.arch.shared_bytes)
            return SkipReason(SkipKind.SHARED_MEMORY, f"{config.persist} blocks together would need about {excess}")
        return None

    def may_not_fit(self, config: MatmulConfig) -> bool:
        if self.shared_bytes(config).likely > self.arch.shared_bytes:
            return True
        if self.core.operands is Operands.F32 and self.arch.is_nvidia and self.arch.asynchronous_rows is None:
            # Registers hold both tf32 halves of both operands there. Larger steps spill up to 13 KB.
            return config.m * config.n * config.k > _MOST_TF32_PRODUCTS * config.warps * self.arch.lanes
        # tf32x3 keeps two accumulators, and both halves of the first operand, in tensor memory.
        columns = 2 * (config.n + config.k) * ceil_div(config.m, 128) if self.core.operands is Operands.F32 else 0
        return 0 < self.arch.tensor_memory_columns < columns and self._is_asynchronous(config)

    def shared_bytes(self, config: MatmulConfig) -> SharedBytes:
        if config.teams:
            rows = config.m * (2 if config.takes_turns else 1)
            results = rows * math.prod(result_slices(self.kernel, self.core, config.n))
            result_bytes = results * self.kernel.buffers[self.kernel.stores[0].buffer].dtype.size
            exact = self._stage_bytes(config) * config.stages + result_bytes
            return SharedBytes(exact, exact)
        a, b = self._operand_loads
        tiles = (a, config.m // config.cluster * config.k), (b, config.n // config.cluster * config.k)
        stages = config.stages if self._is_pipelined(config) else 1
        operands = shared_memory.of_operands(tiles, stages, self._is_asynchronous(config))
        if config.persist:
            return SharedBytes(operands.least, operands.likely + config.m * self._slice_bytes)
        # TMA moves the epilogue's tiles through shared memory, whole and one at a time, once the loop has freed it.
        tile = config.m * config.n // self.core.interleaved_count // config.cluster if config.tma == Tma.ALL else 0
        # An accumulator that is stored unchanged leaves its registers before that, and needs room of its own.
        is_in_registers = not (self.arch.tensor_memory_columns and self._is_asynchronous(config))
        early = tile * self.core.operands.accumulator.size * (self._stores_accumulator and is_in_registers)
        return SharedBytes(operands.least, max(operands.likely + early, tile * self._widest_epilogue_bytes))

    @functools.cached_property
    def _stores_accumulator(self) -> bool:
        kernel, core = self.kernel, self.core
        unchanged = (store for store in kernel.stores if store.value == core.accumulator)
        return any(
            kernel.buffers[store.buffer].dtype is core.operands.accumulator
            and view_of(kernel, store, core.batch, (core.m, core.column))
            for store in unchanged
        )

    @functools.cached_property
    def _widest_epilogue_bytes(self) -> int:
        """The size of the widest type among the tiles that the epilogue loads and stores."""
        kernel = self.kernel
        loaded = [view.buffer for view in epilogue_views(kernel, self.core).values()]
        stored = [store.buffer for store in kernel.stores if store.initial_value is None]
        return max((kernel.buffers[number].dtype.size for number in loaded + stored), default=0)

    def _is_asynchronous(self, config: MatmulConfig) -> bool:
        return shared_memory.is_asynchronous(self.arch, config.m // config.cluster, config.warps)

    @functools.cached_property
    def _operand_loads(self) -> list[OperandLoad]:
        core = self.core
        return [OperandLoad.of(self.kernel, number, core.operands, core.k) for number in (core.a, core.b)]

    @functools.cached_property
    def _operands_are_direct(self) -> bool:
        """Returns whether the tensor cores take both operands as they are stored. A float32 is cut into tf32 parts."""
        kernel, operands = self.kernel, self.core.operands
        loads = (kernel.values[number] for number in (self.core.a, self.core.b))
        are_stored = all(isinstance(x, Load) and kernel.buffers[x.buffer].dtype is operands.dtype for x in loads)
        return are_stored and operands is not Operands.F32

    def _why_peeling_pruned(self, config: MatmulConfig) -> SkipReason | None:
        blocks, wave = self.blocks(config), self._resident(config) * self.arch.units
        if self.kernel.accumulates:
            return SkipReason(SkipKind.DOES_NOT_APPLY, "the epilogue sums atomically, so rows cannot be peeled off")
        if not self.peeled_rows(config) or blocks % wave > self.costs.matmul.full_wave * wave:
            return SkipReason(
                SkipKind.DOES_NOT_APPLY,
                f"{blocks} tiles in waves of {wave} leave no nearly empty last wave to peel off",
            )
        return None
