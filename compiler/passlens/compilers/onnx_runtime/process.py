"""The process that holds the session, in Passlens's Python or in the user's own."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from passlens.compilers import log_text
from passlens.compilers.programs import ending, given_program
from passlens.errors import CompilerError

_SCRIPT = Path(__file__).with_name("session_script.py")
_ANSWERS = (b'{"result"', b'{"error"')
_TAIL_BYTES = 2000


class SessionProcess:
    """A process that runs the session script. It stays in this process's group, so cancelling the run ends it."""

    def __init__(self, python: str | None, folder: Path, environment: Mapping[str, str]) -> None:
        self.python = given_program(python, "python") if python else sys.executable
        self._log = folder / "session.log"
        environment = dict(environment)
        if python:
            # A worker's PYTHONPATH names Passlens's packages, whose ONNX Runtime would hide the user's.
            environment.pop("PYTHONPATH", None)
        # A copy, since Python puts a script's folder on its path.
        command = [self.python, shutil.copy(_SCRIPT, folder)]
        try:
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
                )
        except OSError as error:
            raise CompilerError(f"{self.python} cannot be run: {error.strerror}. Give the path of a Python.") from None

    def call(self, method: str, **arguments: object) -> Any:
        """Calls a method of the script's Server."""
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            process.stdin.flush()
        for line in process.stdout:
            if line.startswith(_ANSWERS):  # a wrapper around Python may print first
                answer = json.loads(line)
                if "error" in answer:
                    raise CompilerError(f"ONNX Runtime stopped with: {' '.join(answer['error'].split())}")
                return answer["result"]
        raise CompilerError(f"{self.python} {ending(process.wait())}. Its last line was: {self._last_line()}")

    def logged(self) -> Iterator[str]:
        """Yields the lines that the process has written to standard error."""
        return log_text.lines(log_text.decoded(log_text.SavedFile(self._log, lambda _: None)))

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _last_line(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - _TAIL_BYTES, 0))
            return ["none", *log_text.lines(log_text.decoded([log.read()]))][-1]
