"""Limits an attention's registers where that lets a fourth block share a multiprocessor."""

from __future__ import annotations

from passlens.architecture import Architecture
from passlens.kernels.bias_loads import gathers, tile_load_sizes
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Attention, Kernel
from passlens.kernels.spaces.gpu.attention import AttentionConfig

_REGISTERS = 128  # with which four blocks of four warps fit; the loop itself needs about 110
_LARGEST_HEAD = 64
_WORTHWHILE = 0.9  # of the blocks' places in all waves, full or not


def register_limit(kernel: Kernel, config: AttentionConfig, arch: Architecture) -> int | None:
    """Returns the most registers that a thread may have, or None to leave that to ptxas.

    ptxas takes a few more if that lets it issue loads earlier. A fourth block hides the waits of a gathered bias
    better, and it saves a wave at some sizes.
    """
    core = kernel.core
    assert isinstance(core, Attention)
    is_small = (config.queries, config.keys, config.warps, config.stages) == (64, 64, 4, 2)
    if not (is_small and arch.has_warp_specialisation and core.operands.dtype.is_half) or core.relative_terms:
        return None
    gathered = len(gathers(kernel, core, core.score))
    if max(core.depth.extent, core.width.extent) > _LARGEST_HEAD or len(tile_load_sizes(kernel, core)) > 1 + gathered:
        return None
    blocks = core.batch.extent * ceil_div(core.query.extent, config.queries)
    of_three, of_four = (count * ceil_div(blocks, count * arch.units) for count in (3, 4))
    pays = blocks > 3 * arch.units and (gathered == 1 or (not gathered and of_four < _WORTHWHILE * of_three))
    return _REGISTERS if pays else None
