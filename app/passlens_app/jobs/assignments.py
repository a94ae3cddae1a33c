"""Reads sizes, and the NAME=VALUE options."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from passlens.errors import OptionError

T = TypeVar("T")


def input_dims(given: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    return _assignments("--input-dim", "NAME=1,3,224,224", given, lambda text: text.rpartition("=")[::2], parse_shape)


def dim_params(given: Sequence[str] | None) -> dict[str, int]:
    return _assignments("--dim-param", "NAME=4", given, lambda text: text.rpartition("=")[::2], int)


def pins(given: Sequence[str] | None) -> dict[str, str]:
    return _assignments("--pin", "PROBLEM=v1:...", given, lambda text: text.partition("=")[::2], str)


def parse_shape(text: str) -> tuple[int, ...]:
    """`1,3,224,224` or `1x3x224x224`, with or without brackets. Raises ValueError."""
    bare = text.strip().strip("[]()").strip().removesuffix(",")
    return tuple(map(int, re.split(r"\s*[,xX×]\s*|\s+", bare))) if bare else ()


def _assignments(
    flag: str,
    example: str,
    given: Sequence[str] | None,
    split: Callable[[str], Sequence[str]],
    read: Callable[[str], T],
) -> dict[str, T]:
    values: dict[str, T] = {}
    for text in given or ():
        name, spelled = split(text)
        try:
            value = read(spelled)
        except ValueError:
            name = ""
        if not name or "=" not in text:
            raise OptionError(f"{flag} '{text}' is not understood. Write it as {flag} {example}.")
        if values.setdefault(name, value) != value:
            raise OptionError(f"{flag} gives '{name}' two different values. Keep one.")
    return values
