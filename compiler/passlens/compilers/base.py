"""What Passlens needs of a compiler in order to profile it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.recorder import Recorder


@dataclass(frozen=True)
class Installation:
    version: str | None
    path: str | None = None  # of the program that Passlens runs, if that is not its own Python
    variants: tuple[str, ...] = ()  # what may follow the compiler's name and a colon


class Compiler(Protocol):
    def find(self) -> Installation:
        """Raises CompilerError, with the reason and the remedy, if it cannot be run here."""

    def profile(self, model: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        """Compiles the model from cold, times it and verifies it, and emits each figure as soon as it is known.

        A failure raises Error. What the compiler does not tell goes into the run's `unknown`.
        """
