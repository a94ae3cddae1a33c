"""Counts the measurements in a log that no reader understood, so that none is dropped silently."""

from __future__ import annotations

import re

from passlens.profile.text import units

_MEASUREMENT = re.compile(
    r"(?<![\w.])\d[\d.,]*(?:e[+-]?\d+)? ?(?:[mnuµμ]?s|secs?|(?:milli|micro)?seconds|qps|(?:inferences)?/sec)\b"
    r"|(?:\b[Tt]ime|[Ll]atency)\s*[:=]\s*-?\d[\d.,e+-]*(?![\d:/-])"
    r"|\b[Tt]ime: -?(?:nan|inf) ?ms\b"
)
_LONGEST_QUOTE = 120


class Unread:
    """A count of the measurements that were not understood, and the first of them."""

    def __init__(self) -> None:
        self.count, self._first = 0, ""

    def note(self, line: str) -> None:
        """Counts a line that was not understood, if it looks like a measurement."""
        if _MEASUREMENT.search(line):
            self.add(line)

    def add(self, measurement: str) -> None:
        self.count += 1
        if self.count == 1:
            self._first = measurement if len(measurement) <= _LONGEST_QUOTE else f"…{measurement[-_LONGEST_QUOTE:]}"

    def warnings(self) -> list[str]:
        if not self.count:
            return []
        counted = units.counted(self.count, "line that looks", "lines that look")
        return [f"Passlens could not read {counted} like a measurement. The first is: {self._first}"]
