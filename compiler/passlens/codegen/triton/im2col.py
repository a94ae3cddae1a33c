"""Writes the TMA loads of a convolution's operands. A step along K takes some channels of one tap."""

from __future__ import annotations

import dataclasses

from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import Index, Var, flatten, unflatten
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Matmul
from passlens.kernels.im2col import Im2colOperands

_INDEX_LIMIT = 2**31

Copy = tuple[str, str]  # the name of a tensor map's argument, and the coordinates of a box


def image_copy(out: TritonEmitter, core: Matmul, operands: Im2colOperands, step: Var, depth: int) -> Copy:
    """Describes the copy of this step's `depth` channels, for the current tile's pixels."""
    axes, rows, path = operands.axes, out.tile_ranges[core.m], operands.image.im2col
    assert path
    tap, channel = _tap_and_channel(operands, step, depth)
    pixel_counts = [axis.pixels for axis in axes]
    if core.batch.extent > 1:
        pixel = (out.bound(Index.of(core.batch)), *unflatten(rows.start, pixel_counts[1:]))
    else:
        pixel = unflatten(rows.start, pixel_counts)
    outermost, *inner = (at * axis.step - axis.before for at, axis in zip(pixel, axes, strict=True))
    for axis, shift in zip(axes[:0:-1], path.shifts[::-1], strict=True):
        tap, along = _divided(tap, axis.taps)
        outermost += along * (axis.dilation << shift)
    tensor_map = dataclasses.replace(operands.image, box=(*[1] * (len(axes) - 1), rows.size, depth))
    return out.map_argument("a", tensor_map), _coordinates(out, outermost, *inner, channel)


def filters_copy(out: TritonEmitter, name: str, core: Matmul, operands: Im2colOperands, step: Var, depth: int) -> Copy:
    """Describes the copy of this step's `depth` channels, for the current tile's filters."""
    columns = out.tile_ranges[core.n]
    tap, channel = _tap_and_channel(operands, step, depth)
    first = flatten((out.bound(Index.of(core.batch)), columns.start), (core.batch.extent, core.n.extent))
    tensor_map = dataclasses.replace(operands.filters, box=(1, columns.size, depth))
    return out.map_argument(name, tensor_map), _coordinates(out, tap, first, channel)


def needed_steps(out: TritonEmitter, core: Matmul, operands: Im2colOperands, steps: int) -> str | None:
    """Returns the range of steps without the rows of taps that are padding for all the tile's pixels.

    Returns None if too few tiles have such rows.
    """
    rows = out.tile_ranges[core.m]
    if not operands.skipped_share(rows.size):
        return None
    axis, line = operands.tap_rows
    out.line(
        f"top, bottom = ({out.index(rows.start)}) // {line}, ({out.index(rows.start + (rows.size - 1))}) // {line}",
        f"in_one_image = top // {axis.pixels} == bottom // {axis.pixels}",
        f"top = tl.where(in_one_image, top % {axis.pixels}, 0) * {axis.step} - {axis.before}",
        f"bottom = tl.where(in_one_image, bottom % {axis.pixels}, {axis.pixels - 1}) * {axis.step} - {axis.before}",
        f"first_tap = tl.cdiv(tl.maximum(-bottom, 0), {axis.dilation})",
        f"end_tap = tl.minimum(tl.cdiv(tl.maximum({axis.size} - top, 0), {axis.dilation}), {axis.taps})",
    )
    return f"first_tap * {steps // axis.taps}, end_tap * {steps // axis.taps}"


def as_tile(out: TritonEmitter, copy: Copy) -> str:
    """Returns the load of a copy's box as a matrix."""
    tiles, coordinates = copy
    return f"{tiles}.load({coordinates}).reshape{out.maps[tiles].box[-2:]}"


def _tap_and_channel(operands: Im2colOperands, step: Var, depth: int) -> tuple[Index, Index]:
    tap, part = _divided(Index.of(step), step.extent // operands.taps)
    return tap, part * depth


def _divided(index: Index, divisor: int) -> tuple[Index, Index]:
    """Returns the quotient and the remainder, by a multiplication and a shift.

    LLVM would narrow a division of small numbers to 8 or 16 bits, which takes a GPU three times the instructions.
    """
    scale = 1 << (index.high * divisor).bit_length()
    product = index * ceil_div(scale, divisor)
    quotient = product // scale if product.high < _INDEX_LIMIT else index // divisor
    return quotient, index - quotient * divisor


def _coordinates(out: TritonEmitter, *indices: Index) -> str:
    return f"[{', '.join(out.index(index).text for index in indices)}]"
