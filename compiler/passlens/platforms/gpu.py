"""The back ends that generate Triton: NVIDIA, AMD, and the interpreter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from passlens.codegen.artifacts import BinaryCache, Generated, Source
from passlens.ir.ops import GEMV_ROWS, Anchor
from passlens.ir.types import DType
from passlens.kernels.config import PerfConfig
from passlens.kernels.description import Attention, Buffer, Kernel, Matmul, Scan, Sorting
from passlens.kernels.spaces import AnySpace, amd, gpu
from passlens.kernels.spaces.gpu.costs import COSTS, FITTED, GpuCosts
from passlens.kernels.spaces.gpu.relative_attention import RelativeAttentionSpace
from passlens.kernels.spaces.gpu.scan import ScanSpace
from passlens.kernels.spaces.gpu.sort import SortConfig, SortSpace
from passlens.passes.base import Traits
from passlens.platforms.base import BackEnd
from passlens.runtime import cuda_driver, targets

_FLOAT8 = DType.F8E4M3FN, DType.F8E5M2
_AMD_FLOAT8 = {"gfx942": (DType.F8E4M3FNUZ, DType.F8E5M2FNUZ), "gfx950": _FLOAT8, "gfx1201": _FLOAT8}


class TritonBackEnd(BackEnd):
    """The spaces and generators that all GPU platforms share."""

    spaces: ClassVar[Mapping[Anchor, type[AnySpace]]] = {
        Anchor.NONE: gpu.PointwiseSpace,
        Anchor.REDUCE: gpu.ReduceSpace,
        Anchor.MATMUL: gpu.SlicedKSpace,
        Anchor.ATTENTION: gpu.AttentionSpace,
        Anchor.SORT: SortSpace,
    }
    gemv_space: ClassVar[type[gpu.GemvSpace]] = gpu.GemvSpace
    tool_package = "triton"
    unit = "multiprocessor"

    def space(self, kernel: Kernel) -> AnySpace:
        if isinstance(kernel.core, Matmul) and kernel.core.m.extent <= GEMV_ROWS:
            return self.gemv_space(kernel, kernel.core, self.arch, self.costs)
        if isinstance(kernel.core, Attention) and kernel.core.relative_terms:
            return RelativeAttentionSpace(kernel, kernel.core, self.arch, self.costs)
        if isinstance(kernel.core, Scan):
            return ScanSpace(kernel, kernel.core, self.arch, self.costs)
        return super().space(kernel)

    @property
    def traits(self) -> Traits:
        # An asynchronous copy to shared memory, which bypasses registers, needs at least four channels.
        return Traits(
            channel_multiple=4,
            enough_rows=256,
            work_worth_a_kernel=1 << 31,
            unpacks_along_k=True,
            has_tensor_cores=True,
            scatters_in_order=False,
            float8_types=self.float8_types,
            computes_queries=self.arch.is_nvidia,
            skews_tiles=self.arch.is_nvidia,
            selects_addresses=self.arch.is_nvidia,
        )

    @property
    def float8_types(self) -> tuple[DType, ...]:
        """The float8 types that the tensor cores (AMD: matrix cores) can multiply."""
        return _FLOAT8 if int(self.arch.name.removeprefix("sm_")) >= 89 else ()

    @property
    def costs(self) -> GpuCosts:
        return COSTS[self.arch.kin or self.arch.name]

    @property
    def has_fitted_costs(self) -> bool:
        return self.arch.name in FITTED

    def generate(self, kernel: Kernel, config: PerfConfig) -> Source:
        from passlens.codegen.triton import schedules

        return schedules.generate(kernel, config, self.arch)

    def generate_multi_launch(self, kernel: Kernel, config: PerfConfig) -> Generated | None:
        from passlens.codegen.triton import sorting

        if isinstance(kernel.core, Sorting) and isinstance(config, SortConfig):
            return sorting.generate(kernel, kernel.core, config, self.arch)
        return None

    def generate_zero_fill(self, buffer: Buffer) -> Source:
        from passlens.codegen.triton import zero_fill

        return zero_fill.generate(buffer, self.arch)


class Nvidia(TritonBackEnd):
    tool_chain = "passlens.codegen.triton.nvidia"
    converts_weights = True

    def check_tools(self) -> None:
        if self.arch.kin:  # ptxas is known to support every listed architecture
            from passlens.codegen.triton import nvidia

            nvidia.check_assembler(self.arch)

    def start_device(self, cache: BinaryCache | None) -> None:
        """Creates only the CUDA context. Importing the bindings now would hold the GIL and slow the passes."""
        cuda_driver.primary_context(targets.ordinal_of(self.arch))


class Amd(TritonBackEnd):
    spaces: ClassVar[Mapping[Anchor, type[AnySpace]]] = {
        **TritonBackEnd.spaces,
        Anchor.MATMUL: amd.AmdMatmulSpace,
        Anchor.ATTENTION: amd.AmdAttentionSpace,
    }
    gemv_space = amd.AmdGemvSpace
    tool_chain = "passlens.codegen.triton.amd"
    unit = "compute unit"

    @property
    def float8_types(self) -> tuple[DType, ...]:
        return _AMD_FLOAT8.get(self.arch.kin or self.arch.name, ())


class Interpreter(TritonBackEnd):
    tool_chain = "passlens.codegen.triton.interpreter_toolchain"
    builds = False
