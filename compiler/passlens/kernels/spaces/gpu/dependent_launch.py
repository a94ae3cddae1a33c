"""The config fields for programmatic dependent launch (PDL), by which a kernel starts before the previous one ends.

Only a trial inside the whole model shows what a setting gains.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from passlens.kernels.config import PerfConfig


class Release:
    """The values of a config's `release` field: when this kernel lets the next kernel's blocks start.

    Those blocks still wait for this kernel to end before they read its results.
    """

    AT_THE_END, BEFORE_STORING, AT_THE_START = range(3)


class GpuConfig(PerfConfig, frozen=True, kw_only=True):
    """The base of GPU configs, which holds the PDL fields.

    With `prefetch`, a matmul prefetches all its weights into the L2 cache before it waits for the previous kernel.
    """

    release: int = Release.AT_THE_END
    prefetch: int = 0

    @property
    def releases_early(self) -> bool:
        return self.release != Release.AT_THE_END

    def why_pdl_malformed(self) -> str | None:
        if self.release > Release.AT_THE_START:
            return "release must be 0 (at the end), 1 (before storing) or 2 (at the start)"
        return "prefetch must be 0 or 1" if self.prefetch > 1 else None


ConfigT = TypeVar("ConfigT", bound=GpuConfig)


def with_pdl(config: ConfigT, releases: Sequence[int], prefetches: Sequence[int] = (0,)) -> list[ConfigT]:
    """Returns the config with each combination of these `release` and `prefetch` values."""
    return [replace(config, release=release, prefetch=prefetch) for prefetch in prefetches for release in releases]
