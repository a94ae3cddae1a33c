"""The process that holds the session, in Passlens's Python or in the user's own."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from passlens.compilers import log_text
from passlens.errors import CompilerError, Error
from passlens.system.programs import given_program
from passlens.system.script_process import ScriptProcess


class SessionProcess(ScriptProcess):
    """A process that runs the session script."""

    def __init__(self, python: str | None, folder: Path, environment: Mapping[str, str]) -> None:
        program = given_program(python, "python") if python else sys.executable
        super().__init__(program, "passlens.compilers.onnx_runtime.session_script", folder, environment)

    def failure(self, message: str) -> Error:
        return CompilerError(f"ONNX Runtime stopped with: {' '.join(message.split())}")

    def logged(self) -> Iterator[str]:
        """Yields the lines that the process has written to standard error."""
        return log_text.lines(log_text.decoded(log_text.SavedFile(self.log, lambda _: None)))
