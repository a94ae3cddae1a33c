"""Finds an attention's padding mask, which a block can read before its loop over the keys.

The mask is data, but it usually leaves one run of keys as they are, and hides all others. Tiles within that run then
need no mask, and tiles outside it can be skipped.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.attention_masks import BEYOND_LOGITS, MASK_THRESHOLD, Assumption, WindowMask
from passlens.kernels.binary_masks import with_binary_mask
from passlens.kernels.dataflow import arguments_of, indices_under, values_under
from passlens.kernels.description import AnchorResult, Apply, Attention, Kernel, Literal, Load

# Reading the mask ahead delays a block by a microsecond. A short loop, or a single wave of blocks, does not repay that.
_LEAST_TILES, LEAST_KEYS, LEAST_SCORES = 3, 384, 1 << 22
_MOST_KEYS = 8192  # a block holds the whole mask in its registers
_LEAST_QUERIES = 32


class PaddingMask(Struct, frozen=True):
    """A mask that depends on the key alone. The fields are value numbers."""

    mask: int
    neutral: int  # the literal at which the mask changes no score
    is_hidden: int | None  # whether the mask is so low that no logit outweighs it; None if it never is
    unmasked_score: int  # the score of a key that is inside any window, and at which the mask is neutral
    # A finite mask leaves a key some weight if the query sees no other. This lies above the score of any such key.
    ceiling: float | None


def with_padding_mask(
    kernel: Kernel, core: Attention, window: WindowMask | None, tile_keys: int
) -> tuple[Kernel, PaddingMask | None]:
    """Returns the kernel with the values that describe its padding mask, and that mask if it is worth reading ahead."""
    is_long = max(LEAST_KEYS, _LEAST_TILES * tile_keys) <= core.key.extent <= _MOST_KEYS
    scores = core.batch.extent * core.query.extent * core.key.extent
    is_large = core.query.extent >= _LEAST_QUERIES and scores >= LEAST_SCORES
    if not is_long or not is_large or core.has_further_uses_for_keys or kernel.limits:
        return kernel, None
    score = window.unmasked_score if window else core.score
    # A boolean is surer to be the mask than a float is.
    for mask in sorted(_of_keys_alone(kernel, core, score), key=lambda number: kernel.values[number].dtype.is_float):
        dtype = kernel.values[mask].dtype
        if window and dtype.is_float and any(index.stride(core.batch) for index in indices_under(kernel, [mask])):
            continue  # it differs by head, so it is a bias such as ALiBi, and would leave no tile of the window open
        for neutral, hiding in ((0.0, BEYOND_LOGITS),) if dtype.is_float else ((True, False), (False, True)):
            hidden = Assumption(kernel.values, {mask: Literal(dtype, hiding)})
            added = hidden.mask_constant(hidden.simplified(score))
            # Relative terms pass from one tile to the next, so their kernel cannot go back for skipped tiles.
            if added > (-math.inf if core.relative_terms else MASK_THRESHOLD):
                continue
            shown = Assumption(kernel.values, {mask: Literal(dtype, neutral)})
            is_hidden = Apply(DType.BOOL, Fn.LE if dtype.is_float else Fn.EQ, (mask, shown.add(Literal(dtype, hiding))))
            padding = PaddingMask(
                mask,
                shown.simplified(mask),
                shown.add(is_hidden) if added <= BEYOND_LOGITS else None,
                shown.simplified(score),
                BEYOND_LOGITS / 2 if -math.inf < added <= BEYOND_LOGITS else None,
            )
            return replace(kernel, values=tuple(shown.values)), padding
    return kernel, None


def neutral_masks(kernel: Kernel) -> dict[int, float]:
    """Returns the buffer that holds an attention's padding mask, if there is one, with the value that masks nothing."""
    if not isinstance(kernel.core, Attention):
        return {}
    kernel, padding = with_padding_mask(*with_binary_mask(kernel, kernel.core), None, 1)
    if padding is None:
        return {}
    mask, neutral = kernel.values[padding.mask], kernel.values[padding.neutral]
    assert isinstance(neutral, Literal)
    if isinstance(mask, Apply) and mask.fn is Fn.NOT:
        mask, neutral = kernel.values[mask.arguments[0]], Literal(DType.BOOL, not neutral.value)
    return {mask.buffer: neutral.value} if isinstance(mask, Load) else {}


def _of_keys_alone(kernel: Kernel, core: Attention, score: int) -> Iterator[int]:
    """Yields the last booleans and floats before a score that vary along the keys, and not along the queries."""
    seen, pending = {score}, [score]
    while pending:
        number = pending.pop()
        values = [kernel.values[each] for each in values_under(kernel, [number])]
        variables = {atom for index in indices_under(kernel, [number]) for atom in index.atoms()}
        is_mask = kernel.values[number].dtype in (DType.BOOL, DType.F32)
        if core.query in variables or any(isinstance(value, AnchorResult) for value in values):
            pending += sorted(set(arguments_of(kernel, number)) - seen)
            seen.update(pending)
        elif is_mask and core.key in variables and any(isinstance(value, Load) for value in values):
            yield number
