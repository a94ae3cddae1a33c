"""Runs migraphx-driver: finds it, asks which flags it has, and streams its output."""

from __future__ import annotations

import contextlib
import os
import pty
import re
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from passlens.compilers import log_text
from passlens.errors import CompilerError
from passlens.system.programs import ending, given_program

_NAME = "migraphx-driver"
_QUERY_TIMEOUT_S = 60  # its libraries are large, and may be on a slow disk
_TICK_S = 0.25


class Driver:
    """An installed migraphx-driver."""

    def __init__(self, path: str | None) -> None:
        self.path = given_program(path, _NAME) if path else _installed()
        self._flags: dict[str, frozenset[str]] = {}
        version = re.search(r"MIGraphX Version: (\S+)", self._query("--version"))
        self.version = version[1].rstrip(".") if version else None
        if not self.version and "--input-dim" not in self.flags("perf"):
            said = self._query("perf", "--help").strip().splitlines() or ["nothing"]
            raise CompilerError(f"{self.path} does not behave like {_NAME}. It printed: {said[-1][:300]}")

    def flags(self, command: str) -> frozenset[str]:
        """Returns the flags that a command's `--help` lists."""
        if command not in self._flags:
            self._flags[command] = frozenset(re.findall(r"(?<![\w-])--[a-z][\w-]*", self._query(command, "--help")))
        return self._flags[command]

    def run(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        read: Callable[[str], object],
        tick: Callable[[], object] = lambda: None,
    ) -> str | None:
        """Runs the driver, passes each line to `read`, and calls `tick` a few times a second.

        Returns None on success, and otherwise how the driver ended. The driver writes to a pseudo-terminal, because
        with a pipe it buffers its output until the compile is over. It stays in this process's group, so that
        cancelling the run ends it too.
        """
        with contextlib.ExitStack() as cleanup:
            ours, theirs = pty.openpty()
            cleanup.callback(os.close, ours)
            with os.fdopen(theirs, "wb") as terminal:
                process = subprocess.Popen(
                    [self.path, *arguments], env=environment, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal
                )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            for line in log_text.lines(log_text.decoded(_output(ours, process, tick))):
                read(line)
            status = process.wait()
        return ending(status) if status else None

    def _query(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_QUERY_TIMEOUT_S,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CompilerError(f"{self.path} cannot be run: {error}") from None
        return log_text.visible((done.stdout + done.stderr).decode(errors="replace"))


def _installed() -> str:
    rocm = os.environ.get("ROCM_PATH") or "/opt/rocm"
    if found := shutil.which(_NAME) or shutil.which(_NAME, path=f"{rocm}/bin"):
        return found
    raise CompilerError(
        f"{_NAME} is neither on the PATH nor in {rocm}/bin. Install MIGraphX, or give its path with --compiler-path."
    )


def _output(terminal: int, process: subprocess.Popen[bytes], tick: Callable[[], object]) -> Iterator[bytes]:
    """Yields the terminal's output until the driver has exited."""
    due = time.monotonic()
    while True:
        # A builder that outlives a crashed driver would keep the terminal open.
        gone = process.poll() is not None
        if select.select([terminal], [], [], _TICK_S)[0]:
            try:
                block = os.read(terminal, 1 << 16)
            except OSError:  # as Linux reports the end of a terminal
                return
            if not block:
                return
            yield block
        elif gone:
            return
        if time.monotonic() >= due:
            tick()
            due = time.monotonic() + _TICK_S
