"""Wraps standard output and error so that a failed write never stops a command.

A pipe may close (`| head`), the terminal may go, or the disk may fill. The command still saves its work and sets its
exit status.
"""

from __future__ import annotations

import io
import sys
from typing import Any, TextIO


class _Forgiving(io.FileIO):
    """A file that discards all output after a write has failed."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return len(data)


def make_forgiving() -> None:
    """Wraps the process's standard streams. Streams that a caller has replaced are left alone."""
    if sys.stdout is sys.__stdout__ and sys.stdout is not None:
        sys.stdout = _forgiving(sys.stdout)
    if sys.stderr is sys.__stderr__ and sys.stderr is not None:
        sys.stderr = _forgiving(sys.stderr)


def lost_output() -> str | None:
    """Returns an error message if standard output lost text. A closed pipe does not count as an error."""
    if not sys.stdout:
        return None
    sys.stdout.flush()
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if not isinstance(raw, _Forgiving) or raw.error is None or isinstance(raw.error, BrokenPipeError):
        return None
    return f"Cannot write to standard output: {raw.error.strerror}. Send it to another place."


def _forgiving(stream: TextIO) -> TextIO:
    buffer = io.BufferedWriter(_Forgiving(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, "replace", line_buffering=True)  # an ASCII terminal has no µ
