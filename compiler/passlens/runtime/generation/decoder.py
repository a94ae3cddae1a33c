"""A decoder's inputs, outputs and KV cache as plain data. A saved program stores it, so its names must not change."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from enum import StrEnum

import numpy as np
from msgspec import Struct

from passlens.ir.types import Array, DType, Shape
from passlens.runtime.ranges import Ranges

# The names of the sizes that a sequence decides. The model's own dimensions keep their names.
BATCH, TOKENS, PAST, KEYS = "batch rows", "new tokens", "cached tokens", "all tokens"

Axes = tuple[int | str, ...]  # each is a size, or the name of one


def shape_of(axes: Axes, sizes: Mapping[str, int]) -> Shape:
    return tuple(sizes[axis] if isinstance(axis, str) else axis for axis in axes)


class Role(StrEnum):
    """The meaning of an input that a sequence supplies."""

    KEY_MASK = "key_mask"  # 1 for each cached or new token that is no padding
    ATTENTION_MASK = "attention_mask"  # the keys that each query sees; in a float type, it is added to the scores
    POSITIONS = "positions"  # each new token's position in its text
    COLUMNS = "columns"  # each new token's place in the KV cache, which transformers calls cache_position
    START = "start"  # for each row, the place of its first new token
    LAST = "last"  # for each row, the place of its last new token, which GroupQueryAttention calls seqlens_k
    END = "end"  # for each row, the count of its cached and new tokens
    TOTAL = "total"  # the largest such count
    HAS_PAST = "has_past"  # whether any token is cached, which chooses the branch of a merged decoder

    @property
    def is_mask(self) -> bool:
        return self in (Role.KEY_MASK, Role.ATTENTION_MASK)


class Supplied(Struct, frozen=True):
    """One of the model's inputs that the caller need not give."""

    role: Role
    dtype: DType
    axes: Axes

    def value(self, sizes: Mapping[str, int], starts: Array, positions: Array) -> Array:
        """Returns the value of any input but a mask, for new tokens at these starts [batch] and positions."""
        value: Array | int
        match self.role:
            case Role.POSITIONS:
                value = positions
            case Role.COLUMNS:
                value = starts[:, None] + np.arange(sizes[TOKENS])
            case Role.START:
                value = starts
            case Role.LAST:
                value = starts + (sizes[TOKENS] - 1)
            case Role.END:
                value = starts + sizes[TOKENS]
            case Role.TOTAL:
                value = sizes[PAST] + sizes[TOKENS]
            case _:
                value = sizes[PAST] > 0
        # An input with no axis for the batch takes the first row.
        return np.resize(np.asarray(value, self.dtype.numpy), shape_of(self.axes, sizes))


class CacheKind(StrEnum):
    """The way in which a model extends a past to its present."""

    CONCAT = "concat"  # all rows' new tokens go after the same number of old ones
    GROUPED_QUERY = "grouped_query"  # GroupQueryAttention puts each row's after its own
    SCATTER = "scatter"  # TensorScatter does too, in a buffer that must have room for them
    CROSS = "cross"  # the keys or values of a cross-attention, which only the first call writes


class CacheInfo(Struct, frozen=True):
    """One tensor of the KV cache, as the model has it."""

    past: str  # the model's input
    present: str | None  # the tensor that holds the next past; None if the caller gives it in the first call
    kind: CacheKind
    axis: int  # the axis of the tokens
    dtype: DType
    axes: Axes
    buffer: int | None = None  # the tokens that it has room for, if the model fixes that


class StoredCache(Struct, frozen=True):
    """The place of a cache that grows with the text, within a sequence's memory. The batch is its outermost axis."""

    offset: int  # in bytes
    shape: tuple[int, int, int, int]  # the batch, the runs of tokens in a row, the tokens, and the bytes of one


class Padding(StrEnum):
    """The way in which the rows of a batch can have different lengths."""

    NONE = "none"
    MASKED = "masked"  # padding takes up places in the KV cache, and the model's mask hides them
    BY_ROW = "by_row"  # each row has its own length, and its next tokens overwrite its padding


class Decoder(Struct, frozen=True, dict=True):
    """All that a sequence needs to know about the model that it runs."""

    capacity: int  # the tokens that the KV cache holds for each row
    limit: int  # the tokens that a row may have: the capacity, or fewer if the model's table of positions ends sooner
    tokens: str  # the main input, whose first axis is the batch
    ranges: Ranges  # the shapes of the inputs that the caller gives
    dtypes: dict[str, DType]  # their types
    token_axes: dict[str, int]  # for the inputs that every call gives; the others are kept from the first
    output_axes: dict[str, int | None]  # each output's axis of tokens, if it has one
    supplied: dict[str, Supplied]
    caches: list[CacheInfo]
    padding: Padding
    starts_zeroed: bool  # kernels read cached tokens that were never written, and give them no weight
    stored: tuple[StoredCache, ...] = ()  # if padding is masked, the caches in which a row's tokens may have to move
    divisible: int | None = (
        None  # beyond this length, a call's later tokens change its earlier ones, so it has no pieces
    )
    turns: tuple[int, ...] = ()  # the lengths beyond which the model takes another branch, for all of a call's tokens

    def may_divide(self, before: int, after: int) -> bool:
        """Returns whether a call that takes the text from one length to another gives the same results in pieces."""
        is_divisible = self.divisible is None or after <= self.divisible
        return is_divisible and not any(before < turn < after for turn in self.turns)

    def named(self, *roles: Role) -> str | None:
        """Returns the name of the first input that has one of these roles."""
        return next((name for name, supplied in self.supplied.items() if supplied.role in roles), None)

    @functools.cached_property
    def per_call(self) -> list[str]:
        """The inputs with one integer for a row or for all. One may be a position, so it serves one inference only."""
        others = {name: axes for name, axes in self.ranges.inputs.items() if name not in self.token_axes}
        return [name for name, axes in others.items() if not self.dtypes[name].is_float and set(axes[1:]) <= {1}]

    @functools.cached_property
    def mask(self) -> str:
        """The name under which the caller says which new tokens are padding, even if the model has no mask."""
        return self.named(Role.KEY_MASK, Role.ATTENTION_MASK) or "attention_mask"


# The padded graphs' own inputs, from which they compute the model's masks.
STARTS, NEW_MASK = "(starts)", "(mask of the new tokens)"
