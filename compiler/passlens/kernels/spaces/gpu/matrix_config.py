"""The config fields for AMD GPUs that matmuls and attention share."""

from __future__ import annotations

from passlens.architecture import Architecture
from passlens.kernels.spaces.gpu.dependent_launch import GpuConfig
from passlens.profile.outcomes import SkipKind, SkipReason

_MOST_WAVES, _MOST_DIES = 16, 64


class MatrixConfig(GpuConfig, frozen=True, kw_only=True):
    """The base of the configs that use the tensor cores (AMD: matrix cores).

    `nonkdim`, `kpack` and `waves_per_eu` are options of Triton's AMD back end, which chooses for itself at 0. With
    `dies`, the blocks are renumbered so that neighbouring tiles run on one die and share its L2 cache.
    """

    nonkdim: int = 0
    kpack: int = 1
    waves_per_eu: int = 0
    dies: int = 1

    @property
    def triton_options(self) -> dict[str, int]:
        """The options that differ from Triton's defaults, by Triton's names."""
        options = {"matrix_instr_nonkdim": self.nonkdim, "waves_per_eu": self.waves_per_eu}
        return {name: value for name, value in options.items() if value} | ({"kpack": 2} if self.kpack == 2 else {})

    def why_malformed(self) -> str | None:
        if self.nonkdim not in (0, 16, 32):
            return "nonkdim must be 16 or 32"
        if self.kpack not in (1, 2):
            return "kpack must be 1 or 2"
        if self.waves_per_eu > _MOST_WAVES:
            return f"waves_per_eu must be at most {_MOST_WAVES}"
        return super().why_malformed() if 1 <= self.dies <= _MOST_DIES else f"dies must be from 1 to {_MOST_DIES}"


def why_not_for_nvidia(config: MatrixConfig, arch: Architecture) -> SkipReason | None:
    if arch.is_nvidia and config.triton_options:
        return SkipReason(SkipKind.DOES_NOT_APPLY, "nonkdim, kpack and waves_per_eu are for AMD GPUs")
    return None
