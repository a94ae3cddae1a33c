"""The kinds of value that an option takes: how each is checked, read from text, and written as text.

A value that does not fit raises TypeError or ValueError, which `Flag` turns into a message.
"""

from __future__ import annotations

import math
import numbers
import operator
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


class Kind(ABC):
    @property
    @abstractmethod
    def expected(self) -> str:
        """A description of the valid values, which completes "It must be ..."."""

    @abstractmethod
    def check(self, value: Any) -> Any:
        """Returns the canonical form of a value from Python or JSON."""

    def read(self, text: str) -> Any:
        return self.check(text)

    def write(self, value: Any) -> str:
        return str(value)


class Switch(Kind):
    """A boolean. Its flag takes no value, and sets the opposite of the default."""

    expected = "True or False"

    def check(self, value: Any) -> bool:
        if value not in (True, False):
            raise ValueError
        return bool(value)


@dataclass(frozen=True)
class Text(Kind):
    """A string. `parse` normalises it, and may raise an OptionError with a more specific message."""

    parse: Callable[[str], str] = str
    expected = "text"

    def check(self, value: Any) -> str:
        if not isinstance(value, str):
            raise TypeError
        return self.parse(value)


@dataclass(frozen=True)
class Choice(Kind):
    """One of a fixed set of values. `parse` takes any value, and raises an OptionError that lists the choices."""

    parse: Callable[[Any], str]
    expected = "one of its choices"

    def check(self, value: Any) -> str:
        return self.parse(value)


@dataclass(frozen=True)
class Whole(Kind):
    """An integer from `least` to `most`."""

    least: int
    most: int

    @property
    def expected(self) -> str:
        if self.most - self.least < 5:
            return f"{', '.join(map(str, range(self.least, self.most)))} or {self.most}"
        return f"a whole number from {self.least} to {self.most:,}"

    def check(self, value: Any) -> int:
        if not self.least <= (number := operator.index(value)) <= self.most:
            raise ValueError
        return int(number)

    def read(self, text: str) -> int:
        return self.check(int(text))


class Size(Whole):
    """The size of one dimension."""

    expected = "a whole number, 0 or more"

    def __init__(self) -> None:
        super().__init__(0, (1 << 62) - 1)


MOST_SIZES_IN_A_RANGE = 1 << 22


def range_of(size: int | str) -> range | None:
    """Returns the sizes of a range such as "1..512", or None for any other value of a `Dimension`."""
    found = re.fullmatch(r"\s*([0-9]+)\s*\.\.\s*([0-9]+)\s*", str(size))
    return range(Size().read(found[1]), Size().read(found[2]) + 1) if found else None


class Dimension(Kind):
    """The size of a symbolic dimension: a number, a range such as "1..512", or the name of one that it equals."""

    expected = (
        f"a whole number, 0 or more; a range of up to {MOST_SIZES_IN_A_RANGE:,} sizes, such as 1..512; "
        "or another dimension's name"
    )

    def check(self, value: Any) -> int | str:
        if not isinstance(value, str):
            return Size().check(value)
        if (sizes := range_of(value)) is None:
            if not re.match(r"[^\W\d]", value.strip()):
                raise ValueError
            return value.strip()
        if not 0 < len(sizes) <= MOST_SIZES_IN_A_RANGE:
            raise ValueError
        return f"{sizes[0]}..{sizes[-1]}" if len(sizes) > 1 else sizes[0]

    def read(self, text: str) -> int | str:
        return Size().read(text) if re.fullmatch(r"\s*[+-]?[0-9_]+\s*", text) else self.check(text)


@dataclass(frozen=True)
class Number(Kind):
    """A finite number that is not negative."""

    noun: str
    may_be_zero: bool = True
    unit: str = ""  # the window gives a number with a unit a spin box

    @property
    def expected(self) -> str:
        return f"{self.noun}, {'0 or more' if self.may_be_zero else 'above 0'}"

    def check(self, value: Any) -> float:
        if not isinstance(value, numbers.Real):
            raise TypeError
        if not 0 <= float(value) < math.inf or (value == 0 and not self.may_be_zero):
            raise ValueError
        return float(value)

    def read(self, text: str) -> float:
        return self.check(float(text))

    def write(self, value: Any) -> str:
        return repr(value).removesuffix(".0")


