"""Declares options as dataclass fields. Each has a `Flag`, which validates, parses and formats its value."""

from __future__ import annotations

import dataclasses
import itertools
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any

from passlens.errors import OptionError
from passlens.flags.kinds import Kind, Many, Named, Switch

_VALUE_ERRORS = (TypeError, ValueError, OverflowError)
_MOST_QUOTED = 100  # the characters of a bad value that its error repeats


class Group(StrEnum):
    """The purpose of an option, as its heading in `--help` and in the window. The most used come first."""

    TARGET = "Target and compiler"
    INPUTS = "Sizes and inputs"
    COMPILE_TIME = "Compile time"
    CHECKS = "Verifying and timing"
    SWEEP = "Sweep"
    DEPLOY = "What to deploy"
    QUANTISING = "Quantising"
    PASSES = "Passes"
    EXPERIMENTS = "Experiments"


class Swept(Enum):
    """How `passlens sweep` is given several values of an option, to run each in turn."""

    BY_COMMAS = auto()
    BY_REPEATING = auto()


@dataclass(frozen=True)
class Several:
    """The values that a sweep tries for one option."""

    values: Sequence[Any]


@dataclass(frozen=True)
class Flag:
    """The declaration of one option: its command-line names, kind of value, default and help.

    The kind also decides the option's control in the window, such as a check box, a spin box or a file chooser.
    """

    names: tuple[str, ...]  # command-line spellings; generated commands use the first
    kind: Kind
    default: Any
    title: str  # its label in the window
    help: str
    group: Group = Group.EXPERIMENTS
    common: bool = False  # listed before the rest of its group
    metavar: str = ""
    always_written: bool = False  # generated commands include it even at its default
    of_one_model: bool = False  # specific to a model, so the window resets it when another is opened
    swept: Swept | None = None
    # The names that its value may hold, each with a description, under headings that may be empty.
    glossary: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def repeatable(self) -> bool:
        return isinstance(self.kind, Many | Named)

    def check(self, value: Any, label: str) -> Any:
        """Returns the canonical form of a value, or the default for None. `label` names the option in errors."""
        if value is None:
            value = self.default
        try:
            return None if value is None else self.kind.check(value)
        except _VALUE_ERRORS:
            raise OptionError(f"{label} cannot be {reprlib.repr(value)}. It must be {self.kind.expected}.") from None

    def read(self, words: Sequence[str], label: str) -> Any:
        """Parses the flag's occurrences on a command line. If it takes one value, the last occurrence counts."""
        match self.kind:
            case Switch():
                return not self.default
            case Named() as named:
                return {name: values[0] for name, values in self._entries(named, words, label, False).items()}
            case Many(item):
                return tuple(_read(item, part, label) for word in words for part in word.split(",") if part)
        if self.swept is Swept.BY_COMMAS and "," in words[-1]:
            raise OptionError(f"{label} cannot be '{words[-1]}'. Only a sweep takes several.")
        return _read(self.kind, words[-1], label)

    def read_for_sweep(self, words: Sequence[str], label: str) -> Any:
        """Parses the flag as `read` does, but returns `Several` if the words give more than one value."""
        if self.swept is None:
            return self.read(words, label)
        if isinstance(self.kind, Named):
            entries = self._entries(self.kind, words, label, True)
            values = [dict(zip(entries, chosen, strict=True)) for chosen in itertools.product(*entries.values())]
        else:
            parts = words[-1].split(",") if self.swept is Swept.BY_COMMAS else words
            values = list(dict.fromkeys(_read(self.kind, part, label) for part in parts))
        return Several(values) if len(values) > 1 else values[0]

    def words(self, value: Any) -> list[str]:
        """Returns the command-line arguments that set this value."""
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

    def _entries(self, kind: Named, words: Sequence[str], label: str, several: bool) -> dict[str, list[Any]]:
        entries: dict[str, list[Any]] = {}
        for word in words:
            try:
                name, text = kind.split(word)
                values = list(dict.fromkeys(map(kind.item.read, text.split(",") if several else [text])))
            except _VALUE_ERRORS:
                hint = " Only a sweep takes several." if self.swept and "," in word and not several else ""
                raise OptionError(
                    f"{label} cannot be '{_shortened(word)}'. Write it as {self.name} {self.metavar}, "
                    f"with {kind.item.expected}.{hint}"
                ) from None
            if entries.setdefault(name, values) != values:
                raise OptionError(f"{label} gives '{name}' two different values. Keep one.")
        return entries


def _read(kind: Kind, text: str, label: str) -> Any:
    try:
        return kind.read(text)
    except _VALUE_ERRORS:
        raise OptionError(f"{label} cannot be '{_shortened(text)}'. It must be {kind.expected}.") from None


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_QUOTED else f"{text[:_MOST_QUOTED]}…"


def option(names: str, kind: Kind, default: Any = None, **details: Any) -> Any:
    """Returns a dataclass field with a flag. `names` are separated by spaces; `details` are fields of `Flag`."""
    metadata = {Flag: Flag(tuple(names.split()), kind, default, **details)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def flags_of(holder: type[Any]) -> dict[str, Flag]:
    """Returns the flags of a dataclass, by field name."""
    return {field.name: field.metadata[Flag] for field in dataclasses.fields(holder) if Flag in field.metadata}


def by_purpose(flags: Mapping[str, Flag]) -> dict[str, Flag]:
    """Returns the flags in the order in which users see them: group by group, and the common ones first."""
    return dict(sorted(flags.items(), key=lambda entry: (list(Group).index(entry[1].group), not entry[1].common)))


class Declared:
    """The base of a frozen dataclass of options. It validates the values, and makes them canonical."""

    def __post_init__(self) -> None:
        for name, flag in flags_of(type(self)).items():
            object.__setattr__(self, name, flag.check(getattr(self, name), name))

    def option_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in flags_of(type(self))}
