"""Config spaces with their heuristics, for each kind of processor."""

from __future__ import annotations

from typing import Any

from passlens.ir.ops import Anchor
from passlens.kernels.architecture import Architecture
from passlens.kernels.description import Kernel
from passlens.kernels.spaces import cpu, gpu
from passlens.kernels.spaces.base import Space

AnySpace = Space[Any, Any]

SPACES: dict[Anchor, tuple[type[AnySpace], type[AnySpace]]] = {
    Anchor.NONE: (cpu.PointwiseSpace, gpu.PointwiseSpace),
    Anchor.REDUCE: (cpu.ReduceSpace, gpu.ReduceSpace),
    Anchor.MATMUL: (cpu.MatmulSpace, gpu.MatmulSpace),
    Anchor.ATTENTION: (cpu.AttentionSpace, gpu.AttentionSpace),
}


def space_of(kernel: Kernel, arch: Architecture) -> AnySpace:
    return SPACES[kernel.family][arch.is_gpu](kernel, kernel.core, arch)
