"""The interface that a compiler needs in order to be profiled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.recorder import Recorder


@dataclass(frozen=True)
class Installation:
    """An installed compiler."""

    version: str | None
    path: str | None = None  # the program that Passlens runs, unless that is its own Python
    providers: tuple[str, ...] = ()  # what may follow the compiler's name and a colon


class Compiler(Protocol):
    """A compiler that Passlens can profile."""

    def find(self) -> Installation:
        """Finds the installation. Raises CompilerError, with the reason and the fix, if it cannot run here."""

    def profile(self, model: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        """Compiles the model from cold, times it and verifies it, and emits each figure as soon as it is known.

        A failure raises Error. Whatever the compiler does not report goes into the run's `unknown`.
        """
