"""The tiles of a float32 attention that would spill on an NVIDIA GPU, which multiplies two tf32 halves of each number.

The limits come from builds. `head` is the larger of the tile's depth and width.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.architecture import Architecture
from passlens.kernels.spaces.gpu.shared_memory import is_asynchronous
from passlens.kernels.spaces.gpu.tiles import MIN_TILE

if TYPE_CHECKING:
    from passlens.kernels.spaces.gpu.attention import AttentionConfig

_MOST_ELEMENTS_OF_A_WARP = 64 * 64


def holds_too_many_keys(config: AttentionConfig, head: int, arch: Architecture) -> bool:
    """Returns whether a warp's part of a tile of keys is so large that the config is not worth a build."""
    if is_asynchronous(arch, config.queries, config.warps):
        return False
    if config.queries > MIN_TILE:  # with several warps' rows, each warp holds the whole tile
        return config.keys * max(head, 64) > _MOST_ELEMENTS_OF_A_WARP
    shares_the_tile = config.split == 1 and config.keys > 32
    return shares_the_tile and 2 * config.keys * head > _MOST_ELEMENTS_OF_A_WARP * config.warps


def may_spill(config: AttentionConfig, head: int, keys: int, arch: Architecture) -> bool:
    """Returns whether some builds of the config spill kilobytes, above all with a last, shorter tile of keys."""
    if head > 128 and MIN_TILE < config.keys < keys < 2 * config.keys:
        return True
    if arch.asynchronous_rows is not None:
        return False
    if config.queries == MIN_TILE:
        return config.keys > 128
    has_many_queries = config.queries * head > _MOST_ELEMENTS_OF_A_WARP or config.queries > MIN_TILE * config.warps
    return has_many_queries or config.keys > 32
