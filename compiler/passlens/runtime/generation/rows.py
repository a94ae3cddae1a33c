"""Tracks where each row of a sequence stands, and places a call's new tokens, some of which may be padding."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from passlens.errors import InputError
from passlens.ir.types import Array
from passlens.runtime.generation.decoder import Decoder, Padding


class Rows(Struct, frozen=True):
    """The state of a batch of texts between two calls."""

    starts: Array  # for each row, the place of its next token in the KV cache
    positions: Array  # for each row, that token's position
    gaps: Array  # for each row, the places at the end of its cache that hold padding
    length: int = 0  # the largest of the starts
    given: int = 0  # the tokens that all calls have given for a row, padding included
    masks: tuple[tuple[int, Array], ...] = ()  # for each call that had padding, the tokens before it and its mask

    @classmethod
    def empty(cls, batch: int) -> Rows:
        return cls(*np.zeros((3, batch), np.int64))

    def real_tokens(self, name: str, mask: Array, count: int) -> Array | None:
        """Returns which of `count` new tokens are no padding, or None if all are. The mask may cover old tokens too."""
        batch = len(self.starts)
        if mask.shape not in ((batch, count), (batch, self.given + count)):
            raise InputError(
                f"The input '{name}' has the shape {list(mask.shape)}. Give one of {[batch, count]}, with 1 for each "
                "new token and 0 for padding, or leave it out."
            )
        real = mask == 1
        if not (real | (mask == 0)).all():
            raise InputError(f"The input '{name}' holds other values than 1 for a token and 0 for padding.")
        if mask.shape[1] > count:
            earlier = np.ones((batch, self.given), bool)
            for first, own in self.masks:
                earlier[:, first : first + own.shape[1]] = own
            if (earlier != real[:, : self.given]).any():
                raise InputError(f"The input '{name}' marks earlier tokens otherwise than their own calls did.")
        real = real[:, -count:]
        if not real.any():
            raise InputError(f"The input '{name}' marks every new token as padding. Give at least one token.")
        return None if real.all() else real


class Placement:
    """The places and positions of one call's tokens.

    If each row has its own length, its real tokens move to the front. The model takes the padding after them for more
    tokens, which a causal mask hides from the real ones, and which the row's next tokens overwrite.

    If padding stays in the cache, none may lie between a row's tokens, since a sliding window or a relative position
    would count it. So a row's first tokens move to the back. Its later ones move to the front, and the gap that they
    leave is closed before the row gets more.
    """

    def __init__(self, decoder: Decoder, rows: Rows, count: int, real: Array | None, positions: Array | None) -> None:
        """`real` marks the tokens that are no padding. `positions` are the caller's own, if it gave any."""
        self.order: Array | None = None  # for each place, the token that moves there
        added, masks = np.full(len(rows.starts), count), rows.masks
        if real is None:
            counted = rows.positions[:, None] + np.arange(count)
        else:
            _check_padding(decoder)
            counted, masks = np.maximum(rows.positions[:, None] + real.cumsum(1) - 1, 0), (*masks, (rows.given, real))
        self.positions = counted if positions is None else positions
        if real is None:
            following = self.positions[:, -1] + 1
        else:
            following = np.where(real.any(1), np.where(real, self.positions, 0).max(1) + 1, rows.positions)
        self.real = np.ones((len(added), count), bool) if real is None else real
        self.shifts = gaps = np.zeros_like(added)  # for each row, the gap to close before the call
        if real is not None and decoder.padding is Padding.BY_ROW:
            self._sort(~real)
            added = real.sum(1)
        elif real is not None:
            has_begun, is_idle = rows.gaps < rows.starts, ~real.any(1)
            is_last = real ^ has_begun[:, None]
            if (is_last[:, :-1] > is_last[:, 1:]).any():  # tokens that need not move can stay on the GPU
                self._sort(is_last)
            self.shifts = np.where(is_idle, 0, rows.gaps)
            gaps = np.where(is_idle, rows.gaps + count, has_begun * (count - real.sum(1)))
        else:
            self.shifts = rows.gaps
        if None in decoder.output_axes.values() and real is not None and (self.real.any(1) > self.real[:, -1]).any():
            raise InputError(
                "This model cannot take this padding: an output has no axis for the tokens, and would be that of the "
                "padding. Give each row as many tokens, or open a sequence for each."
            )
        starts = rows.starts + added
        self.after = Rows(starts, following, gaps, int(starts.max()), rows.given + count, masks)

    def _sort(self, is_last: Array) -> None:
        """Moves the marked tokens of each row behind the others."""
        self.order = np.argsort(is_last, 1, kind="stable")
        self.real = np.take_along_axis(self.real, self.order, 1)
        self.positions = np.take_along_axis(self.positions, self.order, 1)

    def moved(self, tokens: Array, axis: int) -> Array:
        """Returns an input in the order in which the model takes it, with zeros for the padding."""
        assert self.order is not None
        moved = np.take_along_axis(tokens, _along(self.order, axis, tokens.ndim), axis)
        return np.where(_along(self.real, axis, tokens.ndim), moved, np.zeros((), tokens.dtype))

    def restored(self, result: Array, axis: int) -> Array:
        """Returns an output in the order in which the caller gave the tokens."""
        assert self.order is not None
        return np.take_along_axis(result, _along(np.argsort(self.order, 1), axis, result.ndim), axis)


def _check_padding(decoder: Decoder) -> None:
    if decoder.padding is Padding.NONE:
        raise InputError(
            "This model cannot take padding: it has no mask, or all its rows share their positions. Give texts of one "
            "length, or open a sequence for each."
        )


def _along(by_token: Array, axis: int, rank: int) -> Array:
    """Reshapes [batch, tokens] to broadcast against a tensor that has its tokens along this axis."""
    return np.expand_dims(by_token, [other for other in range(1, rank) if other != axis])
