"""Where the elements of an axis of varying size lie within its capacity.

An axis is a list of digits, outermost first. Each has a length, and its largest value as its capacity. Usually only the
first varies, and the elements are the start of the axis. A reshape that merges [batch, sequence] moves nothing, so it
leaves an axis of two digits, with padding after each sequence.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from passlens.ir.symbolic import Length, exact_quotient, largest

Digits = tuple[Any, ...]  # each is an int above 1, or a Length whose coefficient is 1


def digits_of(*sizes: Any) -> Digits:
    """Returns the digits of an axis that is made of these sizes, outermost first."""
    digits: list[Any] = []
    for size in sizes:
        if isinstance(size, Length):
            digits.append(size // size.coefficient)
            size = size.coefficient
        if digits and isinstance(digits[-1], int):
            digits[-1] *= size
        elif size != 1:
            digits.append(size)
    return tuple(digits)


def merged(axes: Iterable[Digits]) -> Digits:
    return digits_of(*(digit for axis in axes for digit in axis))


def capacity(digits: Digits) -> int:
    return math.prod(map(largest, digits))


def varying(digits: Digits) -> Iterator[tuple[Length, int]]:
    """Yields each digit that varies, with its stride within the axis."""
    return ((digit, capacity(digits[at + 1 :])) for at, digit in enumerate(digits) if isinstance(digit, Length))


def regrouped(digits: Digits, shape: Sequence[Any]) -> list[Digits] | None:
    """Shares the digits out among the axes of a shape. Returns None if an axis would end inside a varying digit."""
    left, axes = list(digits), []
    for size in shape:
        taken = []
        while size != 1:
            if not left:
                return None
            digit = left.pop(0)
            if isinstance(digit, int):
                part = math.gcd(digit, size.coefficient if isinstance(size, Length) else size)
                left[:0] = digits_of(digit // part)
                digit, size = part, size // part
            elif (size := exact_quotient(size, digit)) is None:
                return None
            if digit == 1:
                return None
            taken.append(digit)
        axes.append(digits_of(*taken))
    return None if left else axes


def differing(old: Digits, new: Digits) -> tuple[Digits, Digits, Digits, Digits]:
    """Returns the digits that two layouts of an axis start with, the middle of each, and those that they end with."""
    outer: list[Any] = []
    inner: list[Any] = []
    first, second = list(old), list(new)
    for end, common in ((0, outer), (-1, inner)):
        while first and second and first[end] == second[end]:
            common.append(first.pop(end))
            second.pop(end)
    if first and second and isinstance(first[-1], int) and isinstance(second[-1], int):
        inner.append(math.gcd(first[-1], second[-1]))
        first[-1] //= inner[-1]
        second[-1] //= inner[-1]
    return tuple(outer), digits_of(*first), digits_of(*second), tuple(inner[::-1])
