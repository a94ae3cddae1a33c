"""An option is a dataclass field made by `option`. Its `Flag` checks it, reads it, and writes it as words."""

from __future__ import annotations

import dataclasses
import itertools
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from passlens.errors import OptionError
from passlens.flags.kinds import Kind, Many, Named, Switch

_MISFITS = (TypeError, ValueError, OverflowError)


class Swept(Enum):
    """How `passlens sweep` is given several values of an option, to run each in turn."""

    BY_COMMAS = auto()
    BY_REPEATING = auto()


@dataclass(frozen=True)
class Several:
    """The values that a sweep gives one option in turn."""

    values: Sequence[Any]


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]  # on the command line; the first is the one that is written
    kind: Kind
    default: Any
    title: str  # in the window
    help: str
    metavar: str = ""
    always_written: bool = False  # in a command, even at its default
    of_one_model: bool = False  # so the window forgets it when another is opened
    swept: Swept | None = None
    # The names that its value may hold, each with a description, under headings that may be empty.
    glossary: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def repeatable(self) -> bool:
        return isinstance(self.kind, Many | Named)

    def check(self, value: Any, called: str) -> Any:
        """None stands for the default."""
        if value is None:
            value = self.default
        try:
            return None if value is None else self.kind.check(value)
        except _MISFITS:
            raise OptionError(f"{called} cannot be {reprlib.repr(value)}. It must be {self.kind.expected}.") from None

    def read(self, words: Sequence[str], called: str) -> Any:
        """The value that the flag's occurrences give. Where it takes one value, the last counts."""
        match self.kind:
            case Named() as named:
                return {name: values[0] for name, values in self._entries(named, words, called, False).items()}
            case Many(item):
                return tuple(_read(item, part, called) for word in words for part in word.split(",") if part)
        if self.swept is Swept.BY_COMMAS and "," in words[-1]:
            raise OptionError(f"{called} cannot be '{words[-1]}'. Only a sweep takes several.")
        return _read(self.kind, words[-1], called)

    def read_for_sweep(self, words: Sequence[str], called: str) -> Any:
        """As `read`, or `Several` where the words give more than one value."""
        if self.swept is None:
            return self.read(words, called)
        if isinstance(self.kind, Named):
            entries = self._entries(self.kind, words, called, True)
            values = [dict(zip(entries, chosen, strict=True)) for chosen in itertools.product(*entries.values())]
        else:
            parts = words[-1].split(",") if self.swept is Swept.BY_COMMAS else words
            values = list(dict.fromkeys(_read(self.kind, part, called) for part in parts))
        return Several(values) if len(values) > 1 else values[0]

    def words(self, value: Any) -> list[str]:
        """What asks for this value on the command line."""
        values = value.values if isinstance(value, Several) else [value]
        if values == [self.default] and not self.always_written:
            return []
        match self.kind:
            case Switch():
                return [self.name]
            case Many(item):
                texts = [item.write(each) for each in value]
            case Named(item):
                listed = {name: dict.fromkeys(item.write(each[name]) for each in values) for name in values[0]}
                texts = [f"{name}={','.join(choices)}" for name, choices in listed.items()]
            case _ if self.swept is Swept.BY_REPEATING:
                texts = [self.kind.write(each) for each in values]
            case _:
                texts = [",".join(map(self.kind.write, values))]
        return [word for text in texts for word in (self.name, text)]

    def _entries(self, kind: Named, words: Sequence[str], called: str, several: bool) -> dict[str, list[Any]]:
        entries: dict[str, list[Any]] = {}
        for word in words:
            try:
                name, text = kind.split(word)
                values = list(dict.fromkeys(map(kind.item.read, text.split(",") if several else [text])))
            except _MISFITS:
                hint = " Only a sweep takes several." if self.swept and "," in word and not several else ""
                raise OptionError(
                    f"{called} cannot be '{word}'. Write it as {self.name} {self.metavar}, "
                    f"with {kind.item.expected}.{hint}"
                ) from None
            if entries.setdefault(name, values) != values:
                raise OptionError(f"{called} gives '{name}' two different values. Keep one.")
        return entries


def _read(kind: Kind, text: str, called: str) -> Any:
    try:
        return kind.read(text)
    except _MISFITS:
        raise OptionError(f"{called} cannot be '{text}'. It must be {kind.expected}.") from None


def option(names: str, kind: Kind, default: Any = None, **details: Any) -> Any:
    """A field with its flag. `names` are separated by spaces; `details` are the other fields of `Flag`."""
    metadata = {Flag: Flag(tuple(names.split()), kind, default, **details)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def flags_of(holder: type[Any]) -> dict[str, Flag]:
    """By the names of the dataclass's fields."""
    return {field.name: field.metadata[Flag] for field in dataclasses.fields(holder) if Flag in field.metadata}


class Declared:
    """The base of a frozen dataclass of options. It checks them, and makes them canonical."""

    def __post_init__(self) -> None:
        for name, flag in flags_of(type(self)).items():
            object.__setattr__(self, name, flag.check(getattr(self, name), name))

    def option_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in flags_of(type(self))}
