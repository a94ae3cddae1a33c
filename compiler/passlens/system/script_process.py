"""Runs one of Passlens's scripts in a Python that need not have Passlens, such as the user's own."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passlens.errors import CompilerError, Error
from passlens.system.programs import ending

_HOST = Path(__file__).with_name("script_host.py")
_MESSAGES = (b'{"result"', b'{"error"', b'{"notice"')
_TAIL_BYTES = 2000


class ScriptProcess:
    """A process that holds a script's `Server`. It stays in this process's group, so cancelling the run ends it."""

    def __init__(self, python: str, script: str, folder: Path, environment: Mapping[str, str] = os.environ) -> None:
        """Starts the module named `script`. What it prints goes to the file `log`, in `folder`."""
        self.python, self.log = python, folder / "script.log"
        self.on_notice: Callable[[Any], object] = lambda _: None  # gets what the script passes to `notify`
        environment = dict(environment)
        if python != sys.executable:
            # A worker's PYTHONPATH names Passlens's packages, which would hide the user's.
            environment.pop("PYTHONPATH", None)
        try:
            with self.log.open("wb") as log:
                self._process = subprocess.Popen(
                    [python, _HOST, script], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
                )
        except OSError as error:
            raise CompilerError(f"{python} cannot be run: {error.strerror}. Give the path of a Python.") from None

    def call(self, method: str, **arguments: object) -> Any:
        """Calls a method of the script's Server. Arguments and results are JSON data."""
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            process.stdin.flush()
        for line in process.stdout:
            if line.startswith(_MESSAGES):  # a wrapper around Python may print first
                message = json.loads(line)
                if "error" in message:
                    raise self.failure(message["error"])
                if "result" in message:
                    return message["result"]
                self.on_notice(message["notice"])
        raise CompilerError(f"{self.python} {ending(process.wait())}. Its last line was: {self._last_line()}")

    def failure(self, message: str) -> Error:
        """Returns the error to raise for an exception in the script."""
        return CompilerError(message)

    def close(self) -> None:
        with self._process:  # closes the pipes, and waits
            self._process.kill()

    def _last_line(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(self.log.stat().st_size - _TAIL_BYTES, 0))
            return log.read().decode(errors="replace").strip().rpartition("\n")[2] or "none"
