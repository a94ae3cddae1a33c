"""Runs one checked call of a sequence, in one piece or in several, and joins the pieces' results."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from passlens.errors import InputError
from passlens.ir.types import Array, Shape, TensorType
from passlens.runtime.generation.decoder import NEW_MASK, PAST, STARTS, TOKENS, Decoder
from passlens.runtime.generation.engine import CacheMemory, Engine, Place
from passlens.runtime.generation.pieces import Piece
from passlens.runtime.generation.rows import Placement, Rows
from passlens.runtime.input_checks import Tensor


class Call:
    """The inferences of one call. There are several if no padded program takes all its tokens at once."""

    def __init__(
        self, decoder: Decoder, engine: Engine, rows: Rows, placement: Placement, sizes: Mapping[str, int]
    ) -> None:
        self._decoder, self._engine, self._rows, self._placement = decoder, engine, rows, placement
        self._sizes, self._pieces = sizes, engine.pieces(rows.length, placement.real.shape[1], tuple(sizes.items()))
        if decoder.per_call and len(self._pieces) > 1:
            raise InputError(
                f"This call would take several inferences, and '{decoder.per_call[0]}' may differ between them. Give "
                f"at most {self._pieces[0].count} token(s) in it."
            )
        if len(self._pieces) > 1 and not decoder.may_divide(rows.length, placement.after.length):
            raise InputError(
                "This call would take several inferences, but in this model a call's later tokens change the results "
                f"of its earlier ones. Give at most {self._pieces[0].count} token(s) in it. For a longer prompt, "
                "compile with a larger size for the tokens' dimension, in dim_params or --dim-param."
            )

    def run(self, memory: CacheMemory, tensors: dict[str, Tensor], on_device: bool) -> dict[str, Any]:
        """Runs the call on a sequence's cache. The results stay on the GPU if `on_device` is set."""
        engine, placement, axes = self._engine, self._placement, self._decoder.output_axes
        if on_device and placement.order is None:
            results = engine.take_results(self._types(), tensors)
            for first, piece in self._started(memory, tensors):
                for name, (tensor, address) in results.items():
                    engine.copy_result(piece, name, address, _place(tensor.shape, axes[name], first))
            return {name: tensor for name, (tensor, _) in results.items()}
        parts = [engine.download(piece) for _, piece in self._started(memory, tensors)]
        arrays = parts[-1]
        for name, axis in axes.items():
            if axis is not None:
                joined = np.concatenate([part[name] for part in parts], axis) if len(parts) > 1 else arrays[name]
                arrays[name] = joined if placement.order is None else placement.restored(joined, axis)
        return engine.to_device(arrays, self._types()) if on_device else arrays

    def _started(self, memory: CacheMemory, tensors: dict[str, Tensor]) -> Iterator[tuple[int, Piece]]:
        """Starts each piece in turn, and yields it with the number of its first token."""
        engine, placement, axes = self._engine, self._placement, self._decoder.token_axes
        tokens, first, engine.last = {}, 0, []
        if len(self._pieces) > 1 or placement.order is not None:
            tokens = {name: engine.to_host(name, tensors[name]) for name in axes}
        if placement.order is not None:
            tokens = {name: placement.moved(x, axes[name]) for name, x in tokens.items()}
        for piece in self._pieces:
            span = range(first, first + piece.count)
            own = {name: np.ascontiguousarray(x.take(span, axes[name])) for name, x in tokens.items()}
            engine.start(piece, memory, tensors | own | self._supplied(first, piece))
            yield first, piece
            first += piece.count

    def _types(self) -> dict[str, TensorType]:
        """Returns the types of the whole call's results."""
        count, axes = self._placement.real.shape[1], self._decoder.output_axes
        return {
            name: TensorType(x.dtype, tuple(count if axis == axes[name] else size for axis, size in enumerate(x.shape)))
            for name, x in self._pieces[-1].outputs.items()
        }

    def _supplied(self, first: int, piece: Piece) -> dict[str, Array]:
        """Returns the inputs that the sequence supplies to a piece, which begins at the call's token `first`."""
        sizes = {**self._sizes, PAST: self._rows.length + first, TOKENS: piece.count}
        span = slice(first, first + piece.count)
        starts, positions, read = self._rows.starts + first, self._placement.positions[:, span], piece.program.inputs
        values = {name: x.value(sizes, starts, positions) for name, x in self._decoder.supplied.items() if name in read}
        return values | {STARTS: starts, NEW_MASK: self._placement.real[:, span].astype(np.int32, order="C")}


def _place(shape: Shape, axis: int | None, first: int) -> Place:
    """Returns where a piece's result lies in the call's. One with no axis of tokens replaces the piece's before."""
    if axis is None:
        return Place(1, 0, 0)
    inner = math.prod(shape[axis + 1 :])
    return Place(math.prod(shape[:axis]), shape[axis] * inner, first * inner)
