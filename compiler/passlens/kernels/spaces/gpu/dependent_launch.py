"""How a kernel overlaps with its neighbours, where launches can. Only a trial in the model shows what that is worth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from passlens.kernels.config import PerfConfig


class Release:
    """The values of a config's `release`: when the next kernel's blocks may start, and wait for this one to end."""

    AT_THE_END, BEFORE_STORING, AT_THE_START = range(3)


class GpuConfig(PerfConfig, frozen=True, kw_only=True):
    """With `prefetch`, a product asks for all its weights before it waits for the kernel before it."""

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
    return [replace(config, release=release, prefetch=prefetch) for prefetch in prefetches for release in releases]