class Duration(Number):
    """A time in seconds. As text it needs its unit, since a bare 5 might be meant as milliseconds."""

    expected = "a time with its unit, such as 5ms, 300us or 0.2s"

    def __init__(self) -> None:
        super().__init__("a time", may_be_zero=False)

    def read(self, text: str) -> float:
        if not (found := re.fullmatch(r"(.+?)\s*([mnuµμ]?)s", text.strip().lower())):
            raise ValueError
        return self.check(float(found[1]) / {"": 1, "m": 1e3, "n": 1e9}.get(found[2], 1e6))

    def write(self, value: Any) -> str:
        return f"{value!r}s"


class Shape(Kind):
    expected = "a list of whole numbers, 0 or more"

    def check(self, value: Any) -> tuple[int, ...]:
        return tuple(map(Size().check, value))

    def read(self, text: str) -> tuple[int, ...]:
        """Parses `1,3,224,224` or `1x3x224x224`, with or without brackets."""
        bare = text.strip().strip("[]()").strip().removesuffix(",")
        return tuple(map(Size().read, re.split(r"\s*[,xX×]\s*|\s+", bare))) if bare else ()

    def write(self, value: Any) -> str:
        return ",".join(map(str, value))


class Numbers(Kind):
    """The elements of a small tensor. Whole numbers stay exact, and true and false are 1 and 0."""

    MOST = 1024
    expected = f"1 to {MOST:,} finite numbers, separated by commas"

    def check(self, value: Any) -> tuple[float, ...]:
        if not 1 <= len(value) <= self.MOST or not all(map(math.isfinite, value)):
            raise ValueError
        return tuple(int(each) if isinstance(each, numbers.Integral) else float(each) for each in value)

    def read(self, text: str) -> tuple[float, ...]:
        """Parses `0.667,1,0.8`, or a list as Python, JSON or NumPy prints it."""
        bare = re.sub(r"[][()]", " ", text.lower()).strip().removesuffix(",").rstrip()
        words = [{"true": "1", "false": "0"}.get(word, word) for word in re.split(r"\s*,\s*|\s+", bare)]
        return self.check([int(word) if word.lstrip("+-").isdigit() else float(word) for word in words])

    def write(self, value: Any) -> str:
        return ",".join(map(repr, value))


class Location(Kind):
    """A path on the machine that does the run."""

    expected = "a path"

    def check(self, value: Any) -> str | None:
        if not value:
            return None
        if "\0" in (path := os.fsdecode(value)):
            raise ValueError
        return path


class Folder(Location):
    pass


class InputFile(Location):
    """A file that the run reads: a remote run sends it along, and no command replaces it."""


@dataclass(frozen=True)
class Many(Kind):
    """A tuple. Its flag is given once for each item."""

    item: Kind

    @property
    def expected(self) -> str:
        return f"a list in which each is {self.item.expected}"

    def check(self, value: Any) -> tuple[Any, ...]:
        return tuple(map(self.item.check, [value] if isinstance(value, str) else value))


@dataclass(frozen=True)
class Named(Kind):
    """A dict. Its flag is given once for each entry, as NAME=VALUE."""

    item: Kind

    @property
    def expected(self) -> str:
        return f"a dict that gives each name {self.item.expected}"

    def check(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise TypeError
        return {Text().check(name): self.item.check(item) for name, item in value.items()}

    def split(self, text: str) -> tuple[str, str]:
        """Splits NAME=VALUE. A model's names may contain `=`, and so may a text value, but never both."""
        name, sign, value = text.partition("=") if isinstance(self.item, Text) else text.rpartition("=")
        if not (name and sign):
            raise ValueError
        return name, value
