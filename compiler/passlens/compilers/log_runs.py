"""The runs of one log, within limits that let a log of any size open in bounded memory."""

from __future__ import annotations

from passlens.profile.record import Run

MAX_COMPILES = 100
MAX_RECORDS = 200_000  # candidates and launches


class Runs:
    """The runs that a reader has found in one log."""

    def __init__(self, kind: str, most: int, passed_over: int = 0) -> None:
        self._kind, self._most, self._passed_over = kind, most, passed_over
        self._found: list[tuple[Run, tuple[str, ...]]] = []

    def __len__(self) -> int:
        return len(self._found)

    def add(self, run: Run, *remarks: str) -> None:
        if len(self._found) < self._most:
            self._found.append((run, remarks))
        else:
            self._passed_over += 1

    def titled(self, title: str) -> list[Run]:
        for number, (run, remarks) in enumerate(self._found, 1):
            run.title = title if len(self._found) == 1 else f"{title} #{number}"
            run.source = ", ".join([f"{self._kind} {run.title}", *remarks])
            if self._passed_over:
                run.unknown[f"{self._passed_over:,} later compiles"] = f"a log opens with {self._most}; split it"
        return [run for run, _ in self._found]
