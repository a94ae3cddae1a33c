"""Turns tiles that are indexed by the distance from query to key into a tile of queries by keys.

Two square tiles hold the distances that a tile of scores needs: `ahead` has those from 0 on, and `behind` has the
negative ones. Each row or column then moves by its own number of places.

`tl.gather` says that in one line, but on an NVIDIA GPU it takes five times the instructions of the PTX here. That PTX
has each thread store its elements in shared memory where they belong, and load its part of the result. It is right in
any layout, and needs no further conversion in that of a tensor-core accumulator.
"""

from __future__ import annotations

import itertools

from msgspec import Struct

from passlens.architecture import Platform
from passlens.codegen.emitter import INDENT
from passlens.codegen.triton.language import TritonEmitter
from passlens.kernels.relative_terms import ROWS_OF_A_WARP, scratch_bytes, scratch_row

_FLOAT_BYTES = 4


class _Shift(Struct, frozen=True):
    """The way from a tile's rows and columns to the places in the scratch memory, in elements."""

    row: int
    column: int
    behind: int  # an element of `behind` goes this far from where that of `ahead` would
    sign: int  # `ahead` has the element that is needed where `row + sign * column < limit`
    limit: int


def reserve_scratch(out: TritonEmitter, side: int) -> None:
    """Declares the shared memory through which tiles of this side are skewed."""
    if out.arch.platform is Platform.CUDA:
        text = f"{{ .shared .align 16 .b8 scratch[{scratch_bytes(side)}]; mov.u32 $0, scratch; }}"
        out.line(f'scratch = tl.inline_asm_elementwise("{text}", "=r", [], tl.int32, False, 1)')


def skewed(out: TritonEmitter, ahead: str, behind: str, side: int, of_keys: bool) -> str:
    """Returns the tile of queries by keys. The given tiles are distances by keys, or else queries by distances."""
    name = "skew_columns" if of_keys else "skew_rows"
    if out.arch.platform is not Platform.CUDA:
        out.add_function(f"{name}(ahead, behind)", _by_gather(side, of_keys))
        return f"{name}({ahead}, {behind})"
    width = scratch_row(side)
    shift = _Shift(-width, width + 1, side * width, -1, 1) if of_keys else _Shift(width + 1, 1, -side, 1, side)
    out.add_function("thread_parts(part)", _taken_apart(side))
    out.add_function("whole_tile(parts)", _put_together(side))
    out.add_function(f"{name}(ahead, behind, scratch)", _through_shared_memory(side, shift))
    return f"{name}({ahead}, {behind}, scratch)"


def _by_gather(side: int, of_keys: bool) -> list[str]:
    is_ahead = "row <= column" if of_keys else f"row + column < {side}"
    return [
        f"row, column = tl.arange(0, {side})[:, None], tl.arange(0, {side})[None, :]",
        f"return tl.gather(tl.where({is_ahead}, ahead, behind), (column - row) & {side - 1}, {0 if of_keys else 1})",
    ]


def _through_shared_memory(side: int, shift: _Shift) -> list[str]:
    """Returns the function's body. The loads take their address from the stores, which keeps them in that order."""
    # The row and the column of each element of a thread, from its first one.
    places = [(row, start + each) for row, start, each in itertools.product((0, 8), range(0, side, 8), (0, 1))]
    count, width = len(places), scratch_row(side)
    stores, loads = ["{ .reg .pred p; bar.sync 0;"], ["bar.sync 0;"]
    for number, (row, column) in enumerate(places):
        ahead = _FLOAT_BYTES * (row * shift.row + column * shift.column)
        stores.append(
            f"setp.lt.s32 p, $3, {shift.limit - row - shift.sign * column}; "
            f"@p st.shared.f32 [$1+{ahead}], ${4 + number}; "
            f"@!p st.shared.f32 [$1+{ahead + _FLOAT_BYTES * shift.behind}], ${4 + count + number};"
        )
        if number % 2 == 0:
            pair = f"{{${number}, ${number + 1}}}"
            loads.append(f"ld.shared.v2.f32 {pair}, [${count}+{_FLOAT_BYTES * (row * width + column)}];")
    stored = f"(to, back, row + column * {shift.sign}) + thread_parts(ahead) + thread_parts(behind)"
    return [
        f"thread = tl.arange(0, {side * side // count})",
        f"row, column = thread // 32 * {ROWS_OF_A_WARP} + thread % 32 // 4, thread % 4 * 2",
        f"to = scratch + {_FLOAT_BYTES} * (row * {shift.row} + column * {shift.column})",
        f"back = scratch + {_FLOAT_BYTES} * (row * {width} + column)",
        *_inline_ptx("back", [*stores, "mov.u32 $0, $2; }"], ["=r", *["r"] * (2 * count + 3)], stored, "tl.int32"),
        *_inline_ptx("parts", loads, [*["=&r"] * count, "r"], "[back]", f"(tl.float32,) * {count}"),
        "return whole_tile(parts)",
    ]


def _inline_ptx(name: str, ptx: list[str], constraints: list[str], arguments: str, dtype: str) -> list[str]:
    return [
        f"{name} = tl.inline_asm_elementwise(",
        *(f'{INDENT}"{line} "' for line in ptx),
        f'{INDENT}, "{",".join(constraints)}", {arguments}, {dtype}, False, 1,',
        ")",
    ]


def _taken_apart(side: int) -> list[str]:
    """Returns the body of a function that splits a tile into vectors, each with one element for each thread."""
    levels = (side // 2).bit_length() - 1
    by_thread = f"part.reshape({side // ROWS_OF_A_WARP}, 2, 8, {side // 8}, 4, 2).permute(0, 2, 4, 1, 3, 5)"
    lines, names = [f"part = {by_thread}.reshape{(2 * side, *[2] * levels)}"], ["part"]
    for _ in range(levels):
        lines += [f"{name}0, {name}1 = {name}.split()" for name in names]
        names = [f"{name}{half}" for half in "01" for name in names]
    return [*lines, f"return {', '.join(names)}"]


def _put_together(side: int) -> list[str]:
    """Returns the body of the inverse of that function."""
    parts = [f"parts[{number}]" for number in range(side // 2)]
    while half := len(parts) // 2:
        parts = [f"tl.join({low}, {high})" for low, high in zip(parts[:half], parts[half:], strict=True)]
    by_thread = f"reshape({side // ROWS_OF_A_WARP}, 8, 4, 2, {side // 8}, 2)"
    return [f"joined = {parts[0]}", f"return joined.{by_thread}.permute(0, 3, 1, 4, 2, 5).reshape({side}, {side})"]
