"""Feeds a decoder's own ONNX model over several calls, as a user of ONNX Runtime would. It serves as the reference."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from passlens.ir.types import Array
from passlens.runtime.generation.decoder import (
    BATCH,
    KEYS,
    PAST,
    TOKENS,
    CacheInfo,
    CacheKind,
    Decoder,
    Role,
    Supplied,
    shape_of,
)


class ModelFeeds:
    """The state of one batch of texts with no padding. Call `next`, run the model, and pass its results to `keep`."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._length, self._count = decoder, 0, 0
        self._held: dict[str, Array] = {}

    def next(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """Returns all the model's inputs, for a call in which a sequence would be given these."""
        decoder = self._decoder
        self._held |= given
        sizes = decoder.ranges.sizes_of({name: self._held[name].shape for name in decoder.ranges.inputs})
        rows, self._count = len(given[decoder.tokens]), sizes[TOKENS]
        total = self._length + self._count
        buffers = (cache.buffer for cache in decoder.caches if cache.kind is CacheKind.SCATTER and cache.buffer)
        sizes |= {BATCH: rows, PAST: self._length, KEYS: next(buffers, total)}
        starts = np.full(rows, self._length)
        positions = starts[:, None] + np.arange(self._count)
        feed = {
            name: _mask(each, sizes) if each.role.is_mask else each.value(sizes, starts, positions)
            for name, each in decoder.supplied.items()
        }
        return feed | self._held | {cache.past: self._past(cache, sizes) for cache in decoder.caches}

    def keep(self, results: Mapping[str, Array]) -> None:
        """Takes the presents from the results of the call that `next` fed."""
        for cache in self._decoder.caches:
            if cache.present and (cache.kind is not CacheKind.CROSS or not self._length):
                self._held[cache.past] = results[cache.present]
        self._length += self._count

    def _past(self, cache: CacheInfo, sizes: Mapping[str, int]) -> Array:
        past = self._held.get(cache.past)
        if past is None:
            past = np.zeros(shape_of(cache.axes, sizes), cache.dtype.numpy)
        room = cache.buffer or (sizes[KEYS] if cache.kind is CacheKind.SCATTER else 0)
        missing = max(room - past.shape[cache.axis], 0)
        return np.pad(past, [(0, missing if axis == cache.axis else 0) for axis in range(past.ndim)])


def _mask(mask: Supplied, sizes: Mapping[str, int]) -> Array:
    last_seen = sizes[PAST] + (np.arange(sizes[TOKENS])[:, None] if TOKENS in mask.axes else sizes[TOKENS] - 1)
    seen = np.broadcast_to(np.arange(sizes[KEYS]) <= last_seen, shape_of(mask.axes, sizes))
    if mask.role is Role.ATTENTION_MASK and mask.dtype.is_float:
        return np.where(seen, 0, -np.inf).astype(mask.dtype.numpy)
    return seen.astype(mask.dtype.numpy)
