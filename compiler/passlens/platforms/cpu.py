"""The back end that generates C for this machine's processor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from passlens.codegen.artifacts import BinaryCache, Source
from passlens.ir.ops import Anchor
from passlens.kernels.config import PerfConfig
from passlens.kernels.description import Buffer, Kernel
from passlens.kernels.spaces import AnySpace, cpu, cpu_sort_scatter
from passlens.passes.base import Traits
from passlens.platforms.base import BackEnd
from passlens.runtime import targets
from passlens.runtime.device import Device


class Cpu(BackEnd):
    spaces: ClassVar[Mapping[Anchor, type[AnySpace]]] = {
        Anchor.NONE: cpu.PointwiseSpace,
        Anchor.REDUCE: cpu.ReduceSpace,
        Anchor.MATMUL: cpu.MatmulSpace,
        Anchor.ATTENTION: cpu.AttentionSpace,
        Anchor.SORT: cpu_sort_scatter.SortSpace,
        Anchor.SCATTER: cpu_sort_scatter.ScatterSpace,
    }
    tool_chain = "passlens.codegen.c.toolchain"
    tool_package = "ziglang"
    unit = "thread"
    shares_host_cores = True
    packs_weights = True

    @property
    def traits(self) -> Traits:
        return Traits(
            channel_multiple=1,
            enough_rows=8,
            work_worth_a_kernel=1 << 22,
            unpacks_along_k=False,
            has_tensor_cores=False,
            scatters_in_order=True,
        )

    @property
    def costs(self) -> cpu.CpuCosts:
        return cpu.COSTS[self.arch.name]

    def generate(self, kernel: Kernel, config: PerfConfig) -> Source:
        from passlens.codegen.c import schedules

        return schedules.generate(kernel, config, self.arch)

    def generate_zero_fill(self, buffer: Buffer) -> Source:
        from passlens.codegen.c import zero_fill

        return zero_fill.generate(buffer)

    def check_tools(self) -> None:
        from passlens.codegen.c import toolchain

        toolchain.zig_path()

    def tools(self) -> tuple[object, ...]:
        # C is built for this exact CPU model, and several machines may share a cache folder.
        return *super().tools(), targets.cpu_name(), sorted(targets.cpu_features())

    def open_device(self, cache: BinaryCache | None = None) -> Device:
        from passlens.codegen.c import toolchain

        return targets.open_device(self.arch, lambda: toolchain.thread_pool(cache))
