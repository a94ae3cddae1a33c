"""Finds how a reduction's main load moves through memory, so that the kernel can visit its elements in that order.

`by_axes` is the reduction described with one variable for each axis.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from passlens.ir.index import ZERO, Digit, Index, Lookup, Var, offset, unflatten
from passlens.ir.types import Shape
from passlens.kernels.dataflow import variables_of
from passlens.kernels.description import Kernel, OverlappingWindows


def main_strides(by_axes: Kernel, shape: Shape) -> list[int]:
    """Returns the stride of the main load along each axis.

    Neighbours in a gather's result tend to be neighbours in its source, as when an image is resampled. So an axis that
    only chooses a gather's index gets the stride of the gathered axis.
    """
    address = _main_address(by_axes)
    gathers = [(Index.of(atom), scale) for atom, scale in address.terms if isinstance(atom, Lookup)]
    gathered = {axis: scale for index, scale in gathers for axis in variables_of(by_axes, index)}
    axes = (Var(f"axis{axis}", size) for axis, size in enumerate(shape))
    return [abs(address.stride(axis) or gathered.get(axis, 0)) for axis in axes]


def in_memory_order(by_axes: Kernel, axis: Index, count: Index) -> Index:
    """Returns the position along an axis of its element number `count` in memory.

    The two differ if the axis joins several that are stored in another order. A group norm's axis has the channels
    outside the pixels, whereas a channels-last image has them inside.
    """
    terms = _main_address(by_axes).terms
    strides = {atom: abs(scale) for atom, scale in terms if isinstance(atom, Digit) and atom.base == axis}
    rising = sorted(strides, key=lambda digit: digit.divisor)
    *starts, size = itertools.accumulate((digit.extent for digit in rising), operator.mul, initial=1)
    if size != axis.high + 1 or starts != [digit.divisor for digit in rising]:
        return count
    stored = sorted(strides, key=lambda digit: -strides[digit])
    return offset(unflatten(count, [digit.extent for digit in stored]), [digit.divisor for digit in stored])


def _main_address(kernel: Kernel) -> Index:
    return load.index if (load := kernel.main_load) else ZERO


def overlapping_windows(
    shape: Shape, strides: Sequence[int], rows: Sequence[int], columns: list[int]
) -> tuple[OverlappingWindows | None, list[int]]:
    """Describes the windows, if neighbours along the second-innermost row axis share some of their loads.

    It also returns the column axes, with the one of those taps last. In a row-major image, the neighbours lie above
    each other, and each column of pixels takes the place of a channel. A dilated window shares its loads with the one a
    whole dilation further on, so the pixels between count as channels too.
    """
    if len(rows) < 2:
        return None, columns
    along, channel = rows[-2:]
    for tap in reversed(columns):
        if 0 < strides[along] < strides[tap] * shape[tap] and strides[along] % strides[tap] == 0:
            windows = OverlappingWindows(shape[along], shape[channel], shape[tap], strides[along] // strides[tap])
            return windows, [*(axis for axis in columns if axis != tap), tap]
    dilation, rest = divmod(strides[columns[-1]], strides[along]) if strides[along] else (0, 0)
    if 1 < dilation < shape[along] and not rest and shape[along] % dilation == 0 and shape[columns[-1]] > 1:
        return OverlappingWindows(shape[along] // dilation, shape[channel] * dilation, shape[columns[-1]], 1), columns
    return None, columns
