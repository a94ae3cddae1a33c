"""Divides the new tokens of a call among a decoder's padded programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from passlens.errors import InputError
from passlens.ir.types import Array, TensorType
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.generation.decoder import PAST, TOKENS
from passlens.runtime.ranges import Capacity, shapes_at

Padded = Sequence[tuple[Capacity, CompiledProgram]]


class Piece(Struct, frozen=True, eq=False):
    """One inference of a call: the padded program that takes `count` of its tokens, and its lengths and outputs."""

    program: CompiledProgram
    count: int
    lengths: dict[str, Array]
    outputs: dict[str, TensorType]


def pieces_of(padded: Padded, past: int, count: int, others: tuple[tuple[str, int], ...]) -> list[Piece]:
    """Returns the pieces that add `count` tokens to `past` cached ones. `others` has the other dimensions' sizes."""
    pieces = []
    while count:
        pieces.append(piece := _longest_piece(padded, {**dict(others), PAST: past, TOKENS: count}))
        past, count = past + piece.count, count - piece.count
    return pieces


def _longest_piece(padded: Padded, sizes: Mapping[str, int]) -> Piece:
    """Returns the piece that takes as many of the new tokens as possible, at these sizes."""
    best = None
    for capacity, program in padded:
        counts = capacity.dimensions[TOKENS]
        count = int(counts[max(int(counts.searchsorted(sizes[TOKENS], "right")) - 1, 0)])
        if count > sizes[TOKENS] or (best and count <= best.count):
            continue
        if (point := capacity.point_at({**sizes, TOKENS: count})) is not None:
            shapes = shapes_at(capacity.outputs, point)
            outputs = {name: TensorType(tensor.dtype, shapes[name]) for name, tensor in program.outputs.items()}
            lengths = np.array([formula.at(point) for formula in capacity.lengths], np.int64)
            best = Piece(program, count, {capacity.lengths_input: lengths}, outputs)
            if count == sizes[TOKENS]:
                break
    if best is None:
        least = min(int(capacity.dimensions[TOKENS][0]) for capacity, _ in padded)
        raise InputError(f"The model takes {least} tokens at a time. Give a multiple of that.")
    return best
