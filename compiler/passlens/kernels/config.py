"""Perf configs: the numbers that schedule a kernel, and their versioned string form."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import asdict

from passlens.descriptions.configs import Fields
from passlens.errors import OptionError

VERSION = "v1"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(size: int) -> int:
    """Returns the smallest power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


class PerfConfig(Struct, frozen=True):
    """The numbers that schedule a kernel, such as its tile sizes.

    A config prints as `v1:m=64,n=32,...`. A field at its default is left out, so adding a field changes no existing
    string.
    """

    meanings: ClassVar[Fields]

    def __str__(self) -> str:
        defaults = dict(zip(reversed(self.__struct_fields__), reversed(self.__struct_defaults__), strict=False))
        pairs = (f"{name}={value}" for name, value in asdict(self).items() if value != defaults.get(name))
        return f"{VERSION}:" + ",".join(pairs)

    @classmethod
    def _required_fields(cls) -> tuple[str, ...]:
        return cls.__struct_fields__[: len(cls.__struct_fields__) - len(cls.__struct_defaults__)]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a config from its string. Raises OptionError, with the expected form, if the string is malformed."""
        form = f"{VERSION}:" + ",".join(f"{name}=N" for name in cls._required_fields())
        if not text.strip():
            raise OptionError(f"The perf config is empty. Write it as {form}.")
        version, _, body = text.strip().partition(":")
        if re.fullmatch(r"v\d+", version) and version != VERSION:
            raise OptionError(f"The perf config '{text}' is of the unknown version {version}. Write it as {form}.")
        pairs = [re.fullmatch(r"\s*(\w+)=(\d{1,9})\s*", item) for item in body.split(",")]
        values = {pair[1]: int(pair[2]) for pair in pairs if pair}
        try:
            config = cls(**values) if version == VERSION and len(values) == len(pairs) else None
        except TypeError:
            config = None
        if config is None:
            hint = cls._wrong_fields(values)
            raise OptionError(f"The perf config '{text}' is malformed for this kernel. Write it as {form}.{hint}")
        if reason := config.why_malformed():
            field = re.split(r"\W", reason)[0]  # most reasons begin with the field's name
            hint = f" ({field}: {cls.meanings[field]})" if field in cls.meanings else ""
            raise OptionError(f"The perf config '{text}' is malformed: {reason}.{hint}")
        return config

    @classmethod
    def _wrong_fields(cls, given: Collection[str]) -> str:
        """Returns a sentence on the first unknown or missing field, with a leading space, or an empty string."""
        if unknown := [name for name in given if name not in cls.meanings]:
            known = ", ".join(cls.meanings)
            return f" There is no field '{unknown[0]}', only {known}. `passlens profile --help` describes them."
        missing = [name for name in cls._required_fields() if name not in given]
        if not missing:
            return ""
        return (
            f" The field '{missing[0]}' is missing, or is no whole number. ({missing[0]}: {cls.meanings[missing[0]]})"
        )

    @property
    def weight_layout(self) -> int | None:
        """A key that is equal for configs which pack a matmul's weights alike.

        It is None if the config does not pack.
        """
        return None

    @property
    def releases_early(self) -> bool:
        """Returns whether the next kernel's blocks may start before this kernel ends (PDL)."""
        return False

    def why_malformed(self) -> str | None:
        """Returns why no kernel could have this config, or None if it is well formed."""
        required = self._required_fields()
        return next((f"{name} must be at least 1" for name in required if getattr(self, name) < 1), None)

    def _not_a_power_of_two(self, least: int, *names: str) -> str | None:
        wrong = (name for name in names if (value := getattr(self, name)) < least or value != power_of_two(value))
        return next((f"{name} must be a power of two, {least} or more" for name in wrong), None)
