"""Collects the runs of one log, within limits that let a log of any size open in bounded memory."""

from __future__ import annotations

from passlens.profile.record import Run

MAX_COMPILES = 100
MAX_RECORDS = 200_000  # candidates and launches


class Runs:
    """The runs that a reader has found in one log."""

    def __init__(self, kind: str, most: int, dropped: int = 0) -> None:
        self._kind, self._most, self._dropped = kind, most, dropped
        self._found: list[tuple[Run, tuple[str, ...]]] = []

    def __len__(self) -> int:
        return len(self._found)

    def add(self, run: Run, *remarks: str) -> None:
        """Adds a run, or only counts it if there are too many. The remarks become part of its `source`."""
        if len(self._found) < self._most:
            self._found.append((run, remarks))
        else:
            self._dropped += 1

    def titled(self, title: str) -> list[Run]:
        """Gives the runs this title, numbered if there are several, and returns them."""
        for number, (run, remarks) in enumerate(self._found, 1):
            run.title = title if len(self._found) == 1 else f"{title} #{number}"
            run.source = ", ".join([f"{self._kind} {run.title}", *remarks])
            if self._dropped:
                run.unknown[f"{self._dropped:,} later compiles"] = (
                    f"only the first {self._most} of a log are read; split the log"
                )
        return [run for run, _ in self._found]
