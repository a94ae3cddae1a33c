"""Streams the entries of a JSON array, such as the events of a profiler's file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

_LONGEST_ENTRY = 1 << 22  # in characters
_SEPARATOR = re.compile(r"[\s,]*")


class JsonEntries:
    """The entries of the array that a text opens first, up to any damage. `is_whole` says whether its end was read."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self._blocks = blocks
        self.is_whole = False

    def __iter__(self) -> Iterator[object]:
        decoder, text, is_open = json.JSONDecoder(strict=False), "", False
        for block in self._blocks:
            text, place = text + block, 0
            if not is_open:
                _, bracket, text = text.partition("[")
                is_open = bool(bracket)
            while (gap := _SEPARATOR.match(text, place)) and (place := gap.end()) < len(text):
                if text[place] == "]":
                    self.is_whole = True
                    return
                try:
                    entry, place = decoder.raw_decode(text, place)
                except (ValueError, RecursionError):  # the rest of it may be in the next block
                    break
                yield entry
            text = text[place:]
            if len(text) > _LONGEST_ENTRY:
                return
