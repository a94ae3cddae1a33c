"""Splits a TORCH_TRACE log into its records. Each is a line of JSON, and a payload whose lines begin with a tab."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

T = TypeVar("T")

LONGEST_RECORD = 1 << 24  # in characters; the rest of a longer one is dropped
_HEADER = re.compile(
    r'[VIWEC]\d{4} [\d:.]{15} +(\d{1,19}) [^\]\n]{1,1000}:\d+\] (?=\{"(\w+)": (?:\{"name": "([^"]*)")?)'
)
_BOUNDARY = re.compile(r"\n(?=[^\t])")
_RANK = re.compile(r'"rank": (\d{1,9})')


class Record(NamedTuple):
    process: int
    kind: str  # the first key of its JSON, or an artifact's name
    header: str  # that JSON
    indented: str  # the payload, with its tabs

    @property
    def payload(self) -> str:
        return self.indented[1:].replace("\n\t", "\n").replace("\r\n", "\n").rstrip()

    @property
    def rank(self) -> int | None:
        found = _RANK.search(self.header)
        return int(found[1]) if found else None


def decode(text: str, kind: type[T]) -> T:
    """Parses JSON as Python writes it, with NaN and Infinity. Raises ValueError if it is no `kind`."""
    try:
        return msgspec.convert(json.loads(text), kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(error) from None


def is_trace(head: str) -> bool:
    """Returns whether a file that begins with `head` was written for TORCH_TRACE."""
    return bool(_HEADER.search(head))


class Records:
    """A stream of a log's records. After reading, `is_cut` says whether the log ends inside a line."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self._blocks = blocks
        self.is_cut = False

    def __iter__(self) -> Iterator[Record]:
        for text in self._texts():
            if found := _HEADER.match(text):
                header, _, indented = text[found.end() :].partition("\n")
                kind = found[3] if found[2] == "artifact" and found[3] else found[2]
                yield Record(int(found[1]), kind, header, indented)

    def _texts(self) -> Iterator[str]:
        unfinished, last = "", ""  # only the character after a line's end tells whether the record goes on
        for block in filter(None, self._blocks):
            pieces = _BOUNDARY.split(last + block)
            pieces[-1], last = pieces[-1][:-1], pieces[-1][-1:]
            if len(unfinished) < LONGEST_RECORD:
                unfinished += pieces[0]
            for piece in pieces[1:]:
                yield unfinished
                unfinished = piece
        self.is_cut = last != "\n"
        yield unfinished + last
